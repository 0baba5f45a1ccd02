"""NumPy's basic indexing, with positive steps."""

from __future__ import annotations

import operator
import reprlib
from typing import Any

import numpy as np

from ..errors import IllegalArgumentException
from .layout import Extents

_MOST_AXES = 64  # NumPy's.


def select(shape: Extents, strides: Extents, key: Any) -> tuple[int, Extents, Extents]:
    """Return the offset of a view's first element, and the view's shape and strides."""
    offset, kept, axis = 0, [], 0
    for part in _spelled_out(key if isinstance(key, tuple) else (key,), len(shape)):
        if part is None:
            kept.append((1, 0))
            continue
        extent, stride = shape[axis], strides[axis]
        if isinstance(part, slice):
            chosen = _range(part, extent)
            offset += chosen.start * stride if chosen else 0
            kept.append((len(chosen), stride * chosen.step if len(chosen) > 1 else stride))
        else:
            index = _integer(part)
            if not -extent <= index < extent:
                raise IndexError(f"index {index} is outside the {extent} elements of axis {axis}")
            offset += index % extent * stride
        axis += 1
    if len(kept) > _MOST_AXES:
        raise IndexError(f"the view would have {len(kept)} axes, and the most is {_MOST_AXES}")
    return offset, tuple(n for n, _ in kept), tuple(step for _, step in kept)


def _spelled_out(parts: tuple[Any, ...], rank: int) -> tuple[Any, ...]:
    """Return an index for every axis."""
    gaps = [place for place, part in enumerate(parts) if part is Ellipsis]
    given = sum(part is not None for part in parts) - len(gaps)
    if len(gaps) > 1:
        raise IndexError("an index can have only one `...`")
    if given > rank:
        raise IndexError(f"the index has {given} axes, and the buffer has {rank}")
    gap = gaps[0] if gaps else len(parts)
    return *parts[:gap], *[slice(None)] * (rank - given), *parts[gap + 1 :]


def _range(part: slice, extent: int) -> range:
    start, stop, step = (
        n if n is None else _integer(n) for n in (part.start, part.stop, part.step)
    )
    if step is not None and step < 1:
        raise IllegalArgumentException(
            f"a buffer's slice needs a positive step, not {step}; reverse the array on the host"
        )
    return range(extent)[start:stop:step]


def _integer(given: Any) -> int:
    try:
        if not isinstance(given, bool | np.bool_):  # NumPy takes these for masks.
            return operator.index(given)
    except TypeError:
        pass
    raise IllegalArgumentException(
        f"a buffer is indexed by integers, slices, `...` and None, not {reprlib.repr(given)}; for "
        "a list or a mask, index what to_array() returns"
    )
