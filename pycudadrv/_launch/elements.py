"""Element types as bits, so that the compiled launcher checks a buffer's type with one `&`."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import numpy as np

from . import narrow

_NAMES = [
    *(f"{sign}int{bits}" for bits in (8, 16, 32, 64) for sign in ("", "u")),
    *("bool", "float16", "float32", "float64", "complex64", "complex128", *narrow.NAMES),
    *("float6_e2m3fn", "float6_e3m2fn", "float4_e2m1fn", "float4_e2m1fn_x2"),
]
ANY = (1 << 64) - 1
#: Any record, and one that is padded as C would pad it.
RECORD, PADDED = 2 << len(_NAMES), 4 << len(_NAMES)
NO_RECORD = RECORD - 1
_MOST_FIELDS = 64
# The other bits go to the sizes and layouts of structs as they turn up. Once they are used up,
# launches with other records are checked in Python.
_spare = itertools.count(PADDED.bit_length())
_taken: dict[Hashable, int] = {}


class Field(NamedTuple):
    offset: int
    size: int
    is_real: bool


def bit(name: str) -> int:
    """Return the bit that stands for a dtype's name; all unusual dtypes share one."""
    return 1 << (_NAMES.index(name) if name in _NAMES else len(_NAMES))


def name_of(element: int) -> str:
    """Return the dtype's name for one of `bit`'s results, or ""."""
    return dict(zip(map(bit, _NAMES), _NAMES, strict=True)).get(element, "")


def struct_bit(size: int, fields: tuple[Field, ...] | None) -> int:
    """Return the bit of padded records of that size and, unless it is None, those fields."""
    if (key := (size, fields)) not in _taken:
        if len(_taken) >= 64:
            return 0
        _taken.setdefault(key, 1 << next(_spare) & ANY)
    return _taken[key]


@functools.lru_cache(maxsize=256)  # NumPy is slow to name a dtype.
def of(dtype: np.dtype[Any] | None) -> int:
    if dtype is None or dtype.names is None:
        return ANY if dtype is None else bit(dtype.name)
    if not is_padded(dtype):
        return RECORD
    size = dtype.itemsize
    return RECORD | PADDED | struct_bit(size, None) | struct_bit(size, fields_of(dtype))


def is_padded(dtype: np.dtype[Any], most: int = 16) -> bool:
    """Return whether each field of a record is aligned, to at most `most` bytes, in an array."""
    return all(
        math.gcd(offset, dtype.itemsize) % min(part.alignment, most) == 0
        for offset, part in _parts(dtype, 0, 2)
    )


def fields_of(dtype: np.dtype[Any]) -> tuple[Field, ...] | None:
    """Return a record's numbers in the order of their offsets, or None if there are many."""
    fields = []
    for offset, part in _parts(dtype, 0, _MOST_FIELDS + 1):
        lanes = 1 + (part.kind == "c")
        size, is_real = part.itemsize // lanes, part.kind in "fc" or narrow.is_narrow(part)
        fields += [Field(offset + lane * size, size, is_real) for lane in range(lanes)]
        if len(fields) > _MOST_FIELDS or not (is_real or part.kind in "biu"):
            return None
    return tuple(sorted(fields))


def _parts(dtype: np.dtype[Any], start: int, most: int) -> Iterator[tuple[int, np.dtype[Any]]]:
    """Yield the offset and dtype of each scalar, and of an array's first `most`."""
    if dtype.shape:
        for index in range(min(math.prod(dtype.shape), most)):
            yield from _parts(dtype.base, start + index * dtype.base.itemsize, most)
    elif dtype.fields is None:
        yield start, dtype
    else:
        for name in dtype.names or ():
            yield from _parts(dtype.fields[name][0], start + dtype.fields[name][1], most)
