"""A thread's last error, and the texts of errors."""

from __future__ import annotations

from ....errors import CudaError
from .call import Call, supplied

#: Those of the errors that are returned here.
_MESSAGES = {
    CudaError.Success: "no error",
    CudaError.InvalidValue: "invalid argument",
    CudaError.MemoryAllocation: "out of memory",
    CudaError.InvalidConfiguration: "invalid configuration argument",
    CudaError.InvalidPitchValue: "invalid pitch argument",
    CudaError.InvalidMemcpyDirection: "invalid copy direction for memcpy",
    CudaError.LaunchPendingCountExceeded: "launch failed because launch would exceed "
    "cudaLimitDevRuntimePendingLaunchCount",
    CudaError.UnsupportedLimit: "limit is not supported on this architecture",
}
_UNKNOWN = "unrecognized error code"


@supplied("PeekAtLastError")
def _peek(call: Call) -> int:
    call.runtime.unheeded.pop(call.number, None)
    return call.runtime.errors.get(call.number, CudaError.Success)


@supplied("GetLastError")
def _last_error(call: Call) -> int:
    code = _peek(call)
    call.runtime.errors.pop(call.number, None)
    return code


@supplied("GetErrorString", 4)
def _error_string(call: Call, code: int) -> int:
    text = _MESSAGES[CudaError(code)] if code in _MESSAGES else _UNKNOWN
    return call.launch.program.module.string(text)


@supplied("GetErrorName", 4)
def _error_name(call: Call, code: int) -> int:
    name = f"cuda{'Error' * bool(code)}{CudaError(code).name}" if code in _MESSAGES else _UNKNOWN
    return call.launch.program.module.string(name)
