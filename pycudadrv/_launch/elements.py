"""Element types as bits, so that the compiled launcher checks a buffer's type with one `&`."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from . import narrow

_NAMES = [
    *(f"{sign}int{bits}" for bits in (8, 16, 32, 64) for sign in ("", "u")),
    *("bool", "float16", "float32", "float64", "complex64", "complex128", *narrow.NAMES),
    *("float6_e2m3fn", "float6_e3m2fn", "float4_e2m1fn", "float4_e2m1fn_x2"),
]
ANY = (1 << 64) - 1
RECORD = 2 << len(_NAMES)
NO_RECORD = RECORD - 1


def bit(name: str) -> int:
    """Return the bit that stands for a dtype's name; all unusual dtypes share one."""
    return 1 << (_NAMES.index(name) if name in _NAMES else len(_NAMES))


def name_of(element: int) -> str:
    """Return the dtype's name for one of `bit`'s results, or ""."""
    return dict(zip(map(bit, _NAMES), _NAMES, strict=True)).get(element, "")


@functools.lru_cache(maxsize=256)  # NumPy is slow to name a dtype.
def of(dtype: np.dtype[Any] | None) -> int:
    if dtype is None:
        return ANY
    return bit(dtype.name) if dtype.names is None else RECORD
