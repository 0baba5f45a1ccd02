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
    parts, rank = key if isinstance(key, tuple) else (key,), len(shape)
    offset, axis, extents, steps = 0, 0, list[int](), list[int]()
    for part in parts:
        if part is None:
            extents.append(1)
            steps.append(0)
        elif part is Ellipsis:
            end = axis + _spare_axes(parts, rank)
            extents += shape[axis:end]
            steps += strides[axis:end]
            axis = end
        elif axis == rank:
            _spare_axes(parts, rank)  # Raises.
        elif type(part) is slice:
            start, stop, step = bounds(part, shape[axis])
            count = (stop - start - 1) // step + 1 if stop > start else 0
            extents.append(count)
            steps.append(strides[axis] * step if count > 1 else strides[axis])
            offset, axis = offset + start * strides[axis], axis + 1
        else:
            index, extent = _integer(part), shape[axis]
            if not -extent <= index < extent:
                raise IndexError(f"index {index} is outside the {extent} elements of axis {axis}")
            offset, axis = offset + index % extent * strides[axis], axis + 1
    if len(extents) + rank - axis > _MOST_AXES:
        raise IndexError(f"the view would have more than {_MOST_AXES} axes; leave out a None")
    return offset, (*extents, *shape[axis:]), (*steps, *strides[axis:])


def _spare_axes(parts: tuple[Any, ...], rank: int) -> int:
    """Return how many axes an index leaves whole."""
    gaps = sum(part is Ellipsis for part in parts)
    given = sum(part is not None for part in parts) - gaps
    if gaps > 1:
        raise IndexError("an index can have only one `...`")
    if given > rank:
        raise IndexError(f"the index has {given} axes, and the buffer has {rank}")
    return rank - given


def bounds(part: slice, extent: int) -> tuple[int, int, int]:
    try:
        found = part.indices(extent)
        if found[2] > 0:
            return found
    except (TypeError, ValueError):
        for number in (part.start, part.stop, part.step):
            _integer(0 if number is None else number)
    raise IllegalArgumentException(
        f"a buffer's slice needs a positive step, not {part.step}; reverse the array on the host"
    )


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
