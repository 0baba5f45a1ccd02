"""Checks what a buffer was asked to copy or fill, and does it at once or on a stream."""

from __future__ import annotations

import numbers
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import _checks, _host
from .._launch import types
from .._launch.numbers import real_bytes
from .._queue import Queue
from ..errors import IllegalArgumentException
from . import blocking, queued

if TYPE_CHECKING:
    from ..buffer import CudaBuffer


def is_direct(buffer: CudaBuffer, data: Any) -> bool:
    """Spot the common small copy, for which the general checks would cost as much again."""
    return (
        type(data) is np.ndarray
        and (data.dtype is buffer._dtype or (buffer._dtype is None and data.dtype in _host.NUMBERS))
        and 0 < data.nbytes <= buffer._length
        and data.nbytes < blocking.STAGED_BYTES
        and data.flags.c_contiguous
        and not buffer._closed
    )


def move(
    buffer: CudaBuffer, upward: bool, data: Any, start: Any, end: Any, queue: Queue | None
) -> None:
    """Copy a range of a host array's elements into the buffer, or else out of it."""
    array = _host.as_array(data)
    start, end = _checks.bounds(start, end, array.size, "elements of the host array")
    dtype = None if _host.is_raw(data, array) else _host.element_type(array.dtype)
    _require_fit(buffer, dtype, (end - start) * array.itemsize)
    if not upward and (not array.flags.writeable or isinstance(data, np.generic)):
        raise IllegalArgumentException("the destination is read-only; give a writable array")
    host = _host.Range(array, start, end)
    if queue:
        queued.move(queue, buffer, upward, buffer._open(), buffer._address, host)
    else:
        blocking.move(upward, buffer._open(), buffer._address, host)


def copy(target: CudaBuffer, source: CudaBuffer, start: Any, end: Any, queue: Queue | None) -> None:
    start, end = _checks.bounds(start, end, source._length, "bytes of the source")
    _require_fit(target, source._dtype, end - start)
    ends = target._open(), target._address, source._open(), source._address + start
    if queue:
        queued.copy(queue, (target, source), *ends, end - start)
    else:
        blocking.copy(*ends, end - start)


def fill(buffer: CudaBuffer, pattern: bytes, count: int, queue: Queue | None) -> None:
    count = _checks.integer(count, "count")
    _require_fit(buffer, None, count * len(pattern))
    if queue:
        queued.fill(queue, buffer, buffer._writable(), buffer._address, pattern, count)
    else:
        blocking.fill(buffer._writable(), buffer._address, pattern, count)


def integer_pattern(value: int, width: int) -> bytes:
    either = types.integer(width, None)
    value = _checks.in_range(value, "value", either.low, either.high)
    return (value & either.high).to_bytes(width, "little")


def char_pattern(value: int | str) -> bytes:
    code = ord(value) if isinstance(value, str) and len(value) == 1 else value
    return integer_pattern(_checks.in_range(code, "a char", 0, 0xFFFF), 2)


def float_pattern(value: float) -> bytes:
    _checks.instance(value, numbers.Real, "value")  # type: ignore[type-abstract]
    try:
        return real_bytes(value, "float32")
    except OverflowError:
        raise IllegalArgumentException("the value overflows float32; scale it down") from None


def _require_fit(buffer: CudaBuffer, dtype: _host.DType | None, length: int) -> None:
    # Not `!=` alone: NumPy reads None as float64.
    if dtype is not None and buffer._dtype is not None and dtype != buffer._dtype:
        raise IllegalArgumentException(
            f"the buffer holds {buffer._dtype} and the other side {dtype}; convert the array "
            "with astype(), or reinterpret the buffer with view()"
        )
    if not 0 <= length <= buffer._length:
        raise IndexError(f"{length} bytes do not fit the buffer's {buffer._length}")
