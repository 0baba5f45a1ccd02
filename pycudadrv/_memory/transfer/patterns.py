"""Values as the bytes that a fill repeats."""

from __future__ import annotations

import numbers
import reprlib
import struct
from typing import Any

import numpy as np

from ... import _checks
from ..._launch import narrow, types
from ..._launch.numbers import real_bytes
from ...errors import IllegalArgumentException
from ..host import CHAR, DType

_ROUNDED_ONCE = ("float16", "float32", "float64", "bfloat16", "float8_e4m3fn", "float8_e5m2")
#: How `struct` packs the common values, many times sooner than the general rules below.
_CODES = {
    **{(int, np.dtype(code)): f"<{code}" for code in "bBhHiIqQefd"},
    **{(float, np.dtype(code)): f"<{code}" for code in "efd"},
}
_EXACT_IN_DOUBLE = 1 << 53


def integer(value: int, width: int) -> bytes:
    either = types.integer(width, None)
    value = _checks.integer(value, "value", either.low, either.high)
    return (value & either.high).to_bytes(width, "little")


def char(value: int | str) -> bytes:
    code = ord(value) if isinstance(value, str) and len(value) == 1 else value
    return integer(_checks.integer(code, "a char", 0, 0xFFFF), 2)


def real(value: float) -> bytes:
    _checks.instance(value, numbers.Real, "value")  # type: ignore[type-abstract]
    return _real(value, np.dtype(np.float32))


def of_value(value: Any, dtype: DType) -> bytes:
    """Return the fewest bytes that repeat to the element, which the driver may fill by itself."""
    pattern = element(value, dtype)
    return pattern[: (pattern + pattern).index(pattern, 1)]


def element(value: Any, dtype: DType) -> bytes:
    """Return one element. A float is rounded, and any other change of the value is refused."""
    if (code := _CODES.get((type(value), dtype))) and abs(value) < _EXACT_IN_DOUBLE:
        try:
            return struct.pack(code, value)
        except (struct.error, OverflowError):  # The rest words that.
            pass
    if isinstance(value, np.ndarray) and not value.ndim:
        value = value[()]
    if dtype.names is not None:
        return _record(value, dtype)
    if dtype.shape:
        items = value if isinstance(value, tuple | list | np.ndarray) else [value] * dtype.shape[0]
        if len(items) != dtype.shape[0]:
            raise _misfit(value, dtype, f"{dtype.shape[0]} values")
        return b"".join(element(item, np.dtype((dtype.base, dtype.shape[1:]))) for item in items)
    if isinstance(value, np.generic) and value.dtype == dtype:
        return np.array(value, dtype).tobytes()
    if isinstance(value, np.generic) and (value.dtype.kind == "b" or narrow.is_narrow(value.dtype)):
        value = value.item()
    if dtype == CHAR and isinstance(value, int | np.integer):
        return integer(int(value), 1)
    if dtype.kind in "biu":
        return _whole(value, dtype)
    if dtype.kind == "f" or dtype.name in narrow.NAMES:
        return _real(value, dtype)
    if dtype.kind == "c" and isinstance(value, numbers.Complex):
        part = np.finfo(dtype).dtype
        return _real(value.real, part) + _real(value.imag, part)
    try:
        converted = np.array(value, dtype)
        if not converted.ndim and converted[()] == value:
            return converted.tobytes()
    except (TypeError, ValueError, OverflowError):
        pass
    raise _misfit(value, dtype, "one value of that dtype")


def _misfit(value: object, dtype: DType, wanted: str) -> IllegalArgumentException:
    huge = isinstance(value, int) and value.bit_length() > 256
    shown = "a huge number" if huge else reprlib.repr(value)
    return IllegalArgumentException(f"{shown} does not fit {dtype}; fill with {wanted}")


def _whole(value: Any, dtype: DType) -> bytes:
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    number = value.item() if isinstance(value, np.integer | np.floating) else value
    if not (isinstance(number, int | float) and low <= number <= high and number == int(number)):
        raise _misfit(value, dtype, f"an integer from {low} to {high}")
    return int(number).to_bytes(dtype.itemsize, "little", signed=low < 0)


def _real(value: Any, dtype: DType) -> bytes:
    if not isinstance(value, numbers.Real):
        raise _misfit(value, dtype, "a real number")
    try:
        if dtype.name in _ROUNDED_ONCE:
            return real_bytes(int(value) if isinstance(value, np.integer) else value, dtype.name)
        with np.errstate(all="ignore"):
            rounded = np.array(float(value)).astype(dtype)
        if np.isfinite(rounded) or np.array_equal(float(rounded), float(value), equal_nan=True):
            return rounded.tobytes()
    except OverflowError:
        pass
    raise IllegalArgumentException(f"the value overflows {dtype}; scale it down")


def _record(value: Any, dtype: DType) -> bytes:
    names, fields = dtype.names, dtype.fields
    assert names is not None and fields is not None
    is_record = isinstance(value, np.void) and value.dtype.names == names
    values = tuple(value) if is_record or isinstance(value, tuple) else (value,) * len(names)
    if len(values) != len(names):
        raise _misfit(value, dtype, f"a tuple of {len(names)} values")
    data = bytearray(dtype.itemsize)
    for name, each in zip(names, values, strict=True):
        kind, offset = fields[name][:2]
        data[offset : offset + kind.itemsize] = element(each, kind)
    return bytes(data)
