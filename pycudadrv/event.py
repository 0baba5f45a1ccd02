"""`CudaEvent`: a marker in a stream, for ordering and timing."""

from __future__ import annotations

import weakref
from typing import Final

from . import _checks, ipc
from ._backend.protocol import FOREVER
from ._capture import Capture
from ._context import timed_out
from ._handle import Status, Waitable
from ._resources import Resource
from .device import CudaDevice
from .errors import IllegalArgumentException, IllegalStateException, InvalidHandleCudaException
from .ipc import CudaIpcHandle
from .stream import CudaStream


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
        self._adopt(device._context.backend.create_event(self._flags))

    def _adopt(self, handle: int) -> None:
        self._recorded = False
        self._capture: weakref.ref[Capture] | None = None  # If last recorded into a graph.
        context, gone = self._device._context, "the event is closed; create another"
        self._resource = Resource(context, handle, context.backend.destroy_event, gone)
        self._resource.owned_by(self)

    def get_ipc_handle(self) -> CudaIpcHandle:
        """Return a handle that another process can open, for as long as this event is open."""
        with self._resource as event:
            if not self._flags & self.FLAG_INTERPROCESS:
                raise IllegalArgumentException(
                    "the event cannot be shared; create it with FLAG_INTERPROCESS | "
                    "FLAG_DISABLE_TIMING"
                )
            return CudaIpcHandle("event", self._resource.context.backend.export_event(event))

    @staticmethod
    def from_ipc_handle(device: CudaDevice, handle: CudaIpcHandle) -> CudaEvent:
        """Open another process's event."""
        event = CudaEvent.__new__(CudaEvent)
        event._device = _checks.instance(device, CudaDevice, "device")
        event._flags = CudaEvent.FLAG_INTERPROCESS | CudaEvent.FLAG_DISABLE_TIMING
        event._adopt(ipc.open_handle(handle, "event", device._context.backend.import_event))
        return event

    def _require_real(self) -> None:
        if self._capture:
            raise IllegalStateException(
                "the event was last recorded into a graph, where it only orders streams; record "
                "it again outside"
            )

    def record(self, stream: CudaStream | CudaDevice | None = None) -> None:
        """Place the event after a stream's work. A device, or None, means the default stream."""
        context = self._resource.context
        if stream is None or isinstance(stream, CudaDevice):
            queue = (stream or self._device)._context.default_queue
        else:
            queue = _checks.instance(stream, CudaStream, "stream")._resource
        context.require(queue.context, "the stream")
        with self._resource as event, queue as handle:
            if queue is context.default_queue:
                context.refuse_default_stream("an event on the default stream")
            context.backend.record_event(event, handle)
        self._recorded, self._capture = True, weakref.ref(queue.capture) if queue.capture else None

    def query(self) -> int:
        """Return `CudaError.Success`, `NotReady` or an error's code; see also `is_done`."""
        with self._resource as event:
            self._require_real()
            return Status(self._resource.context.backend.query_event(event))

    def synchronize(self, timeout: float | None = None) -> None:
        """Block until the work before the event has finished.

        Raises `TimeoutCudaException` after `timeout` seconds. The work goes on, as after Ctrl-C.
        """
        seconds = FOREVER if timeout is None else _checks.timeout(timeout, FOREVER)
        context, spin = self._resource.context, not self._flags & self.FLAG_BLOCKING_SYNC
        with self._resource as event:
            self._require_real()
            if not context.backend.synchronize_event(event, seconds, spin):
                raise timed_out("the event's stream", seconds)
        context.tidy()
        if context.failures:
            context.report()

    def elapsed_time_since(self, prior_event: CudaEvent) -> float:
        """Return milliseconds. Does not wait: an unfinished event raises NotReadyCudaException."""
        prior = _checks.instance(prior_event, CudaEvent, "prior_event")
        context = self._resource.context
        context.require(prior._resource.context, "the prior event")
        with prior._resource as start, self._resource as end:
            self._require_real()
            prior._require_real()
            if not (self._recorded and prior._recorded):
                raise InvalidHandleCudaException("an event was never recorded; record both first")
            if (self._flags | prior._flags) & self.FLAG_DISABLE_TIMING:
                raise InvalidHandleCudaException(
                    "an event has FLAG_DISABLE_TIMING; create both without it"
                )
            return context.backend.elapsed_time(start, end)

    elapsedTimeSince = elapsed_time_since
