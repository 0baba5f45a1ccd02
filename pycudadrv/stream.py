"""`CudaStream`: an ordered queue of device work."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Final, Protocol
from weakref import WeakValueDictionary

from . import _checks
from ._backend.protocol import DEFAULT_STREAM, FOREVER
from ._bases import Status, StreamBase, stream_of
from ._runtime import adopted, host_work
from ._runtime.streams import Stream
from .device import CudaDevice
from .errors import IllegalArgumentException, IllegalStateException
from .event import CudaEvent

#: Our streams whose handles other libraries have, and may hand back as their own.
_lent: WeakValueDictionary[int, CudaStream] = WeakValueDictionary()


class StreamLike(Protocol):
    """A `CudaStream`, or a stream of PyTorch, CuPy or another library."""

    def __cuda_stream__(self) -> tuple[int, int]: ...


class CudaStream(StreamBase):
    """A queue of device work, which runs in order and may overlap with other streams' work.

    Give it to a `CudaGrid` to launch on it, or as `stream=` to a copy or a fill. `close`, a `with`
    block or garbage collection releases it. Later use raises `IllegalStateException`.

    Args:
        device: The `CudaDevice` that runs the work.
        flags: `FLAG_DEFAULT`, or `FLAG_NON_BLOCKING` to drop the implicit ordering with the default
            stream.
        priority: A lower number runs sooner. The driver clamps it to the device's range.

    Example:
        with CudaStream(device) as stream:
            saxpy.launch(CudaGrid(4, 256, stream), 1000, 2.0, x, y)
            stream.synchronize(timeout=10)
    """

    FLAG_DEFAULT: Final = 0
    FLAG_NON_BLOCKING: Final = 1  # No implicit ordering with the default stream.

    #: None for another library's stream, whose flags cannot be read while it is captured.
    _flags: int | None
    #: The stream of ours that this one is a view of.
    _viewed: CudaStream | None = None
    #: Whether its record is the device's own, and what keeps that open.
    _is_shared = False
    _owner: object = None

    def __init__(self, device: CudaDevice, flags: int = FLAG_DEFAULT, priority: int = 0) -> None:
        self._device = _checks.instance(device, CudaDevice, "device")
        self._flags = flags = _checks.one_of(
            flags, (0, 1), "flags", "FLAG_DEFAULT or FLAG_NON_BLOCKING"
        )
        priority = _checks.integer(priority, "priority", -(1 << 31), (1 << 31) - 1)
        context = device._context
        self._resource = record = Stream(context, context.backend.destroy_stream)
        record.owned_by(self)
        record.handle = context.backend.create_stream(flags, priority)
        record.register(None if flags else context.default_stream)

    @staticmethod
    def default(device: CudaDevice) -> CudaStream:
        """Return the default stream of `device`, for pooled buffers and queued copies.

        There `stream=None` would mean plain memory, or a copy that waits. Closing it does nothing.
        """
        context = _checks.instance(device, CudaDevice, "device")._context
        return CudaStream._shared(device, context.default_stream)

    @staticmethod
    def wrap(device: CudaDevice, stream: Any) -> CudaStream:
        """Return a view of another library's stream, which it keeps alive and never destroys.

        Args:
            device: The `CudaDevice` that the stream is on.
            stream: One of PyTorch or CuPy, or any object with `__cuda_stream__`. Keep it open while
                you use the view.

        Raises:
            IllegalArgumentException: It is on another device, or is the per-thread default stream.
        """
        context = _checks.instance(device, CudaDevice, "device")._context
        view = CudaStream.__new__(CudaStream)
        if not isinstance(stream, CudaStream):
            handle = adopted.handle_of(stream)
            ours = _lent.get(handle)
            stream = ours if ours and not ours._resource.closed else stream
        if isinstance(stream, CudaStream):  # Its bare handle would dangle once it is closed.
            view._resource, view._viewed = stream_of(stream, context), stream
            view._resource.check()
            view._device, view._flags = device, stream._flags
            return view
        view._resource = record = adopted.borrowed(context, handle, stream)
        view._device, view._flags = device, None
        record.may_vanish = hasattr(stream, "close") or "External" in type(stream).__name__
        record.owned_by(view)
        record.register(context.default_stream if handle == DEFAULT_STREAM else None)
        return view

    @staticmethod
    def for_arrays(device: CudaDevice, *arrays: Any) -> CudaStream:
        """Return the stream that a launch on `device` takes if its grid has none.

        Use it for the rest of an operation, such as its scratch memory. Its work keeps its order
        with all that is given no stream. Closing it does nothing.

        Args:
            *arrays: The launch's arguments. The first whose library has a current stream, as
                PyTorch and CuPy have, decides.
        """
        context = _checks.instance(device, CudaDevice, "device")._context
        return CudaStream._shared(device, context.stream_for(arrays))

    @staticmethod
    def _shared(device: CudaDevice, record: Stream) -> CudaStream:
        """Return a view of a record that is not its own to close."""
        view = CudaStream.__new__(CudaStream)
        view._device, view._resource, view._flags = device, record, None
        view._is_shared, view._owner = True, device._context.adopted.owner(record)
        return view

    @property
    def handle(self) -> int:
        """The driver's `CUstream`, as an int, which is valid until this is closed.

        pycudadrv does not see work that you queue through it, so wait for that yourself.

        Raises:
            GpuNotSupportedException: It is on the simulator.
        """
        return self.__cuda_stream__()[1]

    def __cuda_stream__(self) -> tuple[int, int]:
        """Return the protocol's version and the driver's handle, for other libraries."""
        self._device._require_gpu("lend a stream to another library")
        with self._resource.acquire() as handle:
            if handle != DEFAULT_STREAM and not self._resource.borrowed:
                _lent[int(handle)] = self._viewed or self
            return 0, int(handle)

    def close(self) -> None:
        """Release the handle without waiting; queued work still runs. Closing twice is harmless."""
        if not (self._viewed or self._is_shared):
            super().close()

    def get_flags(self) -> int:
        """Return `FLAG_DEFAULT` or `FLAG_NON_BLOCKING`."""
        with self._resource.acquire() as stream:
            if self._flags is None:
                self._flags = 0 if stream == DEFAULT_STREAM else self._ask_flags(stream)
            return self._flags

    def _ask_flags(self, stream: int) -> int:
        backend = self._resource.backend
        if not backend.is_capturing(stream):
            return backend.stream_flags(stream)
        # Asking would ruin the capture. Only a blocking stream's shows on the default stream.
        return self.FLAG_DEFAULT if backend.is_capturing(DEFAULT_STREAM) else self.FLAG_NON_BLOCKING

    def get_priority(self) -> int:
        """Return the priority, as the driver has clamped it. A lower number runs sooner."""
        with self._resource.acquire() as stream:
            return self._resource.backend.stream_priority(stream)

    def query(self) -> int:
        """Return `CudaError.Success` (0), `CudaError.NotReady` or an error's code, without waiting.

        Testing the result for truth raises, because PyTorch's `query()` means the opposite.
        `is_done` gives a bool.

        Raises:
            IllegalStateException: The stream is being captured into a graph.
        """
        with self._resource.acquire() as stream:
            if self._resource.graph():
                raise IllegalStateException(
                    "the stream cannot be queried while a graph is being captured; leave the "
                    "`with` block first"
                )
            self._resource.keep_place()
            return Status(self._resource.backend.query_stream(stream))

    def synchronize(self, timeout: float | None = None) -> None:
        """Wait until the work queued so far has finished.

        Args:
            timeout: Seconds to wait at most, or None for no limit.

        Raises:
            TimeoutCudaException: The time ran out. The work goes on, as after Ctrl-C, and you may
                wait again.
            FatalCudaException: A kernel faulted.
            CallbackException: One of this stream's callbacks raised.
            IllegalStateException: The stream is being captured into a graph.
        """
        seconds = FOREVER if timeout is None else _checks.timeout(timeout, FOREVER)
        self._resource.context.synchronize(self._resource, seconds)

    def wait_for(self, event: CudaEvent) -> None:
        """Make later work on this stream wait for `event`. The host does not wait.

        Args:
            event: A `CudaEvent`, which may be another GPU's. If it was recorded in a capture that
                is still open, this stream joins that graph.

        Raises:
            IllegalStateException: This stream is being captured and the event was recorded outside,
                or the event was last recorded into a capture that has ended.
        """
        if not isinstance(event, CudaEvent):
            raise IllegalArgumentException(f"event must be a CudaEvent, not {event!r}")
        event._precede(self._resource)

    def add_callback(self, callback: Callable[[], object]) -> None:
        """Queue `callback()`, to run on another thread after earlier work. Later work waits for it.

        Args:
            callback: A plain function of no arguments. It may not use a device, which raises
                `NotPermittedCudaException` inside it, nor wait for another callback. If it raises,
                the next synchronize or blocking copy raises `CallbackException`.

        Raises:
            IllegalStateException: The stream is inside a graph's conditional block.
        """
        host_work.add_callback(self._resource, _checks.function(callback, "callback"))

    getFlags = get_flags
    getPriority = get_priority
    waitFor = wait_for
    addCallback = add_callback
