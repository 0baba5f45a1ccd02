"""Copies and fills that disagree with a typed buffer. Only a strided view refuses them."""

from __future__ import annotations

import math

from ..._launch import narrow
from ..._launch.refusals import warn
from ..._native import Region
from ...errors import IllegalArgumentException
from ..layout import Extents, squeezed


def require_whole(view: Region, shape: Extents | None, length: int) -> None:
    """Check the other side of a strided view's copy. `shape` is None for bytes or a range."""
    ours, theirs = squeezed(view.shape or ()), squeezed(shape or ())
    if length != view.length or (len(theirs) > 1 and theirs != ours):
        other = f"{length} bytes" if shape is None else f"the shape {shape}"
        raise IllegalArgumentException(
            f"a strided view copies as a whole, and it has the shape {view.shape} and "
            f"{view.length} bytes while the other side has {other}; index the larger to match"
        )


def warn_of_rows(buffer: Extents | None, other: Extents | None) -> None:
    """Warn if a copy in C order cuts the other side's rows where the buffer's do not end."""
    if buffer is None or other is None or len(other) < 2 or 0 in other:
        return
    ours, theirs = squeezed(buffer), squeezed(other)
    rows = other[next((axis for axis, n in enumerate(other) if n > 1), len(other)) + 1 :]
    is_reshaped = len(buffer) != len(other) and math.prod(buffer) == math.prod(other)
    if len(ours) < 2 or ours == theirs or is_reshaped or rows == buffer[len(buffer) - len(rows) :]:
        return
    warn(
        f"the buffer has the shape {buffer} and the other side {other}, so the copy runs through "
        "both in C order and their rows do not line up; index the buffer to that shape, as in "
        "buffer[:2, :2], or flatten the other side"
    )


def warn_of_fill(region: Region, kind: str, pattern: bytes, count: int) -> None:
    """Warn if values of a NumPy `kind` and the pattern's size are not the buffer's numbers."""
    dtype, width = region.dtype, len(pattern)
    if dtype is None or 1 in (dtype.itemsize, width) or not count:  # Bytes stand for anything.
        return
    ours = "f" if narrow.is_narrow(dtype) else dtype.kind
    size = dtype.itemsize // 2 if ours == "c" else dtype.itemsize
    same_kind = ours in ("fc" if kind == "f" else "iu")
    # Zero has the same bytes in every type, and so has -1 in every integer.
    same_value = not any(pattern) or (same_kind and set(pattern) == {0xFF})
    if ours not in "iufc" or (size == width and same_kind):
        return
    if not (same_value and (size == width or count * width == region.length)):
        warn(
            f"the buffer holds {dtype}, and this writes {count} values of {width} bytes as "
            f"{'floats' if kind == 'f' else 'integers'}; use fill(value), or view() it as that "
            "type if you mean the bits"
        )
