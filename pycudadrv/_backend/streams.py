"""The driver's calls on streams and events."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from functools import cached_property

from .protocol import IPC_HANDLE_BYTES, HostArray, Keep
from .waiting import Waiting


@ctypes.CFUNCTYPE(None, ctypes.py_object)  # type: ignore[untyped-decorator]
def _call_python(function: Callable[[], None]) -> None:
    function()


_CALL_PYTHON = ctypes.cast(_call_python, ctypes.c_void_p).value
_LAUNCH_HOST = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 3)


class Streams(Waiting):
    def create_stream(self, flags: int, priority: int) -> int:
        create, destroy = self._cu.cuStreamCreateWithPriority, self._cu.cuStreamDestroy
        return self._create("creating a stream", destroy, create, flags, priority)

    def destroy_stream(self, stream: int) -> None:
        self._destroy("closing a stream", self._cu.cuStreamDestroy, stream)

    def stream_priority(self, stream: int) -> int:
        return int(self._call("reading a stream's priority", self._cu.cuStreamGetPriority, stream))

    def stream_flags(self, stream: int) -> int:
        return int(self._call("examining a stream", self._cu.cuStreamGetFlags, stream))

    def has_stream(self, stream: int) -> bool:
        home = self._call("examining a stream", self._cu.cuStreamGetCtx, stream)
        return int(home) == self._context()

    def query_stream(self, stream: int) -> int:
        return int(self._unchecked(self._cu.cuStreamQuery, stream)[0])

    def wait_for_event(self, event: int, stream: int) -> None:
        self._call("making a stream wait", self._cu.cuStreamWaitEvent, stream, event, 0)

    def follow(self, other: int, stream: int) -> None:
        marker = self._marker()
        self.record_event(marker.event, other)
        self.wait_for_event(marker.event, stream)

    @cached_property
    def _launch_host(self) -> Callable[..., int]:
        # The bindings' wrapper frees itself after one call, which crashes a graph's second replay.
        return _LAUNCH_HOST(self._required_address("cuLaunchHostFunc"))

    def call_host(self, function: Callable[[], None], stream: int) -> None:
        queue = self._launch_host
        self._call("queueing a callback", lambda: (queue(stream, _CALL_PYTHON, id(function)),))

    def copy_on_host(self, target: HostArray, source: HostArray, keep: Keep, stream: int) -> None:
        keep(order := (ctypes.c_size_t * 3)(target.ctypes.data, source.ctypes.data, source.nbytes))
        self.native.copy_on_host(stream, ctypes.addressof(order))

    def create_event(self, flags: int) -> int:
        cu = self._cu
        return self._create("creating an event", cu.cuEventDestroy, cu.cuEventCreate, flags)

    def destroy_event(self, event: int) -> None:
        self._destroy("closing an event", self._cu.cuEventDestroy, event)

    def record_event(self, event: int, stream: int) -> None:
        self._call("recording an event", self._cu.cuEventRecord, event, stream)

    def elapsed_time(self, start: int, end: int) -> float:
        return float(self._call("timing two events", self._cu.cuEventElapsedTime, start, end))

    def export_event(self, event: int) -> bytes:
        handle = self._call("sharing an event", self._cu.cuIpcGetEventHandle, event)
        return ctypes.string_at(handle.getPtr(), IPC_HANDLE_BYTES)

    def import_event(self, handle: bytes) -> int:
        cu = self._cu
        theirs = cu.CUipcEventHandle()
        ctypes.memmove(theirs.getPtr(), handle, IPC_HANDLE_BYTES)
        action = "opening another process's event"
        return self._create(action, cu.cuEventDestroy, cu.cuIpcOpenEventHandle, theirs)
