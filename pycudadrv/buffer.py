"""`CudaBuffer`: device memory, and views of it."""

from __future__ import annotations

import math
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import DTypeLike

from . import _allocation, _checks, _host, _views, ipc
from ._backend.protocol import FOREVER
from ._interop import dlpack, foreign, lending
from ._launch import types
from ._launch.bases import Span, close_pooled, take_pooled, take_typed
from ._queue import Queue
from ._resources import BUFFER_CLOSED, Borrowed, Resource, Unique, keeping
from ._transfer import blocking, requests
from .device import CudaDevice
from .errors import IllegalArgumentException, IllegalStateException
from .ipc import CudaIpcHandle
from .stream import CudaStream, _queue_of

_Shape = int | tuple[int, ...]
_Stream = CudaStream | None


class CudaBuffer(Unique, Span):
    """`byte_count` untyped, uninitialised bytes; `from_array` and `empty` make typed buffers.

    With `stream`, they come from a pool, quickly, and any stream may use them.

    Copies and fills start at byte 0 of this buffer; take a view to reach other positions. They
    wait for all work that pycudadrv has queued on the device, and are complete on return. With
    `stream=` they are only queued: leave the host array alone until the stream is done.
    """

    _resource: Resource
    _dtype: _host.DType | None
    _shape: tuple[int, ...] | None
    #: How a refusal describes another library's array.
    _origin: str | None = None

    def __init__(self, device: CudaDevice, byte_count: int, stream: _Stream = None) -> None:
        if (
            isinstance(stream, CudaStream)
            and isinstance(device, CudaDevice)
            and take_pooled(self, device, byte_count, stream._resource)
        ):
            return
        context = _checks.instance(device, CudaDevice, "device")._context
        length = _checks.size(byte_count, "byte_count")
        queue = None if stream is None else _queue_of(stream, context)
        memory = _allocation.allocate(context, length, queue, self)
        self._place(device, memory, None, memory.handle, length)

    def _place(
        self, device: CudaDevice, resource: Resource, owner: object, address: int, length: int
    ) -> Self:
        """`owner` is what a view keeps alive, and None for the buffer that owns its memory."""
        self._device, self._resource, self._context = device, resource, resource.context
        self._owner, self._address, self._length, self._closed = owner, address, length, False
        return self._typed(None, None)

    def _typed(self, dtype: _host.DType | None, shape: tuple[int, ...] | None) -> Self:
        self._dtype, self._shape, self._element = dtype, shape, types.element_of(dtype)
        return self

    def _view(
        self, start: int, end: int, dtype: _host.DType | None, shape: tuple[int, ...] | None
    ) -> CudaBuffer:
        owner = self if self._owner is None else self._owner
        view = CudaBuffer.__new__(CudaBuffer)
        view._place(self._device, self._resource, owner, self.address + start, end - start)
        return view._typed(dtype, shape)

    def _open(self) -> Resource:
        if self._closed:
            raise IllegalStateException(BUFFER_CLOSED)
        self._resource.check()
        return self._resource

    def _writable(self) -> Resource:
        if self._resource.read_only:
            raise IllegalArgumentException(
                "the wrapped array is read-only; copy it with CudaBuffer.from_array"
            )
        return self._open()

    def _queue(self, stream: _Stream) -> Queue | None:
        return None if stream is None else _queue_of(stream, self._context)

    @staticmethod
    def empty(
        device: CudaDevice, shape: _Shape, dtype: DTypeLike, stream: _Stream = None
    ) -> CudaBuffer:
        """Allocate an uninitialised, typed buffer."""
        if (
            isinstance(stream, CudaStream)
            and isinstance(device, CudaDevice)
            and (buffer := take_typed(CudaBuffer, device, shape, dtype, stream._resource))
        ):
            return buffer
        shape, element, length = _host.layout(shape, dtype)
        return CudaBuffer(device, length, stream)._typed(element, shape)

    @staticmethod
    def from_array(device: CudaDevice, array: Any, stream: _Stream = None) -> CudaBuffer:
        """Return a typed copy of a host or device array, in C order and native byte order."""
        if isinstance(array, CudaBuffer) or foreign.is_device_array(array):
            array = CudaBuffer.wrap(array)
            buffer = CudaBuffer(device, array._length, stream)._typed(array._dtype, array._shape)
        else:
            array = _host.from_values(array)
            buffer = CudaBuffer.empty(device, array.shape, array.dtype, stream)
        buffer.copy_from(array, stream=stream)
        return buffer

    @staticmethod
    def wrap(array: Any, stream: _Stream = None) -> CudaBuffer:
        """Return a view of a DLPack or `__cuda_array_interface__` array, which it keeps alive.

        Work on the view follows what the array's library has queued so far. Giving the `stream`
        that will use it spares the default stream that wait.
        """
        if isinstance(array, CudaBuffer):
            return array._view(0, array._length, array._dtype, array._shape)
        device = foreign.device_of(array)
        context = device._context
        queue = context.default_queue if stream is None else _queue_of(stream, context)
        lent = foreign.borrow(array, device, queue)
        memory = Borrowed(context, lent.address, keeping(lent), BUFFER_CLOSED)
        memory.queues, memory.read_only, memory.producer = (queue,), lent.read_only, lent.stream
        buffer = CudaBuffer._of_foreign(device, lent, memory)
        memory.owned_by(buffer)
        return buffer

    @staticmethod
    def _of_foreign(device: CudaDevice, array: foreign.Array, memory: Resource) -> CudaBuffer:
        buffer = CudaBuffer.__new__(CudaBuffer)
        buffer._place(device, memory, None, array.address, array.length)
        buffer._typed(array.dtype, None if array.dtype is None else array.shape)
        buffer._element, buffer._origin = types.element_bit(array.element), str(array)
        return buffer

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CUDA, lending.ordinal(self)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """Lend the memory, which stays allocated for as long as the other library holds it."""
        lent = CudaBuffer.from_array(self._device, self) if copy else self
        return lending.capsule(lent, stream, max_version, dl_device, bool(copy))

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return lending.interface(self)

    def get_ipc_handle(self) -> CudaIpcHandle:
        """Wait for queued work, and return a handle by which another process opens this buffer.

        Keep the buffer open until that process has closed it.
        """
        data, offset = _allocation.export(self._open(), self._address)
        return CudaIpcHandle("buffer", data, (offset, self._length, self._dtype, self._shape))

    @staticmethod
    def from_ipc_handle(device: CudaDevice, handle: CudaIpcHandle) -> CudaBuffer:
        """Open another process's buffer, with its dtype and shape."""
        context = _checks.instance(device, CudaDevice, "device")._context
        base = ipc.open_handle(handle, "buffer", context.backend.import_memory)
        offset, length, dtype, shape = handle._view
        buffer = CudaBuffer.__new__(CudaBuffer)
        memory = _allocation.adopt(context, base, context.backend.close_imported_memory, buffer)
        return buffer._place(device, memory, None, base + offset, length)._typed(dtype, shape)

    @property
    def device(self) -> CudaDevice:
        return self._device

    @property
    def address(self) -> int:
        """The device address of byte 0."""
        if self._closed or self._resource.closed:
            self._open()
        return self._address

    @property
    def dtype(self) -> _host.DType | None:
        """The element type, or None if the buffer is untyped."""
        return self._dtype

    @property
    def shape(self) -> tuple[int, ...] | None:
        """The extents, or None if the buffer is untyped."""
        return self._shape

    @property
    def is_read_only(self) -> bool:
        """Whether this is a view of another library's array that must not be written."""
        return self._resource.read_only

    def get_length(self) -> int:
        """Return the size in bytes, even after `close`."""
        return self._length

    def to_array(self, *, stream: _Stream = None) -> _host.Array:
        """Return the contents as a new host array: of uint8, if the buffer is untyped.

        With `stream`, this follows and waits for that stream alone.
        """
        self._open()
        if self._shape is None:
            array = np.empty(self._length, np.uint8)
        else:
            array = np.empty(self._shape, self._dtype)
        if queue := self._queue(stream):
            queue.context.synchronize(queue, FOREVER)  # First, as it refuses a captured stream.
        self.copy_to(array, stream=stream)
        if queue:
            queue.context.synchronize(queue, FOREVER)
        return array

    def item(self) -> Any:
        """Return the only element as a Python value."""
        if self._shape is None or math.prod(self._shape) != 1:
            raise IllegalArgumentException(
                f"item() needs a typed buffer of one element, not {self}; use to_array()"
            )
        return self.to_array().item()

    def copy_from(
        self,
        source: Any,
        from_index: int | None = None,
        to_index: int | None = None,
        *,
        stream: _Stream = None,
    ) -> None:
        """Copy in a range of a host array's elements, or of a device array's bytes."""
        whole = stream is None and from_index is to_index is None
        if whole and requests.is_direct(self, source) and not self._resource.read_only:
            blocking.direct(True, self._resource, self._address, source)
            return
        self._writable()
        if isinstance(source, CudaBuffer) or foreign.is_device_array(source):
            requests.copy(self, CudaBuffer.wrap(source), from_index, to_index, self._queue(stream))
        else:
            requests.move(self, True, source, from_index, to_index, self._queue(stream))

    def copy_to(
        self,
        array: Any,
        from_index: int | None = None,
        to_index: int | None = None,
        *,
        stream: _Stream = None,
    ) -> None:
        """Fill a range of a host array's elements, counted in C order, from this buffer."""
        whole = stream is None and from_index is to_index is None
        if whole and requests.is_direct(self, array) and array.flags.writeable:
            blocking.direct(False, self._resource, self._address, array)
            return
        if isinstance(array, CudaBuffer) or foreign.is_device_array(array):
            raise IllegalArgumentException(
                "copy_to takes a host array; use target.copy_from(this), after CudaBuffer.wrap if "
                "the target is another library's"
            )
        requests.move(self, False, array, from_index, to_index, self._queue(stream))

    def fill_byte(self, value: int, count: int, *, stream: _Stream = None) -> None:
        """Set the first `count` bytes."""
        requests.fill(self, requests.integer_pattern(value, 1), count, self._queue(stream))

    def fill_char(self, value: int | str, count: int, *, stream: _Stream = None) -> None:
        """Set the first `count` 16-bit characters."""
        requests.fill(self, requests.char_pattern(value), count, self._queue(stream))

    def fill_short(self, value: int, count: int, *, stream: _Stream = None) -> None:
        """Set the first `count` 16-bit integers."""
        requests.fill(self, requests.integer_pattern(value, 2), count, self._queue(stream))

    def fill_int(self, value: int, count: int, *, stream: _Stream = None) -> None:
        """Set the first `count` 32-bit integers."""
        requests.fill(self, requests.integer_pattern(value, 4), count, self._queue(stream))

    def fill_float(self, value: float, count: int, *, stream: _Stream = None) -> None:
        """Set the first `count` 32-bit floats."""
        requests.fill(self, requests.float_pattern(value), count, self._queue(stream))

    def slice(self, from_offset: int, to_offset: int) -> CudaBuffer:
        """Return a view of a range of bytes. It keeps the dtype, flat, if no element is cut."""
        return self._view(*_views.of_bytes(self._length, self._dtype, from_offset, to_offset))

    def at_offset(self, from_offset: int) -> CudaBuffer:
        """Return a view from a byte offset to the end."""
        return self.slice(from_offset, self._length)

    def view(self, dtype: DTypeLike, shape: _Shape | None = None) -> CudaBuffer:
        """Return all the same bytes as another type: flat, unless `shape` is given."""
        return self._view(*_views.as_type(self._length, dtype, shape))

    def __getitem__(self, rows: Any) -> CudaBuffer:
        """Return a view of `[i:j]` along the first axis, or of bytes if the buffer is untyped."""
        return self._view(*_views.of_rows(self._length, self._dtype, self._shape, rows))

    def __array__(self, *args: object, **keywords: object) -> NoReturn:
        raise IllegalArgumentException("a CudaBuffer is device memory; copy it with to_array()")

    def close(self) -> None:
        """Free the memory once queued work has finished. A view only invalidates itself."""
        self._closed = True
        if self._owner is None and not close_pooled(self):
            self._resource.close()

    def __enter__(self) -> Self:
        self._open()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        what = f"{self._length} bytes" if self._dtype is None else f"{self._dtype} {self._shape}"
        closed = ", closed" * (self._closed or self._resource.closed)
        return f"<{type(self).__name__} of {what} on {self._device}{closed}>"

    getLength = get_length
    copyFrom = copy_from
    copyTo = copy_to
    fillByte = fill_byte
    fillChar = fill_char
    fillShort = fill_short
    fillInt = fill_int
    fillFloat = fill_float
    atOffset = at_offset


class CudaGlobal(CudaBuffer):
    """An untyped view of a module's `__device__` or `__constant__` variable, of its real size."""

    def __init__(self) -> None:
        raise IllegalArgumentException("a CudaGlobal comes from CudaModule.get_global(name)")
