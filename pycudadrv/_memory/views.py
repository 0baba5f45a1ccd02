"""Which bytes a view of a buffer covers, and as what."""

from __future__ import annotations

import math
from typing import Any

from .. import _checks
from .._launch.elements import of as element_of
from .._native import Region
from ..errors import IllegalArgumentException
from . import host, indexing, layout
from .allocation import open_memory, region_of


def typed(region: Region, dtype: host.DType | None, shape: tuple[int, ...] | None) -> Region:
    region.dtype, region.shape, region.element = dtype, shape, element_of(dtype)
    return region


def _view(
    of: Region, start: int, end: int, dtype: host.DType | None, shape: tuple[int, ...] | None
) -> Region:
    owner = of if of.owner is None else of.owner
    return typed(region_of(open_memory(of), of.address + start, end - start, owner), dtype, shape)


def require_contiguous(region: Region, what: str, advice: str = "") -> None:
    if region.strides is not None:
        raise IllegalArgumentException(
            f"{what} needs contiguous memory, and the view has the shape {region.shape} and the "
            f"strides {region.strides}; copy it with CudaBuffer.from_array(device, view){advice}"
        )


def whole(region: Region) -> Region:
    view = _view(region, 0, region.length, region.dtype, region.shape)
    view.strides = region.strides
    return view


def covering(region: Region) -> Region:
    """Return a flat view from a region's lowest element to its highest, gaps included."""
    low, high = (end - region.address for end in layout.span(region))
    return _view(region, low, high, region.dtype, ((high - low) // region.dtype.itemsize,))


def of_bytes(region: Region, start: Any, end: Any) -> Region:
    require_contiguous(region, "a range of bytes", ", or index it")
    length, dtype = region.length, region.dtype
    start, end = _checks.bounds(start, end, length, "bytes of the buffer")
    if dtype is None or start % dtype.itemsize or end % dtype.itemsize:
        return _view(region, start, end, None, None)
    return _view(region, start, end, dtype, ((end - start) // dtype.itemsize,))


def as_type(region: Region, dtype: Any, shape: Any) -> Region:
    length = region.length
    if shape is None:
        shape = region.shape if region.strides else length // host.element_type(dtype).itemsize
    shape, element, needed = host.layout(shape, dtype)
    if (shape, needed) != (region.shape, length):
        require_contiguous(region, "another shape or size of element")
    if needed != length:
        raise IllegalArgumentException(
            f"{element} of shape {shape} takes {needed} bytes, and the buffer has {length}; "
            "slice it first"
        )
    return typed(whole(region), element, shape)


def indexed(region: Region, key: Any) -> Region:
    dtype, shape = region.dtype, (region.length,) if region.shape is None else region.shape
    if isinstance(key, slice) and shape and (key.step is None or _is_one(key.step)):
        start, end = _rows(key, shape[0])
        if region.strides is None:
            stride = region.length // max(shape[0], 1)
            cut = None if dtype is None else (end - start, *shape[1:])
            return _view(region, start * stride, end * stride, dtype, cut)
    if dtype is None:
        raise IllegalArgumentException(
            "an untyped buffer takes only buffer[i:j], in bytes; give it a dtype with view()"
        )
    offset, shape, strides = indexing.select(shape, layout.strides_of(region), key)
    length = math.prod(shape) * dtype.itemsize
    offset = offset if length else 0  # An empty buffer may have no address to count from.
    view = _view(region, offset, offset + length, dtype, shape)
    view.strides = layout.unless_contiguous(shape, strides, dtype.itemsize)
    return view


def _is_one(step: object) -> bool:
    return _checks.integer(step, "a step") == 1


def _rows(rows: slice, count: int) -> tuple[int, int]:
    """Check `buffer[i:j]`, the one form that refuses a range which NumPy would clip."""
    start, end = (
        n + count if n is not None and -count <= _checks.integer(n, "an index") < 0 else n
        for n in (rows.start, rows.stop)
    )
    return _checks.bounds(start, end, count, "elements of the first axis")
