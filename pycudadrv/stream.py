"""`CudaStream`: an ordered queue of device work."""

from __future__ import annotations

from typing import TYPE_CHECKING, Final

from . import _checks
from ._context import Queue
from ._handle import Status, Waitable
from .device import CudaDevice
from .errors import IllegalArgumentException

if TYPE_CHECKING:
    from .event import CudaEvent


class CudaStream(Waitable):
    """A stream. A lower `priority` runs sooner; the driver clamps it to the device's range."""

    FLAG_DEFAULT: Final = 0
    FLAG_NON_BLOCKING: Final = 1  # No implicit ordering with the default stream.

    _resource: Queue

    def __init__(self, device: CudaDevice, flags: int = FLAG_DEFAULT, priority: int = 0) -> None:
        self._device = _checks.instance(device, CudaDevice, "device")
        self._flags = _checks.one_of(flags, (0, 1), "flags", "FLAG_DEFAULT or FLAG_NON_BLOCKING")
        priority = _checks.in_range(priority, "priority", -(1 << 31), (1 << 31) - 1)
        context = device._context
        handle = context.backend.create_stream(self._flags, priority)
        self._resource = Queue(context, handle, context.backend.destroy_stream)
        self._resource.owned_by(self)
        context.queues.add(self._resource)

    def get_flags(self) -> int:
        self._resource.check()
        return self._flags

    def get_priority(self) -> int:
        with self._resource as stream:
            return self._resource.context.backend.stream_priority(stream)

    def query(self) -> int:
        """Return `CudaError.Success`, `NotReady` or an error's code; see also `is_done`."""
        with self._resource as stream:
            return Status(self._resource.context.backend.query_stream(stream))

    def synchronize(self) -> None:
        """Block until the work queued so far has finished."""
        self._resource.context.synchronize(self._resource)

    def wait_for(self, event: CudaEvent) -> None:
        """Make later work on this stream wait for `event`. The host does not wait."""
        if not isinstance(event, Waitable) or isinstance(event, CudaStream):
            raise IllegalArgumentException(f"event must be a CudaEvent, not {event!r}")
        context = self._resource.context
        if self._device.is_simulated or event.device.is_simulated:  # GPUs share their events.
            context.require(event._resource.context, "the event")
        with self._resource as stream, event._resource as handle:
            context.backend.wait_for_event(stream, handle)

    getFlags = get_flags
    getPriority = get_priority
    waitFor = wait_for
