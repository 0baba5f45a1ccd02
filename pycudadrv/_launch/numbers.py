"""Python numbers as the bytes of a float parameter, rounded once."""

from __future__ import annotations

import math
import struct
from typing import Any

_FORMATS = {"float16": "<e", "float32": "<f", "float64": "<d"}


def real_bytes(number: Any, name: str | None) -> bytes:
    """Round an int, float or long double to nearest; raises OverflowError if it is too large."""
    if name == "float64" or isinstance(number, float):
        value = float(number)
    else:
        value = _round_to_odd(number)
    if math.isinf(value) and value != number:
        raise OverflowError
    if name in _FORMATS:
        return struct.pack(_FORMATS[name], value)
    if math.isfinite(value) and value:  # bfloat16 is a float32 with 8 significant bits.
        step = math.ldexp(1, max(math.frexp(value)[1], -125) - 8)
        value = math.copysign(round(value / step) * step, value)
        if math.isinf(value):
            raise OverflowError
    return struct.pack("<f", value)[2:]


def _round_to_odd(number: Any) -> float:
    """Return a double that rounds to a narrower format exactly as `number` does."""
    value = float(number)
    if not math.isfinite(value) or value == number or struct.pack("<d", value)[0] & 1:
        return value
    return math.nextafter(value, math.inf if number > value else -math.inf)
