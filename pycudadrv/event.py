"""`CudaEvent`: a marker in a stream, for ordering and timing."""

from __future__ import annotations

import weakref
from functools import partial
from typing import Any, Final

from . import _checks, ipc
from ._backend.protocol import FOREVER, Marker
from ._bases import Status, Waitable, driver_handle, stream_of
from ._runtime.capture import Capture, ForeignGraph
from ._runtime.context import Context, timed_out
from ._runtime.resources import Resource
from ._runtime.streams import Stream
from ._runtime.work import Work
from .device import CudaDevice
from .errors import IllegalArgumentException, IllegalStateException, InvalidHandleCudaException
from .ipc import CudaIpcHandle

_GONE = "the event is closed; create another"


class _Reused(Resource):
    """An event that is kept for the next, since a release takes far longer than its use."""

    def __init__(self, context: Context, flags: int, *, may_be_old: bool) -> None:
        super().__init__(context, None, _GONE)
        spares = context.spare_events[flags]
        try:
            handle = spares.pop() if may_be_old else 0
        except IndexError:
            handle = 0
        assert self.lease
        self.lease.kept = Marker(handle or context.backend.create_event(flags), spares.append)
        self.handle = self.lease.kept.event

    def close(self) -> None:
        self.lease = None


class CudaEvent(Waitable):
    """A marker in a stream, for ordering and timing. Until it is recorded it counts as done.

    `close`, a `with` block or garbage collection releases it. Later use raises
    `IllegalStateException`.

    Args:
        device: The `CudaDevice` on whose streams it can be recorded.
        flags: `FLAG_DEFAULT`, or any of these joined by `|`: `FLAG_BLOCKING_SYNC`, with which
            `synchronize` sleeps rather than spins; `FLAG_DISABLE_TIMING`; and, only with the
            latter, `FLAG_INTERPROCESS`.

    Example:
        start, end = CudaEvent(device), CudaEvent(device)
        start.record(stream)
        saxpy.launch(CudaGrid(4, 256, stream), 1000, 2.0, x, y)
        end.record(stream)
        end.synchronize()
        print(end.elapsed_time_since(start), "ms")
    """

    FLAG_DEFAULT: Final = 0
    FLAG_BLOCKING_SYNC: Final = 1
    FLAG_DISABLE_TIMING: Final = 2
    FLAG_INTERPROCESS: Final = 4

    _recorded, _stretch = False, 0
    #: The graph that it was last recorded into, if any.
    _graph: weakref.ref[Capture | ForeignGraph] | None = None

    def __init__(self, device: CudaDevice, flags: int = FLAG_DEFAULT) -> None:
        self._device = _checks.instance(device, CudaDevice, "device")
        choices = "the FLAG_ constants, and FLAG_INTERPROCESS only with FLAG_DISABLE_TIMING"
        self._flags = _checks.one_of(flags, (0, 1, 2, 3, 6, 7), "flags", choices)
        context = device._context
        if self._flags & self.FLAG_INTERPROCESS:
            resource = self._own_resource()
            resource.handle = context.backend.create_event(self._flags)
        else:
            self._resource = _Reused(context, self._flags, may_be_old=context.backend.alive)

    def _own_resource(self) -> Resource:
        context = self._device._context
        self._resource = Resource(context, context.backend.destroy_event, _GONE)
        self._resource.owned_by(self)
        return self._resource

    @property
    def _is_blank(self) -> bool:
        """Whether it counts as done, whatever its handle was last used for."""
        return not self._recorded and isinstance(self._resource, _Reused)

    @property
    def handle(self) -> int:
        """The driver's `CUevent`, as an int, which is valid until this is closed.

        Raises:
            GpuNotSupportedException: It is on the simulator.
        """
        if self._is_blank and not self._resource.closed:
            self._resource = _Reused(self._resource.context, self._flags, may_be_old=False)
        handle = driver_handle(self._resource)
        self._recorded = True  # Or so it may be, without our knowing.
        return handle

    def get_ipc_handle(self) -> CudaIpcHandle:
        """Return a handle that another process can open, for as long as this event is open.

        Raises:
            IllegalArgumentException: The event lacks `FLAG_INTERPROCESS`.
            GpuNotSupportedException: It is on the simulator.
        """
        with self._resource.acquire() as event:
            if not self._flags & self.FLAG_INTERPROCESS:
                raise IllegalArgumentException(
                    "the event cannot be shared; create it with FLAG_INTERPROCESS | "
                    "FLAG_DISABLE_TIMING"
                )
            return CudaIpcHandle("event", self._resource.backend.export_event(event))

    @staticmethod
    def from_ipc_handle(device: CudaDevice, handle: CudaIpcHandle) -> CudaEvent:
        """Open another process's event on `device`. It orders work, but cannot time it.

        Args:
            handle: What the event's `get_ipc_handle` returned there.

        Raises:
            CudaException: The owner has closed the event, or it is out of reach.
            IllegalArgumentException: The handle is a buffer's, or comes from this process.
            GpuNotSupportedException: `device` is the simulator.
        """
        event = CudaEvent.__new__(CudaEvent)
        event._device = _checks.instance(device, CudaDevice, "device")
        event._flags = CudaEvent.FLAG_INTERPROCESS | CudaEvent.FLAG_DISABLE_TIMING
        resource = event._own_resource()
        resource.handle = ipc.open_handle(handle, "event", resource.backend.import_event)
        return event

    def _require_real(self) -> None:
        if self._graph:
            raise IllegalStateException(
                "the event was last recorded into a graph, where it only orders streams; record "
                "it again outside"
            )

    def record(self, stream: Any = None) -> None:
        """Place the event after the work that a stream has been given so far, without waiting.

        Args:
            stream: A `CudaStream` or another library's stream, on the event's device. None, or the
                device, means the default stream.
        """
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
            stream.submit(
                Work(int if self._is_blank else partial(stream.backend.wait_for_event, event), ())
            )

    def query(self) -> int:
        """Return `CudaError.Success` (0), `CudaError.NotReady` or an error's code, without waiting.

        Testing the result for truth raises, because PyTorch's `query()` means the opposite.
        `is_done` gives a bool.

        Raises:
            IllegalStateException: The event was last recorded into a graph.
        """
        with self._resource.acquire() as event:
            self._require_real()
            return Status(0 if self._is_blank else self._resource.backend.query_event(event))

    def synchronize(self, timeout: float | None = None) -> None:
        """Wait until the work before the event has finished.

        Args:
            timeout: Seconds to wait at most, or None for no limit.

        Raises:
            TimeoutCudaException: The time ran out. The work goes on, as after Ctrl-C, and you may
                wait again.
            FatalCudaException: A kernel faulted.
            CallbackException: A callback raised.
            IllegalStateException: The event was last recorded into a graph.
        """
        seconds = FOREVER if timeout is None else _checks.timeout(timeout, FOREVER)
        context, spin = self._resource.context, not self._flags & self.FLAG_BLOCKING_SYNC
        lease = (
            self._resource.acquire()
        )  # Not in a `with`, whose two calls a short wait would feel.
        try:
            if self._graph:
                self._require_real()
            is_blank = not self._recorded and self._is_blank
            if not (is_blank or context.backend.synchronize_event(lease.handle, seconds, spin)):
                raise timed_out("the event's stream", seconds)
        finally:
            del lease
        context.after_wait()

    def elapsed_time_since(self, prior_event: CudaEvent) -> float:
        """Return the milliseconds from `prior_event`, of the same device, to this event.

        It does not wait, so call `synchronize` first.

        Raises:
            NotReadyCudaException: The work before either event is unfinished.
            InvalidHandleCudaException: Either was never recorded, or has `FLAG_DISABLE_TIMING`.
            IllegalStateException: Either was last recorded into a graph.
        """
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
