"""Checks what a buffer was asked to copy or fill, and does it at once or on a stream."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np

from ... import _checks
from ..._launch import narrow, types
from ..._launch.numbers import real_bytes
from ..._native import Region
from ..._runtime.streams import Stream
from ...errors import IllegalArgumentException
from .. import host
from ..allocation import Memory, open_memory
from . import blocking, queued


def is_direct(region: Region, data: Any) -> bool:
    """Spot the common small copy, for which the general checks would cost as much again."""
    return (
        type(data) is np.ndarray
        and (data.dtype is region.dtype or (region.dtype is None and data.dtype in host.NUMBERS))
        and 0 < data.nbytes <= region.length
        and data.nbytes < blocking.STAGED_BYTES
        and data.flags.c_contiguous
        and not region.closed
    )


def writable(region: Region) -> Memory:
    if region.memory.read_only:
        raise IllegalArgumentException(
            "the wrapped array is read-only; copy it with CudaBuffer.from_array"
        )
    return open_memory(region)


def move(
    direction: host.Direction, region: Region, data: Any, start: Any, end: Any, on: Stream | None
) -> None:
    """Copy a range of a host array's elements into the region, or else out of it."""
    array = host.as_array(data)
    start, end = _checks.bounds(start, end, array.size, "elements of the host array")
    dtype = None if host.is_raw(data, array) else host.element_type(array.dtype)
    _require_fit(region, dtype, (end - start) * array.itemsize)
    if direction is host.DOWNLOAD and (not array.flags.writeable or isinstance(data, np.generic)):
        raise IllegalArgumentException("the destination is read-only; give a writable array")
    memory, elements = open_memory(region), host.Range(array, start, end)
    if on:
        queued.move(direction, on, region, elements)
    else:
        blocking.move(direction, memory, region.address, elements)


def copy(target: Region, source: Region, start: Any, end: Any, on: Stream | None) -> None:
    start, end = _checks.bounds(start, end, source.length, "bytes of the source")
    as_bits = source.dtype is not None and target.dtype is not None and _suits(source, target.dtype)
    _require_fit(target, None if as_bits else source.dtype, end - start)
    ends = open_memory(target), target.address, open_memory(source), source.address + start
    if on:
        queued.copy(on, target, source, start, end - start)
    else:
        blocking.copy(*ends, end - start)


def fill(region: Region, pattern: bytes, count: int, on: Stream | None) -> None:
    count = _checks.integer(count, "count")
    _require_fit(region, None, count * len(pattern))
    memory = writable(region)
    if on:
        queued.fill(on, region, pattern, count)
    else:
        blocking.fill(memory, region.address, pattern, count)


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


def _suits(region: Region, dtype: host.DType) -> bool:
    # Programs without ml_dtypes copy the bits of another library's bfloat16 as integers.
    as_bits = region.memory.borrowed and narrow.is_narrow(region.dtype) and dtype.kind in "iu"
    return bool(dtype == region.dtype or as_bits)


def _require_fit(region: Region, dtype: host.DType | None, length: int) -> None:
    # Not `!=` alone: NumPy reads None as float64.
    if dtype is not None and region.dtype is not None and not _suits(region, dtype):
        raise IllegalArgumentException(
            f"the buffer holds {region.dtype} and the other side {dtype}; convert the array "
            "with astype(), or reinterpret the buffer with view()"
        )
    if not 0 <= length <= region.length:
        raise IndexError(f"{length} bytes do not fit the buffer's {region.length}")
