"""Every exception of pycudadrv. All of them are also exported by the package itself."""

from ._base import CallbackException as CallbackException
from ._base import CompilationException as CompilationException
from ._base import CudaException as CudaException
from ._base import FatalCudaException as FatalCudaException
from ._base import GpuException as GpuException
from ._base import GpuNotSupportedException as GpuNotSupportedException
from ._base import GpuWarning as GpuWarning
from ._base import HazardWarning as HazardWarning
from ._base import IllegalArgumentException as IllegalArgumentException
from ._base import IllegalStateException as IllegalStateException
from ._codes import CudaError as CudaError
from ._driver import *  # noqa: F403

# So that a traceback shows the name to import and catch, not a private module's.
for _each in list(globals().values()):
    if isinstance(_each, type) and issubclass(_each, Exception):
        _each.__module__ = "pycudadrv"
