"""An object-oriented CUDA driver binding that checks every launch.

A program takes a `CudaDevice`, loads or compiles a `CudaModule`, puts its data in `CudaBuffer`s,
and launches a `CudaKernel` on a `CudaGrid`. A launch only queues work; a copy without `stream=`
waits for it. Without a GPU, use `CudaDevice.simulated()` or set `PYCUDADRV_BACKEND=sim`. A
`CudaProgram` is code for any device, whose templates are compiled as they are used.

Call `help()` on a class, such as `help(pycudadrv.CudaBuffer)`, for its arguments, units, waits and
errors; `GpuException` tells what any call may raise. Members that Java's `com.ibm.cuda` has also
answer to their camelCase names.

The subpackages `gpu`, `algorithms`, `loops`, `blas` and `tuning` are built on these classes, and
are imported separately, as are `jax` and `torch`. The other modules are an implementation detail.

Example:
    import numpy as np
    from pycudadrv import CudaBuffer, CudaDevice, CudaGrid, CudaKernel, CudaModule
    source = "__global__ void twice(float* x) { x[threadIdx.x] *= 2; }"
    device = CudaDevice(0)
    twice = CudaKernel(CudaModule.compile(device, source), "twice")
    x = CudaBuffer.from_array(device, np.ones(32, np.float32))
    twice.launch(CudaGrid(1, 32), x)
    print(x.to_array())
"""

import typing as _typing

from ._launch.signature import KernelParameter as KernelParameter
from ._launch.signature import KernelSignature as KernelSignature
from ._profiling.results import ProfileCounts as ProfileCounts
from ._profiling.results import ProfileFinding as ProfileFinding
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
from .profile import CudaProfile as CudaProfile
from .profile import ProfiledLaunch as ProfiledLaunch
from .program import CudaProgram as CudaProgram
from .program_kernel import CudaProgramKernel as CudaProgramKernel
from .stream import CudaStream as CudaStream
from .surface import CudaSurface as CudaSurface
from .tensor_map import CudaTensorMap as CudaTensorMap
from .texture import CudaTexture as CudaTexture

if not _typing.TYPE_CHECKING:
    # Without this, `import *` would bring in our modules, and `cuda` would hide NVIDIA's.
    __all__ = [name for name, value in list(globals().items()) if isinstance(value, type)]
