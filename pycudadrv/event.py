"""`CudaEvent`: a marker in a stream, for ordering and timing."""

from __future__ import annotations

import weakref
from typing import Any, Final

from . import _checks, ipc
from ._backend.protocol import FOREVER
from ._bases import Status, Waitable, driver_handle, overridable, stream_of
from ._runtime.capture import Capture, ForeignGraph
from ._runtime.context import timed_out
from ._runtime.resources import Resource
from ._runtime.streams import Stream
from ._runtime.work import Work
from .device import CudaDevice
from .errors import IllegalArgumentException, IllegalStateException, InvalidHandleCudaException
from .ipc import CudaIpcHandle


class CudaEvent(Waitable):
    """An event. Until it is recorded it counts as done."""

    FLAG_DEFAULT: Final = 0
    FLAG_BLOCKING_SYNC: Final = 1
    FLAG_DISABLE_TIMING: Final = 2
    FLAG_INTERPROCESS: Final = 4

    def __init__(self, device: CudaDevice, flags: int = FLAG_DEFAULT) -> None:
        self._device = _checks.instance(device, CudaDevice, "device")
        choices = "the FLAG_ constants, and FLAG_INTERPROCESS only with FLAG_DISABLE_TIMING"
        self._flags = _checks.one_of(flags, (0, 1, 2, 3, 6, 7), "flags", choices)
        resource = self._make_resource()
        resource.handle = resource.backend.create_event(self._flags)

    def _make_resource(self) -> Resource:
        self._recorded, self._stretch = False, 0
        #: The graph that it was last recorded into, if any.
        self._graph: weakref.ref[Capture | ForeignGraph] | None = None
        context, gone = self._device._context, "the event is closed; create another"
        self._resource = Resource(context, context.backend.destroy_event, gone)
        self._resource.owned_by(self)
        return self._resource

    @overridable
    def handle(self) -> int:
        """The driver's `CUevent`, which is valid until this is closed."""
        handle = driver_handle(self._resource)
        self._recorded = True  # Or so it may be, without our knowing.
        return handle

    def get_ipc_handle(self) -> CudaIpcHandle:
        """Return a handle that another process can open, for as long as this event is open."""
        with self._resource.acquire() as event:
            if not self._flags & self.FLAG_INTERPROCESS:
                raise IllegalArgumentException(
                    "the event cannot be shared; create it with FLAG_INTERPROCESS | "
                    "FLAG_DISABLE_TIMING"
                )
            return CudaIpcHandle("event", self._resource.backend.export_event(event))

    @staticmethod
    def from_ipc_handle(device: CudaDevice, handle: CudaIpcHandle) -> CudaEvent:
        """Open another process's event."""
        event = CudaEvent.__new__(CudaEvent)
        event._device = _checks.instance(device, CudaDevice, "device")
        event._flags = CudaEvent.FLAG_INTERPROCESS | CudaEvent.FLAG_DISABLE_TIMING
        resource = event._make_resource()
        resource.handle = ipc.open_handle(handle, "event", resource.backend.import_event)
        return event

    def _require_real(self) -> None:
        if self._graph:
            raise IllegalStateException(
                "the event was last recorded into a graph, where it only orders streams; record "
                "it again outside"
            )

    def record(self, stream: Any = None) -> None:
        """Place the event after a stream's work. A device, or None, means the default stream."""
        context = self._resource.context
        if stream is None or isinstance(stream, CudaDevice):
            on = (stream or self._device)._context.default_stream
            context.require(on.context, "the stream")
        else:
            on = stream_of(stream, context)
        # Not among the work's `uses`: a graph needs the event only while it is captured.
        with self._resource.acquire() as event:
            on.submit(Work(self._record, (event, on)))

    def _record(self, event: int, on: Stream, stream: int) -> None:
        graph = on.graph()
        self._recorded, self._graph = True, weakref.ref(graph) if graph else None
        self._stretch = graph.stretch if isinstance(graph, Capture) else 0
        on.backend.record_event(event, stream)

    def _precede(self, stream: Stream) -> None:
        """Make a stream wait for this. In a capture, that makes the stream part of it."""
        home, context = self._resource.context, stream.context
        if home.ordinal is None or context.ordinal is None:  # GPUs share their events.
            context.require(home, "the event")
        with self._resource.acquire() as event:
            graph = self._graph and self._graph()
            if isinstance(graph, Capture) and graph in home.captures:
                context.require(home, "an event in a graph")
                is_new = stream.capture is not graph
                graph.join(stream)
                if self._stretch != graph.stretch:
                    # The driver has forgotten it, but a block's edge has ordered all branches.
                    if is_new:
                        stream.submit(Work(stream.backend.follow, (graph.origin.handle,)))
                    return
            elif not (isinstance(graph, ForeignGraph) and graph.open_streams()):
                with stream.acquire():
                    if stream.graph():
                        raise IllegalStateException(
                            "a graph can wait only for events that are recorded in it; wait for "
                            "this one before the `with` block"
                        )
                self._require_real()
            stream.submit(Work(stream.backend.wait_for_event, (event,)))

    def query(self) -> int:
        """Return `CudaError.Success`, `NotReady` or an error's code; see also `is_done`."""
        with self._resource.acquire() as event:
            self._require_real()
            return Status(self._resource.backend.query_event(event))

    def synchronize(self, timeout: float | None = None) -> None:
        """Block until the work before the event has finished.

        Raises `TimeoutCudaException` after `timeout` seconds. The work goes on, as after Ctrl-C.
        """
        seconds = FOREVER if timeout is None else _checks.timeout(timeout, FOREVER)
        context, spin = self._resource.context, not self._flags & self.FLAG_BLOCKING_SYNC
        lease = (
            self._resource.acquire()
        )  # Not in a `with`, whose two calls a short wait would feel.
        try:
            if self._graph:
                self._require_real()
            if not context.backend.synchronize_event(lease.handle, seconds, spin):
                raise timed_out("the event's stream", seconds)
        finally:
            del lease
        context.after_wait()

    def elapsed_time_since(self, prior_event: CudaEvent) -> float:
        """Return milliseconds. Does not wait: an unfinished event raises NotReadyCudaException."""
        prior = _checks.instance(prior_event, CudaEvent, "prior_event")
        context = self._resource.context
        context.require(prior._resource.context, "the prior event")
        with prior._resource.acquire() as start, self._resource.acquire() as end:
            self._require_real()
            prior._require_real()
            if not (self._recorded and prior._recorded):
                raise InvalidHandleCudaException("an event was never recorded; record both first")
            if (self._flags | prior._flags) & self.FLAG_DISABLE_TIMING:
                raise InvalidHandleCudaException(
                    "an event has FLAG_DISABLE_TIMING; create both without it"
                )
            return self._resource.backend.elapsed_time(start, end)

    elapsedTimeSince = elapsed_time_since
