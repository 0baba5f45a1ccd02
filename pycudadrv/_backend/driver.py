"""The backend protocol on the CUDA driver, through cuda-python."""

from __future__ import annotations

import ctypes
import os
import struct
from collections import deque
from typing import Any

from ..errors import (
    CudaError,
    CudaException,
    FatalCudaException,
    InvalidDeviceCudaException,
    InvalidValueCudaException,
)
from ..errors._base import failure
from . import loader
from .protocol import DEFAULT_STREAM, Dims, EntryPoints

_LOG_BYTES = 1 << 16
# cuLaunchKernel's `extra` list (BUFFER_POINTER, address, BUFFER_SIZE, address, END), then the size.
_EXTRA = struct.Struct("6Q")
_ENTRY_POINTS = (b"cuLaunchKernelEx", b"cuCtxGetCurrent", b"cuCtxPushCurrent", b"cuCtxPopCurrent")


class DriverBackend:
    """A GPU's primary context, which is retained for the life of the process."""

    runs_cubins = True

    def __init__(self, ordinal: int) -> None:
        self.alive = True
        self.recent_launches: deque[str] = deque(maxlen=16)
        self._cu = cu = loader.bindings()
        self._ordinal = ordinal
        self._forked = False
        count = self._check("counting devices", cu.cuDeviceGetCount())
        if not 0 <= ordinal < count:
            raise InvalidDeviceCudaException(
                f"there is no device {ordinal}: the driver sees {count}; use an ordinal below "
                "Cuda.get_device_count(), or check CUDA_VISIBLE_DEVICES"
            )
        self._device = self._check("finding the device", cu.cuDeviceGet(ordinal))
        self._primary: int | None = None
        os.register_at_fork(after_in_child=self._disown)

    def _disown(self) -> None:
        self.alive, self._forked = False, True

    def _context(self) -> int:
        # On demand: a context takes hundreds of megabytes, and listing devices needs none.
        if self._primary is None:
            retained = self._cu.cuDevicePrimaryCtxRetain(self._device)
            self._primary = int(self._check("creating the context", retained))
        return self._primary

    def _enter(self) -> bool:
        """Make our context current, and return whether it must be popped afterwards."""
        if self._forked:
            raise loader.forked()
        cu, ours = self._cu, self._context()
        current = int(self._check("finding the current context", cu.cuCtxGetCurrent()))
        if current == ours:
            return False
        # A thread without a context already means device 0 to the CUDA runtime, so that one
        # can stay current. Any other would change the device under PyTorch or CuPy.
        if not current and self._ordinal == 0:
            self._check("entering the context", cu.cuCtxSetCurrent(ours))
            return False
        self._check("entering the context", cu.cuCtxPushCurrent(ours))
        return True

    def _unchecked(self, function: Any, *args: object) -> Any:
        pushed = self._enter()
        try:
            return function(*args)
        finally:
            if pushed:
                self._cu.cuCtxPopCurrent()

    def _call(self, action: str, function: Any, *args: object) -> Any:
        return self._check(action, self._unchecked(function, *args))

    def _check(self, action: str, result: tuple[Any, ...]) -> Any:
        """Return what follows the status in a result of the bindings, or raise the status."""
        if result[0]:
            raise self._failure(int(result[0]), action)
        return result[1] if len(result) == 2 else result[1:]

    def _failure(self, code: int, action: str) -> CudaException:
        note = ""
        if isinstance(CudaException(code), FatalCudaException):
            self.alive = False
            recent = ", ".join(self.recent_launches) or "none by pycudadrv"
            note = (
                ". The device is unusable until the process restarts. "
                f"Last kernels launched since a good synchronize, oldest first: {recent}"
            )
        return failure(code, f"device {self._ordinal}: {action}", note)

    def _member(self, enumeration: Any, value: int) -> Any:
        try:
            return enumeration(value)
        except ValueError:
            raise InvalidValueCudaException(
                f"the installed cuda-python has no {enumeration.__name__} {value}; upgrade it"
            ) from None

    def _describe(self, action: str, function: Any, *args: object) -> Any:
        """Ask about the device itself, which needs no context."""
        if self._forked:
            raise loader.forked()
        return self._check(action, function(*args, self._device))

    def name(self) -> str:
        text: bytes = self._describe("reading the name", self._cu.cuDeviceGetName, 256)
        return _c_string(text)

    def attribute(self, attribute: int) -> int:
        cu = self._cu
        member = self._member(cu.CUdevice_attribute, attribute)
        action = f"reading attribute {attribute}, which the driver may be too old for,"
        return int(self._describe(action, cu.cuDeviceGetAttribute, member))

    def memory_info(self) -> tuple[int, int]:
        free, total = self._call("measuring memory", self._cu.cuMemGetInfo)
        return free, total

    def limit(self, limit: int) -> int:
        cu = self._cu
        return int(self._call("reading a limit", cu.cuCtxGetLimit, cu.CUlimit(limit)))

    def set_limit(self, limit: int, value: int) -> None:
        cu = self._cu
        self._call(f"setting a limit to {value}", cu.cuCtxSetLimit, cu.CUlimit(limit), value)

    def cache_config(self) -> int:
        return int(self._call("reading the cache preference", self._cu.cuCtxGetCacheConfig))

    def set_cache_config(self, config: int) -> None:
        cu = self._cu
        self._call("setting the cache preference", cu.cuCtxSetCacheConfig, cu.CUfunc_cache(config))

    def shared_mem_config(self) -> int:
        return int(self._call("reading the bank size", self._cu.cuCtxGetSharedMemConfig))

    def set_shared_mem_config(self, config: int) -> None:
        cu = self._cu
        self._call("setting the bank size", cu.cuCtxSetSharedMemConfig, cu.CUsharedconfig(config))

    def stream_priority_range(self) -> tuple[int, int]:
        least, greatest = self._call("reading priorities", self._cu.cuCtxGetStreamPriorityRange)
        return least, greatest

    def synchronize(self) -> None:
        self._call("waiting for the device", self._cu.cuCtxSynchronize)

    def allocate(self, byte_count: int) -> int:
        return int(self._call("allocating memory", self._cu.cuMemAlloc, byte_count))

    def free(self, address: int) -> None:
        self._call("freeing memory", self._cu.cuMemFree, address)

    def _transfer(self, action: str, function: Any, *args: object) -> None:
        # The driver's "synchronous" copies and fills may return before the bytes land.
        self._call(action, function, *args, DEFAULT_STREAM)
        self._call(action, self._cu.cuStreamSynchronize, DEFAULT_STREAM)

    def upload(self, address: int, source: memoryview) -> None:
        function = self._cu.cuMemcpyHtoDAsync
        self._transfer("copying to the device", function, address, source, source.nbytes)

    def download(self, address: int, target: memoryview) -> None:
        function = self._cu.cuMemcpyDtoHAsync
        self._transfer("copying from the device", function, target, address, target.nbytes)

    def copy(self, target: int, source: int, byte_count: int) -> None:
        function = self._cu.cuMemcpyDtoDAsync
        self._transfer("copying on the device", function, target, source, byte_count)

    def fill(self, address: int, pattern: bytes, count: int) -> None:
        function = getattr(self._cu, f"cuMemsetD{8 * len(pattern)}Async")
        value = int.from_bytes(pattern, "little")
        self._transfer("filling memory", function, address, value, count)

    def load_module(self, image: bytes) -> int:
        option, log = self._cu.CUjit_option, bytearray(_LOG_BYTES)
        options = [option.CU_JIT_ERROR_LOG_BUFFER, option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES]
        try:
            # The driver reads PTX up to a NUL, and every `bytes` object ends in a hidden one.
            load = self._cu.cuModuleLoadDataEx
            return int(self._call("loading a module", load, image, 2, options, [log, len(log)]))
        except CudaException as error:
            error.log = _c_string(log).strip()
            raise

    def unload_module(self, module: int) -> None:
        self._call("unloading a module", self._cu.cuModuleUnload, module)

    def function_names(self, module: int) -> list[str]:
        cu, action = self._cu, "listing a module's kernels"
        count = self._call(action, cu.cuModuleGetFunctionCount, module)
        found = self._call(action, cu.cuModuleEnumerateFunctions, count, module) if count else []
        return [_c_string(self._call(action, cu.cuFuncGetName, each)) for each in found]

    def function(self, module: int, symbol: str) -> int:
        find = self._cu.cuModuleGetFunction
        return int(self._call(f"loading kernel {symbol}", find, module, symbol.encode()))

    def variable(self, module: int, symbol: str) -> tuple[int, int]:
        find = self._cu.cuModuleGetGlobal
        address, size = self._call(f"finding variable {symbol}", find, module, symbol.encode())
        return int(address), size

    def function_attribute(self, function: int, attribute: int) -> int:
        cu = self._cu
        member = self._member(cu.CUfunction_attribute, attribute)
        action = f"reading kernel attribute {attribute}, which the driver may be too old for,"
        return int(self._call(action, cu.cuFuncGetAttribute, member, function))

    def set_function_attribute(self, function: int, attribute: int, value: int) -> None:
        cu = self._cu
        member = self._member(cu.CUfunction_attribute, attribute)
        self._call("setting a kernel attribute", cu.cuFuncSetAttribute, function, member, value)

    def set_function_cache_config(self, function: int, config: int) -> None:
        cu, action = self._cu, "setting a kernel's cache preference"
        self._call(action, cu.cuFuncSetCacheConfig, function, cu.CUfunc_cache(config))

    def set_function_shared_mem_config(self, function: int, config: int) -> None:
        cu, action = self._cu, "setting a kernel's bank size"
        self._call(action, cu.cuFuncSetSharedMemConfig, function, cu.CUsharedconfig(config))

    def parameter_layout(self, function: int) -> list[tuple[int, int]]:
        # Drivers up to 13.0 have no cuFuncGetParamCount, so count until one is refused.
        layout: list[tuple[int, int]] = []
        while True:
            result = self._unchecked(self._cu.cuFuncGetParamInfo, function, len(layout))
            if result[0] == CudaError.InvalidValue:
                return layout
            layout.append(self._check("reading a kernel's parameters", result))

    def launch(
        self, function: int, grid: Dims, block: Dims, shared: int, stream: int, arguments: bytes
    ) -> None:
        extra = 0
        if arguments:
            memory = (ctypes.c_char * (_EXTRA.size + len(arguments)))()
            extra = ctypes.addressof(memory)
            values = extra + _EXTRA.size
            memory.raw = _EXTRA.pack(1, values, 2, values - 8, 0, len(arguments)) + arguments
        launch = self._cu.cuLaunchKernel
        self._call("launching a kernel", launch, function, *grid, *block, shared, stream, 0, extra)

    def entry_points(self) -> EntryPoints | None:
        find, action = self._cu.cuGetProcAddress, "finding the driver's entry points"
        addresses = [
            int(self._call(action, find, name, loader.OLDEST_DRIVER, 0)[0] or 0)
            for name in _ENTRY_POINTS
        ]
        return EntryPoints(self._context(), *addresses) if all(addresses) else None

    def create_stream(self, flags: int, priority: int) -> int:
        create = self._cu.cuStreamCreateWithPriority
        return int(self._call("creating a stream", create, flags, priority))

    def destroy_stream(self, stream: int) -> None:
        self._call("closing a stream", self._cu.cuStreamDestroy, stream)

    def stream_priority(self, stream: int) -> int:
        return int(self._call("reading a stream's priority", self._cu.cuStreamGetPriority, stream))

    def query_stream(self, stream: int) -> int:
        return int(self._unchecked(self._cu.cuStreamQuery, stream)[0])

    def synchronize_stream(self, stream: int) -> None:
        self._call("waiting for a stream", self._cu.cuStreamSynchronize, stream)

    def wait_for_event(self, stream: int, event: int) -> None:
        self._call("making a stream wait", self._cu.cuStreamWaitEvent, stream, event, 0)

    def create_event(self, flags: int) -> int:
        return int(self._call("creating an event", self._cu.cuEventCreate, flags))

    def destroy_event(self, event: int) -> None:
        self._call("closing an event", self._cu.cuEventDestroy, event)

    def record_event(self, event: int, stream: int) -> None:
        self._call("recording an event", self._cu.cuEventRecord, event, stream)

    def query_event(self, event: int) -> int:
        return int(self._unchecked(self._cu.cuEventQuery, event)[0])

    def synchronize_event(self, event: int) -> None:
        self._call("waiting for an event", self._cu.cuEventSynchronize, event)

    def elapsed_time(self, start: int, end: int) -> float:
        return float(self._call("timing two events", self._cu.cuEventElapsedTime, start, end))


def _c_string(data: bytes | bytearray) -> str:
    return data.partition(b"\0")[0].decode(errors="replace")
