"""Python numbers as the bytes of a float parameter, rounded once."""

from __future__ import annotations

import math
import struct
from typing import Any

from . import narrow

_FORMATS = {"float16": "<e", "float32": "<f", "float64": "<d"}
#: Each format's significant bits, and the exponent that `frexp` gives its least normal number.
_NARROW = {"bfloat16": (8, -125), "float8_e4m3fn": (4, -5), "float8_e5m2": (3, -13)}


def real_bytes(number: Any, name: str) -> bytes:
    """Round an int, float or long double to nearest; raises OverflowError if it is too large."""
    if name == "float64" or isinstance(number, float):
        value = float(number)
    else:
        value = _round_to_odd(number)
    if math.isinf(value) and value != number:
        raise OverflowError
    if name in _FORMATS:
        return struct.pack(_FORMATS[name], value)
    if math.isfinite(value) and value:  # ml_dtypes would round twice, by way of float32.
        bits, least = _NARROW[name]
        step = math.ldexp(1, max(math.frexp(value)[1], least) - bits)
        value = math.copysign(round(value / step) * step, value)
        if math.isinf(value):
            raise OverflowError
    if name == "bfloat16":
        return struct.pack("<f", value)[2:]
    rounded = narrow.dtype_of(name).type(value)
    if not (float(rounded) == value or math.isnan(value)):
        raise OverflowError
    return bytes(rounded.tobytes())


def _round_to_odd(number: Any) -> float:
    """Return a double that rounds to a narrower format exactly as `number` does."""
    value = float(number)
    if not math.isfinite(value) or value == number or struct.pack("<d", value)[0] & 1:
        return value
    return math.nextafter(value, math.inf if number > value else -math.inf)
