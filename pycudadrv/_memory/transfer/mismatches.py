"""Refuses the copies and fills whose types or shapes disagree with a typed buffer's."""

from __future__ import annotations

import math

import numpy as np

from ..._native import Region
from ...errors import IllegalArgumentException
from ..host import CHAR, DType
from ..layout import Extents, squeezed


def require_dtype(region: Region, dtype: DType | None) -> None:
    # Not `!=` alone: NumPy reads None as float64.
    if dtype is not None and region.dtype is not None and dtype != region.dtype:
        raise IllegalArgumentException(
            f"the buffer holds {region.dtype} and the other side {dtype}; convert the array "
            "with astype(), or reinterpret the buffer with view(dtype)"
        )


def require_whole_elements(target: Region, source: Region, start: int, end: int) -> None:
    """Check the range of the source's bytes in a copy between buffers of one dtype."""
    if target.dtype is None or source.dtype is None:
        return
    if start % (size := source.dtype.itemsize) or end % size:
        raise IllegalArgumentException(
            f"the range {start} to {end} counts bytes, and cuts an element of {source.dtype}; "
            f"multiply indices by {size}, or index the source"
        )


def require_whole(view: Region, shape: Extents | None, length: int) -> None:
    """Check the other side of a strided view's copy. `shape` is None for bytes or a range."""
    ours, theirs = squeezed(view.shape or ()), squeezed(shape or ())
    if length != view.length or (len(theirs) > 1 and theirs != ours):
        other = f"{length} bytes" if shape is None else f"the shape {shape}"
        raise IllegalArgumentException(
            f"a strided view copies as a whole, and it has the shape {view.shape} and "
            f"{view.length} bytes while the other side has {other}; index the larger to match"
        )


def require_rows(buffer: Extents | None, other: Extents | None) -> None:
    """Check that a copy in C order keeps the rows of both sides. None is for bytes or a range."""
    if buffer is None or other is None or _rows_line_up(buffer, other):
        return
    if len(buffer) == len(other) and all(map(int.__le__, other, buffer)):
        key = ", ".join(f":{extent}" for extent in other)
        advice = f"copy the block buffer[{key}], or view()[{key}] of a module's variable"
    else:
        advice = "give both sides one shape"
    raise IllegalArgumentException(
        f"the buffer has the shape {buffer} and the other side {other}, so their rows do not line "
        f"up; {advice}. To copy in C order, flatten the buffer with view(dtype)"
    )


def _rows_line_up(buffer: Extents, other: Extents) -> bool:
    if buffer == other or len(other) < 2 or 0 in other or len(squeezed(buffer)) < 2:
        return True
    if math.prod(buffer) == math.prod(other):
        # One side may join axes of the other, as (6, 4) does those of (2, 3, 4).
        ours, theirs = _row_lengths(buffer), _row_lengths(other)
        return ours <= theirs or theirs <= ours
    # A shorter side is some of the buffer's rows. Axes of 1 in front of it say nothing.
    row = other[next((axis for axis, n in enumerate(other) if n > 1), len(other)) + 1 :]
    return row == buffer[len(buffer) - len(row) :]


def _row_lengths(shape: Extents) -> set[int]:
    """Return the elements in a row, in a plane and so on: 4 and 12 for (2, 3, 4)."""
    shape = squeezed(shape)
    return {math.prod(shape[axis:]) for axis in range(1, len(shape))}


def require_fill(region: Region, kind: str, pattern: bytes, count: int) -> None:
    """Check that the buffer holds numbers of the pattern's size, and of a `kind`: "i" or "f"."""
    dtype, width = region.dtype, len(pattern)
    if dtype is None or width == 1 or _is_made_of(dtype, kind, width):
        return
    # Zero has the same bytes in every type, but the count must mean the same too.
    if any(pattern) or not (dtype.itemsize == width or count * width == region.length):
        name = f"{'float' if kind == 'f' else 'int'}{8 * width}"
        raise IllegalArgumentException(
            f"the buffer holds {dtype}, and this fill writes {name}; use fill(value), or "
            f"view(np.{name}) first if you mean the bits"
        )


def _is_made_of(dtype: DType, kind: str, width: int) -> bool:
    if dtype.shape:
        return _is_made_of(dtype.base, kind, width)
    if dtype.names is not None:
        return all(_is_made_of(dtype[name], kind, width) for name in dtype.names)
    if dtype == CHAR or dtype.type is np.void:  # Bare bytes.
        return True
    if dtype.kind == "c":
        return kind == "f" and dtype.itemsize == 2 * width
    return dtype.kind in ("f" if kind == "f" else "iu") and dtype.itemsize == width
