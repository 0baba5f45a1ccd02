"""The API of Parallel Java 2's `edu.rit.gpu`: mirrored variables, and kernels as interfaces.

It is for programs and courses that come from that library. Start from `Gpu.gpu()`, which makes
variables and loads a `Module`. A variable (`GpuVbl`) pairs device memory with a host copy, `item`,
and only `host_to_dev` and `dev_to_host` move data between them. A kernel is called as the one
method of a `Kernel` subclass.

Every copy and kernel call waits until it is done. Lengths and indices count elements, except in a
`ByteBuffer`. Members also answer to their Java names, such as `hostToDev`. The exceptions are
`pycudadrv`'s own; import from there `IllegalArgumentException`, which any argument of the wrong
type raises, and `IllegalStateException`.
"""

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
