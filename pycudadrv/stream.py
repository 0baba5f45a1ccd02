"""`CudaStream`: an ordered queue of device work."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Final

from . import _callbacks, _checks
from ._backend.protocol import DEFAULT_STREAM, FOREVER
from ._callbacks import CAUTION
from ._context import Context
from ._handle import Status, Waitable
from ._queue import Queue
from ._resources import keeping
from .device import CudaDevice
from .errors import IllegalArgumentException, IllegalStateException

if TYPE_CHECKING:
    from .event import CudaEvent

_PER_THREAD_STREAM = 2


class CudaStream(Waitable):
    """A stream. A lower `priority` runs sooner; the driver clamps it to the device's range."""

    FLAG_DEFAULT: Final = 0
    FLAG_NON_BLOCKING: Final = 1  # No implicit ordering with the default stream.

    _resource: Queue
    #: The stream of ours that this one is a view of.
    _viewed: CudaStream | None = None

    def __init__(self, device: CudaDevice, flags: int = FLAG_DEFAULT, priority: int = 0) -> None:
        self._device = _checks.instance(device, CudaDevice, "device")
        self._flags = _checks.one_of(flags, (0, 1), "flags", "FLAG_DEFAULT or FLAG_NON_BLOCKING")
        priority = _checks.in_range(priority, "priority", -(1 << 31), (1 << 31) - 1)
        context = device._context
        handle = context.backend.create_stream(self._flags, priority)
        self._adopt(Queue(context, handle, context.backend.destroy_stream))

    def _adopt(self, queue: Queue) -> None:
        self._resource, queue.blocking = queue, not self._flags & self.FLAG_NON_BLOCKING
        queue.owned_by(self)
        queue.context.queues.add(queue)

    @staticmethod
    def default(device: CudaDevice) -> CudaStream:
        """Return the default stream, for pooled buffers and queued copies. It cannot be closed."""
        view = CudaStream.__new__(CudaStream)
        view._device, view._flags = _checks.instance(device, CudaDevice, "device"), 0
        view._resource = device._context.default_queue
        return view

    @staticmethod
    def wrap(device: CudaDevice, stream: Any) -> CudaStream:
        """Return a view of another library's stream, which it keeps alive and never destroys."""
        context = _checks.instance(device, CudaDevice, "device")._context
        view = CudaStream.__new__(CudaStream)
        if isinstance(stream, CudaStream):  # Its bare handle would dangle once it is closed.
            view._resource, view._viewed = _queue_of(stream, context), stream
            view._device, view._flags = device, stream.get_flags()
            return view
        handle = _handle_of(stream)
        flags = context.backend.stream_flags(handle)
        if flags is None:
            raise IllegalArgumentException(f"the stream is not on {device}; give its own device")
        queue = Queue(context, handle, keeping(stream))
        queue.borrowed = True
        view._device, view._flags = device, flags
        view._adopt(queue)
        return view

    def __cuda_stream__(self) -> tuple[int, int]:
        """Return the protocol's version and the driver's handle, for other libraries."""
        self._device._require_gpu("lend a stream to another library")
        with self._resource as handle:
            self._resource.lent = handle != DEFAULT_STREAM
            return 0, handle

    def close(self) -> None:
        """Release the handle without waiting; queued work still runs. Closing twice is harmless."""
        if not self._viewed and self._resource is not self._resource.context.default_queue:
            super().close()

    def get_flags(self) -> int:
        self._resource.check()
        return self._flags

    def get_priority(self) -> int:
        with self._resource as stream:
            return self._resource.context.backend.stream_priority(stream)

    def query(self) -> int:
        """Return `CudaError.Success`, `NotReady` or an error's code; see also `is_done`."""
        with self._resource as stream:
            if self._resource.capture:
                raise IllegalStateException(
                    "the stream cannot be queried while a graph is being captured; leave the "
                    "`with` block first"
                )
            return Status(self._resource.context.backend.query_stream(stream))

    def synchronize(self, timeout: float | None = None) -> None:
        """Block until the work queued so far has finished.

        Raises `TimeoutCudaException` after `timeout` seconds. The work goes on, as after Ctrl-C.
        """
        seconds = FOREVER if timeout is None else _checks.timeout(timeout, FOREVER)
        self._resource.context.synchronize(self._resource, seconds)

    def wait_for(self, event: CudaEvent) -> None:
        """Make later work on this stream wait for `event`. The host does not wait."""
        if not isinstance(event, Waitable) or isinstance(event, CudaStream):
            raise IllegalArgumentException(f"event must be a CudaEvent, not {event!r}")
        queue, context = self._resource, self._resource.context
        if self._device.is_simulated or event.device.is_simulated:  # GPUs share their events.
            context.require(event._resource.context, "the event")
        with event._resource as handle:
            capture = event._capture and event._capture()
            if capture and capture.origin.capture is capture:
                context.require(event._resource.context, "an event in a graph")
                capture.join(queue)
            elif queue.capture:
                raise IllegalStateException(
                    "a graph can wait only for events that are recorded in it; wait for this one "
                    "before the `with` block"
                )
            else:
                event._require_real()
            with queue as stream:
                context.backend.wait_for_event(stream, handle)

    def add_callback(self, callback: Callable[[], object]) -> None:
        """Call `callback()` on another thread after earlier work; later work waits for it.

        It may not use a device. If it raises, the next wait raises a `CallbackException`.
        """
        self._resource.add_callback(_checks.function(callback, "callback"))

    getFlags = get_flags
    getPriority = get_priority
    waitFor = wait_for
    addCallback = add_callback


def _queue_of(stream: object, context: Context) -> Queue:
    """Check a `stream=` argument."""
    if not isinstance(stream, CudaStream):
        advice = "; wrap another library's with CudaStream.wrap" * (stream is not None)
        raise IllegalArgumentException(f"stream must be a CudaStream, not {stream!r}{advice}")
    if CAUTION.count:
        _callbacks.forbid()
    context.require(stream._resource.context, "the stream")
    return stream._resource


def _handle_of(stream: Any) -> int:
    offered = getattr(stream, "__cuda_stream__", None)
    if offered is not None:
        handle = (offered() if callable(offered) else offered)[1]
    elif "Stream" in type(stream).__name__:  # Older PyTorch and CuPy.
        handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", None))
    else:
        handle = None
    if handle is None:
        raise IllegalArgumentException(
            f"a {type(stream).__name__} is no stream; give one of PyTorch or CuPy, or an object "
            "with __cuda_stream__"
        )
    if handle == _PER_THREAD_STREAM:
        raise IllegalArgumentException(
            "the per-thread default stream is another stream in each thread; create a stream"
        )
    return _checks.size(handle, "a stream's handle") or DEFAULT_STREAM
