"""`CudaBuffer`: device memory, and views of it."""

from __future__ import annotations

import math
import numbers
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import DTypeLike

from . import _allocation, _checks, _host, ipc
from ._backend.protocol import FOREVER
from ._interop import dlpack, foreign, lending
from ._launch import types
from ._launch.bases import Span, close_pooled, take_pooled, take_typed
from ._launch.numbers import real_bytes
from ._queue import Queue
from ._resources import BUFFER_CLOSED, Borrowed, Resource, Unique, keeping
from ._transfer import blocking, queued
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

    def _view(self, start: int, end: int) -> CudaBuffer:
        owner = self if self._owner is None else self._owner
        view = CudaBuffer.__new__(CudaBuffer)
        return view._place(self._device, self._resource, owner, self.address + start, end - start)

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
            return array._view(0, array._length)._typed(array._dtype, array._shape)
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
        if whole and self._takes_directly(source) and not self._resource.read_only:
            blocking.direct(True, self._resource, self._address, source)
            return
        self._writable()
        if isinstance(source, CudaBuffer) or foreign.is_device_array(source):
            self._copy_on_device(source, from_index, to_index, self._queue(stream))
        else:
            self._move(True, self._host_range(source, from_index, to_index), self._queue(stream))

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
        if whole and self._takes_directly(array) and array.flags.writeable:
            blocking.direct(False, self._resource, self._address, array)
            return
        if isinstance(array, CudaBuffer) or foreign.is_device_array(array):
            raise IllegalArgumentException(
                "copy_to takes a host array; use target.copy_from(this), after CudaBuffer.wrap if "
                "the target is another library's"
            )
        host = self._host_range(array, from_index, to_index)
        if not host.array.flags.writeable or isinstance(array, np.generic):
            raise IllegalArgumentException("the destination is read-only; give a writable array")
        self._move(False, host, self._queue(stream))

    def _takes_directly(self, data: Any) -> bool:
        """Spot the common small copy, for which the general checks would cost as much again."""
        return (
            type(data) is np.ndarray
            and (data.dtype is self._dtype or (self._dtype is None and data.dtype in _host.NUMBERS))
            and 0 < data.nbytes <= self._length
            and data.nbytes < blocking.STAGED_BYTES
            and data.flags.c_contiguous
            and not self._closed
        )

    def _move(self, upward: bool, host: _host.Range, queue: Queue | None) -> None:
        if queue:
            queued.move(queue, self, upward, self._open(), self._address, host)
        else:
            blocking.move(upward, self._open(), self._address, host)

    def _copy_on_device(self, source: Any, start: Any, end: Any, queue: Queue | None) -> None:
        source = CudaBuffer.wrap(source)
        start, end = _checks.bounds(start, end, source._length, "bytes of the source")
        self._admit(source._dtype, end - start)
        ends = self._open(), self._address, source._open(), source._address + start
        if queue:
            queued.copy(queue, (self, source), *ends, end - start)
        else:
            blocking.copy(*ends, end - start)

    def _host_range(self, data: Any, start: Any, end: Any) -> _host.Range:
        array = _host.as_array(data)
        start, end = _checks.bounds(start, end, array.size, "elements of the host array")
        dtype = None if _host.is_raw(data, array) else _host.element_type(array.dtype)
        self._admit(dtype, (end - start) * array.itemsize)
        return _host.Range(array, start, end)

    def _admit(self, dtype: _host.DType | None, length: int) -> None:
        # Not `!=` alone: NumPy reads None as float64.
        if dtype is not None and self._dtype is not None and dtype != self._dtype:
            raise IllegalArgumentException(
                f"the buffer holds {self._dtype} and the other side {dtype}; convert the array "
                "with astype(), or reinterpret the buffer with view()"
            )
        if not 0 <= length <= self._length:
            raise IndexError(f"{length} bytes do not fit the buffer's {self._length}")

    def fill_byte(self, value: int, count: int, *, stream: _Stream = None) -> None:
        """Set the first `count` bytes."""
        self._fill_integer(value, 1, count, stream)

    def fill_char(self, value: int | str, count: int, *, stream: _Stream = None) -> None:
        """Set the first `count` 16-bit characters."""
        code = ord(value) if isinstance(value, str) and len(value) == 1 else value
        self._fill_integer(_checks.in_range(code, "a char", 0, 0xFFFF), 2, count, stream)

    def fill_short(self, value: int, count: int, *, stream: _Stream = None) -> None:
        """Set the first `count` 16-bit integers."""
        self._fill_integer(value, 2, count, stream)

    def fill_int(self, value: int, count: int, *, stream: _Stream = None) -> None:
        """Set the first `count` 32-bit integers."""
        self._fill_integer(value, 4, count, stream)

    def fill_float(self, value: float, count: int, *, stream: _Stream = None) -> None:
        """Set the first `count` 32-bit floats."""
        _checks.instance(value, numbers.Real, "value")  # type: ignore[type-abstract]
        try:
            pattern = real_bytes(value, "float32")
        except OverflowError:
            raise IllegalArgumentException("the value overflows float32; scale it down") from None
        self._fill(pattern, count, stream)

    def _fill_integer(self, value: int, width: int, count: int, stream: _Stream) -> None:
        either = types.integer(width, None)
        value = _checks.in_range(value, "value", either.low, either.high)
        self._fill((value & either.high).to_bytes(width, "little"), count, stream)

    def _fill(self, pattern: bytes, count: int, stream: _Stream) -> None:
        count = _checks.integer(count, "count")
        self._admit(None, count * len(pattern))
        if queue := self._queue(stream):
            queued.fill(queue, self, self._writable(), self._address, pattern, count)
        else:
            blocking.fill(self._writable(), self._address, pattern, count)

    def slice(self, from_offset: int, to_offset: int) -> CudaBuffer:
        """Return a view of a range of bytes. It keeps the dtype, flat, if no element is cut."""
        start, end = _checks.bounds(from_offset, to_offset, self._length, "bytes of the buffer")
        view, dtype = self._view(start, end), self._dtype
        if dtype is None or start % dtype.itemsize or end % dtype.itemsize:
            return view
        return view._typed(dtype, ((end - start) // dtype.itemsize,))

    def at_offset(self, from_offset: int) -> CudaBuffer:
        """Return a view from a byte offset to the end."""
        return self.slice(from_offset, self._length)

    def view(self, dtype: DTypeLike, shape: _Shape | None = None) -> CudaBuffer:
        """Return all the same bytes as another type: flat, unless `shape` is given."""
        if shape is None:
            shape = self._length // _host.element_type(dtype).itemsize
        shape, element, length = _host.layout(shape, dtype)
        if length != self._length:
            raise IllegalArgumentException(
                f"{element} of shape {shape} takes {length} bytes, and the buffer has "
                f"{self._length}; slice it first"
            )
        return self._view(0, length)._typed(element, shape)

    def __getitem__(self, rows: Any) -> CudaBuffer:
        """Return a view of `[i:j]` along the first axis, or of bytes if the buffer is untyped."""
        shape = (self._length,) if self._shape is None else self._shape
        if not isinstance(rows, slice) or rows.step not in (None, 1) or not shape:
            raise IllegalArgumentException(
                "a buffer takes only buffer[i:j] on its first axis; read values with to_array()"
            )
        start, end = (
            n + shape[0] if n is not None and -shape[0] <= _checks.integer(n, "an index") < 0 else n
            for n in (rows.start, rows.stop)
        )
        start, end = _checks.bounds(start, end, shape[0], "elements of the first axis")
        stride = self._length // max(shape[0], 1)
        view = self._view(start * stride, end * stride)
        return view if self._dtype is None else view._typed(self._dtype, (end - start, *shape[1:]))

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
