"""An object-oriented CUDA driver binding that checks every launch.

The public API is what this package exports; its modules are an implementation detail.
"""

import typing as _typing

from ._launch.signature import KernelParameter as KernelParameter
from ._launch.signature import KernelSignature as KernelSignature
from .buffer import CudaBuffer as CudaBuffer
from .buffer import CudaGlobal as CudaGlobal
from .cuda import Cuda as Cuda
from .device import CudaDevice as CudaDevice
from .errors import *  # noqa: F403
from .event import CudaEvent as CudaEvent
from .function import CudaFunction as CudaFunction
from .graph import CudaGraph as CudaGraph
from .graph_launch import CudaGraphLaunch as CudaGraphLaunch
from .grid import CudaGrid as CudaGrid
from .grid import Dim3 as Dim3
from .ipc import CudaIpcHandle as CudaIpcHandle
from .jit import CudaJitInputType as CudaJitInputType
from .jit import CudaJitOptions as CudaJitOptions
from .jit import CudaJitTarget as CudaJitTarget
from .kernel import CudaKernel as CudaKernel
from .linker import CudaLinker as CudaLinker
from .module import CudaModule as CudaModule
from .parameters import Parameters as Parameters
from .permission import CudaPermission as CudaPermission
from .stream import CudaStream as CudaStream
from .surface import CudaSurface as CudaSurface
from .tensor_map import CudaTensorMap as CudaTensorMap
from .texture import CudaTexture as CudaTexture

if not _typing.TYPE_CHECKING:
    # Without this, `import *` would bring in our modules, and `cuda` would hide NVIDIA's.
    __all__ = [name for name, value in list(globals().items()) if isinstance(value, type)]
