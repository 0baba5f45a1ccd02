"""`CudaEvent`: a marker in a stream, for ordering and timing."""

from __future__ import annotations

from typing import Final

from . import _checks
from ._context import Resource
from ._handle import Status, Waitable
from .device import CudaDevice
from .errors import InvalidHandleCudaException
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
        self._recorded = False
        context = device._context
        handle = context.backend.create_event(self._flags)
        gone = "the event is closed; create another"
        self._resource = Resource(context, handle, context.backend.destroy_event, gone)
        self._resource.owned_by(self)

    def record(self, stream: CudaStream | CudaDevice | None = None) -> None:
        """Place the event after a stream's work. A device, or None, means the default stream."""
        context = self._resource.context
        if stream is None or isinstance(stream, CudaDevice):
            queue = (stream or self._device)._context.default_queue
        else:
            queue = _checks.instance(stream, CudaStream, "stream")._resource
        context.require(queue.context, "the stream")
        with self._resource as event, queue as handle:
            context.backend.record_event(event, handle)
        self._recorded = True

    def query(self) -> int:
        """Return `CudaError.Success`, `NotReady` or an error's code; see also `is_done`."""
        with self._resource as event:
            return Status(self._resource.context.backend.query_event(event))

    def synchronize(self) -> None:
        """Block until the work before the event has finished."""
        with self._resource as event:
            self._resource.context.backend.synchronize_event(event)

    def elapsed_time_since(self, prior_event: CudaEvent) -> float:
        """Return milliseconds. Does not wait: an unfinished event raises NotReadyCudaException."""
        prior = _checks.instance(prior_event, CudaEvent, "prior_event")
        context = self._resource.context
        context.require(prior._resource.context, "the prior event")
        with prior._resource as start, self._resource as end:
            if not (self._recorded and prior._recorded):
                raise InvalidHandleCudaException("an event was never recorded; record both first")
            if (self._flags | prior._flags) & self.FLAG_DISABLE_TIMING:
                raise InvalidHandleCudaException(
                    "an event has FLAG_DISABLE_TIMING; create both without it"
                )
            return context.backend.elapsed_time(start, end)

    elapsedTimeSince = elapsed_time_since
