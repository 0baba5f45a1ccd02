"""The API of Parallel Java 2's `edu.rit.gpu`: mirrored variables, and kernels as interfaces."""

import typing as _typing

from .. import CudaException as CudaException
from .. import DeinitializedCudaException as DeinitializedCudaException
from .. import FileNotFoundCudaException as FileNotFoundCudaException
from .. import GpuException as GpuException
from .. import GpuNotSupportedException as GpuNotSupportedException
from .. import InvalidContextCudaException as InvalidContextCudaException
from .. import InvalidDeviceCudaException as InvalidDeviceCudaException
from .. import InvalidHandleCudaException as InvalidHandleCudaException
from .. import InvalidImageCudaException as InvalidImageCudaException
from .. import InvalidValueCudaException as InvalidValueCudaException
from .. import LaunchFailedCudaException as LaunchFailedCudaException
from .. import LaunchIncompatibleTexturingCudaException as LaunchIncompatibleTexturingCudaException
from .. import LaunchOutOfResourcesCudaException as LaunchOutOfResourcesCudaException
from .. import LaunchTimeoutCudaException as LaunchTimeoutCudaException
from .. import NotFoundCudaException as NotFoundCudaException
from .. import NotInitializedCudaException as NotInitializedCudaException
from .. import OutOfMemoryCudaException as OutOfMemoryCudaException
from .. import SharedObjectInitFailedCudaException as SharedObjectInitFailedCudaException
from .. import SharedObjectSymbolNotFoundCudaException as SharedObjectSymbolNotFoundCudaException
from .. import UnknownCudaException as UnknownCudaException
from .cache_config import CacheConfig as CacheConfig
from .device import Gpu as Gpu
from .kernel import Kernel as Kernel
from .module import Module as Module
from .structs import ByteBuffer as ByteBuffer
from .structs import Struct as Struct
from .typed import GpuByteArray as GpuByteArray
from .typed import GpuByteMatrix as GpuByteMatrix
from .typed import GpuByteVbl as GpuByteVbl
from .typed import GpuDoubleArray as GpuDoubleArray
from .typed import GpuDoubleMatrix as GpuDoubleMatrix
from .typed import GpuDoubleVbl as GpuDoubleVbl
from .typed import GpuFloatArray as GpuFloatArray
from .typed import GpuFloatMatrix as GpuFloatMatrix
from .typed import GpuFloatVbl as GpuFloatVbl
from .typed import GpuIntArray as GpuIntArray
from .typed import GpuIntMatrix as GpuIntMatrix
from .typed import GpuIntVbl as GpuIntVbl
from .typed import GpuLongArray as GpuLongArray
from .typed import GpuLongMatrix as GpuLongMatrix
from .typed import GpuLongVbl as GpuLongVbl
from .typed import GpuShortArray as GpuShortArray
from .typed import GpuShortMatrix as GpuShortMatrix
from .typed import GpuShortVbl as GpuShortVbl
from .typed import GpuStructArray as GpuStructArray
from .typed import GpuStructVbl as GpuStructVbl
from .variables import GpuArray as GpuArray
from .variables import GpuMatrix as GpuMatrix
from .variables import GpuVbl as GpuVbl

if not _typing.TYPE_CHECKING:  # Keeps our modules out of `import *`.
    __all__ = [name for name, value in list(globals().items()) if isinstance(value, type)]
