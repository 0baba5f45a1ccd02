"""The roots of the exception tree."""

from __future__ import annotations

import re
from typing import Any, ClassVar


class GpuWarning(RuntimeWarning):
    """Something that the driver allows but that is probably a mistake."""


class HazardWarning(GpuWarning):
    """The strict simulator has found a race, or other code whose result a GPU does not promise."""


class GpuException(RuntimeError):
    """The base of every exception that pycudadrv defines."""

    def __init__(self, message: str = "", cause: BaseException | None = None) -> None:
        super().__init__(message)
        if cause is not None:
            self.__cause__ = cause

    def get_message(self) -> str:
        """Return the text of the exception."""
        return str(self)

    getMessage = get_message


class IllegalArgumentException(GpuException, ValueError, TypeError):
    """An argument was refused before the driver was called."""


class IllegalStateException(GpuException):
    """The object was closed, unloaded, or inherited across a fork."""


class CompilationException(GpuException):
    """A compiler refused the source; `log` holds all that it printed."""

    def __init__(
        self, message: str = "", cause: BaseException | None = None, *, log: str = ""
    ) -> None:
        super().__init__(message, cause)
        self.log = log


class GpuNotSupportedException(GpuException):
    """There is no driver or no NVRTC, or the request is beyond the simulator."""


class CallbackException(GpuException):
    """A stream's callback raised the exception that is this one's `__cause__`."""


class CudaException(GpuException):
    """An error of the driver. `CudaException(code)` gives the subclass for that code.

    `code` is the CUresult number, `name` its name, and `log` the output of the driver's
    compiler if a module failed to load.
    """

    code: int = 999
    name: str = "CUDA_ERROR_UNKNOWN"
    log: str = ""
    _advice: ClassVar[str] = "look the code up under CUresult in the CUDA driver API manual"
    _by_code: ClassVar[dict[int, type[CudaException]]] = {}

    def __init_subclass__(cls, code: int | None = None, advice: str | None = None) -> None:
        if advice is not None:
            cls._advice = advice
        if code is not None:
            words = re.findall("[A-Z][a-z]*", cls.__name__.removesuffix("CudaException"))
            cls.code, cls.name = code, "CUDA_ERROR_" + "_".join(words).upper()
            cls._by_code[code] = cls

    def __new__(cls, *args: Any, **keywords: Any) -> CudaException:
        if cls is CudaException and args and isinstance(args[0], int):
            cls = cls._by_code.get(args[0], cls)
        return super().__new__(cls)

    def __init__(self, message: str | int = "", cause: BaseException | None = None) -> None:
        if isinstance(message, int):
            if message != self.code:
                self.code = int(message)
                known = self._by_code.get(self.code)
                self.name = known.name if known else f"CUDA_ERROR_{self.code}"
            message = ""
        super().__init__(message or f"{self.name} ({self.code}); {self._advice}", cause)


class FatalCudaException(CudaException, advice="find the faulty kernel with compute-sanitizer"):
    """An error that ruins a GPU's context for the rest of the process."""


def failure(code: int, action: str, note: str = "") -> CudaException:
    """Return the exception for a driver status, saying which action failed and what to do."""
    error = CudaException(code)
    error.args = (f"{action} failed: {error}{note}",)
    return error


def reworded(error: CudaException, message: str) -> CudaException:
    """Return an exception of the same code as `error` that says `message` instead."""
    better = CudaException(error.code)
    better.args, better.log = (message,), error.log
    return better
