"""`CudaBuffer`: device memory, and views of it."""

from __future__ import annotations

import math
import numbers
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import DTypeLike

from . import _checks, _host, _transfer
from ._context import Memory, Resource, Unique
from ._launch import types
from ._launch.bases import Span
from ._launch.numbers import real_bytes
from .device import CudaDevice
from .errors import IllegalArgumentException, IllegalStateException, OutOfMemoryCudaException

_Shape = int | tuple[int, ...]
_CLOSED = "the buffer is closed, or is a view of one that is; allocate another"


class CudaBuffer(Unique, Span):
    """`byte_count` untyped, uninitialised bytes; `from_array` and `empty` make typed buffers.

    Copies and fills start at byte 0 of this buffer, wait for all work that pycudadrv has queued
    on the device, and are complete on return. Take a view to reach other positions.
    """

    _resource: Resource
    _dtype: _host.DType | None

    def __init__(self, device: CudaDevice, byte_count: int) -> None:
        context = _checks.instance(device, CudaDevice, "device")._context
        length, backend = _checks.size(byte_count, "byte_count"), context.backend
        try:
            # The driver refuses 0 bytes, but empty arrays are ordinary data.
            address = context.acquire(lambda: backend.allocate(length)) if length else 0
        except OutOfMemoryCudaException:
            free, total = backend.memory_info()
            raise OutOfMemoryCudaException(
                f"{device} cannot allocate {length} bytes: {free} of {total} are free; close "
                "buffers that you no longer need, or ask for less"
            ) from None
        resource = Memory(context, address, backend.free if length else None, _CLOSED)
        resource.owned_by(self)
        self._place(device, resource, None, address, length)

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
            raise IllegalStateException(_CLOSED)
        self._resource.check()
        return self._resource

    @staticmethod
    def empty(device: CudaDevice, shape: _Shape, dtype: DTypeLike) -> CudaBuffer:
        """Allocate an uninitialised, typed buffer."""
        shape, element, length = _host.layout(shape, dtype)
        return CudaBuffer(device, length)._typed(element, shape)

    @staticmethod
    def from_array(device: CudaDevice, array: Any) -> CudaBuffer:
        """Return a typed copy of a host array, in C order and native byte order."""
        host = _host.from_values(array)
        buffer = CudaBuffer.empty(device, host.shape, host.dtype)
        buffer.copy_from(host)
        return buffer

    @property
    def device(self) -> CudaDevice:
        return self._device

    @property
    def address(self) -> int:
        """The device address of byte 0."""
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

    def get_length(self) -> int:
        """Return the size in bytes, even after `close`."""
        return self._length

    def to_array(self) -> _host.Array:
        """Return the contents as a new host array: of uint8, if the buffer is untyped."""
        resource = self._open()
        if self._shape is None:
            array = np.empty(self._length, np.uint8)
        else:
            array = np.empty(self._shape, self._dtype)
        _transfer.download(resource, self._address, array)
        return array

    def item(self) -> Any:
        """Return the only element as a Python value."""
        if self._shape is None or math.prod(self._shape) != 1:
            raise IllegalArgumentException(
                f"item() needs a typed buffer of one element, not {self}; use to_array()"
            )
        return self.to_array().item()

    def copy_from(
        self, source: Any, from_index: int | None = None, to_index: int | None = None
    ) -> None:
        """Copy in a range of a host array's elements, or of another buffer's bytes."""
        if isinstance(source, CudaBuffer):
            start, end = _checks.bounds(from_index, to_index, source._length, "bytes of the source")
            self._admit(source._dtype, end - start)
            _transfer.copy(
                self._open(), self._address, source._open(), source._address + start, end - start
            )
        else:
            array, start, end = self._host_range(source, from_index, to_index)
            _transfer.upload(self._open(), self._address, _host.elements(array, start, end))

    def copy_to(
        self, array: Any, from_index: int | None = None, to_index: int | None = None
    ) -> None:
        """Fill a range of a host array's elements, counted in C order, from this buffer."""
        if isinstance(array, CudaBuffer):
            raise IllegalArgumentException("copy_to takes a host array; use target.copy_from(this)")
        host, start, end = self._host_range(array, from_index, to_index)
        if not host.flags.writeable or isinstance(array, np.generic):
            raise IllegalArgumentException("the destination is read-only; give a writable array")
        part = _host.elements(host, start, end)
        _transfer.download(self._open(), self._address, part)
        if not np.may_share_memory(part, host):
            host.flat[start:end] = part

    def _host_range(self, data: Any, start: Any, end: Any) -> tuple[_host.Array, int, int]:
        array = _host.as_array(data)
        start, end = _checks.bounds(start, end, array.size, "elements of the host array")
        dtype = None if _host.is_raw(data, array) else _host.element_type(array.dtype)
        self._admit(dtype, (end - start) * array.itemsize)
        return array, start, end

    def _admit(self, dtype: _host.DType | None, length: int) -> None:
        # Not `!=` alone: NumPy reads None as float64.
        if dtype is not None and self._dtype is not None and dtype != self._dtype:
            raise IllegalArgumentException(
                f"the buffer holds {self._dtype} and the other side {dtype}; convert the array "
                "with astype(), or reinterpret the buffer with view()"
            )
        if not 0 <= length <= self._length:
            raise IndexError(f"{length} bytes do not fit the buffer's {self._length}")

    def fill_byte(self, value: int, count: int) -> None:
        """Set the first `count` bytes."""
        self._fill_integer(value, 1, count)

    def fill_char(self, value: int | str, count: int) -> None:
        """Set the first `count` 16-bit characters."""
        code = ord(value) if isinstance(value, str) and len(value) == 1 else value
        self._fill_integer(_checks.in_range(code, "a char", 0, 0xFFFF), 2, count)

    def fill_short(self, value: int, count: int) -> None:
        """Set the first `count` 16-bit integers."""
        self._fill_integer(value, 2, count)

    def fill_int(self, value: int, count: int) -> None:
        """Set the first `count` 32-bit integers."""
        self._fill_integer(value, 4, count)

    def fill_float(self, value: float, count: int) -> None:
        """Set the first `count` 32-bit floats."""
        _checks.instance(value, numbers.Real, "value")  # type: ignore[type-abstract]
        try:
            pattern = real_bytes(value, "float32")
        except OverflowError:
            raise IllegalArgumentException("the value overflows float32; scale it down") from None
        self._fill(pattern, count)

    def _fill_integer(self, value: int, width: int, count: int) -> None:
        either = types.integer(width, None)
        value = _checks.in_range(value, "value", either.low, either.high)
        self._fill((value & either.high).to_bytes(width, "little"), count)

    def _fill(self, pattern: bytes, count: int) -> None:
        count = _checks.integer(count, "count")
        self._admit(None, count * len(pattern))
        _transfer.fill(self._open(), self._address, pattern, count)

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
        if self._owner is None:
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
