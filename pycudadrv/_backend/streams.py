"""The driver's calls on streams, events and graphs."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from functools import cached_property

from .protocol import IPC_HANDLE_BYTES, HostArray
from .waiting import Waiting


@ctypes.CFUNCTYPE(None, ctypes.py_object)  # type: ignore[untyped-decorator]
def _call_python(function: Callable[[], None]) -> None:
    function()


_CALL_PYTHON = ctypes.cast(_call_python, ctypes.c_void_p).value
_LAUNCH_HOST = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 3)


class Streams(Waiting):
    def create_stream(self, flags: int, priority: int) -> int:
        create = self._cu.cuStreamCreateWithPriority
        return int(self._call("creating a stream", create, flags, priority))

    def destroy_stream(self, stream: int) -> None:
        self._call("closing a stream", self._cu.cuStreamDestroy, stream)

    def stream_priority(self, stream: int) -> int:
        return int(self._call("reading a stream's priority", self._cu.cuStreamGetPriority, stream))

    def stream_flags(self, stream: int) -> int | None:
        cu, action = self._cu, "examining a stream"
        if int(self._call(action, cu.cuStreamGetCtx, stream)) != self._context():
            return None
        return int(self._call(action, cu.cuStreamGetFlags, stream))

    def query_stream(self, stream: int) -> int:
        return int(self._unchecked(self._cu.cuStreamQuery, stream)[0])

    def wait_for_event(self, stream: int, event: int) -> None:
        self._call("making a stream wait", self._cu.cuStreamWaitEvent, stream, event, 0)

    def follow(self, stream: int, other: int) -> None:
        marker = self._marker()
        self.record_event(marker, other)
        self.wait_for_event(stream, marker)
        self.unmark(marker)

    @cached_property
    def _launch_host(self) -> Callable[..., int]:
        # The bindings' wrapper frees itself after one call, which crashes a graph's second replay.
        return _LAUNCH_HOST(self._required_address("cuLaunchHostFunc"))

    def call_host(self, stream: int, function: Callable[[], None]) -> None:
        queue = self._launch_host
        self._call("queueing a callback", lambda: (queue(stream, _CALL_PYTHON, id(function)),))

    def copy_on_host(self, stream: int, target: HostArray, source: HostArray) -> object | None:
        if not self._native:
            return None
        order = (ctypes.c_size_t * 3)(target.ctypes.data, source.ctypes.data, source.nbytes)
        self._native.copy_on_host(stream, ctypes.addressof(order))
        return order

    def create_event(self, flags: int) -> int:
        return int(self._call("creating an event", self._cu.cuEventCreate, flags))

    def destroy_event(self, event: int) -> None:
        self._call("closing an event", self._cu.cuEventDestroy, event)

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
        return int(self._call("opening another process's event", cu.cuIpcOpenEventHandle, theirs))

    def begin_capture(self, stream: int) -> None:
        # Any other mode would let an allocation in any thread or library ruin the capture.
        mode = self._cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        self._call("starting a capture", self._cu.cuStreamBeginCapture, stream, mode)

    def is_capturing(self, stream: int) -> bool:
        return bool(int(self._call("examining a stream", self._cu.cuStreamIsCapturing, stream)))

    def end_capture(self, stream: int) -> int:
        cu = self._cu
        graph = self._call("ending a capture", cu.cuStreamEndCapture, stream)
        try:
            return int(self._call("building a graph", cu.cuGraphInstantiate, graph, 0))
        finally:
            self._unchecked(cu.cuGraphDestroy, graph)

    def replay(self, graph: int, stream: int) -> None:
        self._call("replaying a graph", self._cu.cuGraphLaunch, graph, stream)

    def destroy_graph(self, graph: int) -> None:
        self._call("closing a graph", self._cu.cuGraphExecDestroy, graph)
