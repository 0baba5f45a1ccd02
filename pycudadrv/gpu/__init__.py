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
from ._cache_config import CacheConfig as CacheConfig
from ._device import Gpu as Gpu
from ._kernel import Kernel as Kernel
from ._module import Module as Module
from ._structs import ByteBuffer as ByteBuffer
from ._structs import Struct as Struct
from ._typed import GpuByteArray as GpuByteArray
from ._typed import GpuByteMatrix as GpuByteMatrix
from ._typed import GpuByteVbl as GpuByteVbl
from ._typed import GpuDoubleArray as GpuDoubleArray
from ._typed import GpuDoubleMatrix as GpuDoubleMatrix
from ._typed import GpuDoubleVbl as GpuDoubleVbl
from ._typed import GpuFloatArray as GpuFloatArray
from ._typed import GpuFloatMatrix as GpuFloatMatrix
from ._typed import GpuFloatVbl as GpuFloatVbl
from ._typed import GpuIntArray as GpuIntArray
from ._typed import GpuIntMatrix as GpuIntMatrix
from ._typed import GpuIntVbl as GpuIntVbl
from ._typed import GpuLongArray as GpuLongArray
from ._typed import GpuLongMatrix as GpuLongMatrix
from ._typed import GpuLongVbl as GpuLongVbl
from ._typed import GpuShortArray as GpuShortArray
from ._typed import GpuShortMatrix as GpuShortMatrix
from ._typed import GpuShortVbl as GpuShortVbl
from ._typed import GpuStructArray as GpuStructArray
from ._typed import GpuStructVbl as GpuStructVbl
from ._variables import GpuArray as GpuArray
from ._variables import GpuMatrix as GpuMatrix
from ._variables import GpuVbl as GpuVbl

if not _typing.TYPE_CHECKING:  # Type checkers go by the `as` above.
    __all__ = [name for name, value in list(globals().items()) if isinstance(value, type)]
