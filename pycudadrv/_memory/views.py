"""Which bytes a view of a buffer covers, and as what."""

from __future__ import annotations

from typing import Any

from .. import _checks
from .._launch.elements import of as element_of
from .._native import Region
from ..errors import IllegalArgumentException
from . import host
from .allocation import open_memory, region_of


def typed(region: Region, dtype: host.DType | None, shape: tuple[int, ...] | None) -> Region:
    region.dtype, region.shape, region.element = dtype, shape, element_of(dtype)
    return region


def _view(
    of: Region, start: int, end: int, dtype: host.DType | None, shape: tuple[int, ...] | None
) -> Region:
    owner = of if of.owner is None else of.owner
    return typed(region_of(open_memory(of), of.address + start, end - start, owner), dtype, shape)


def whole(region: Region) -> Region:
    return _view(region, 0, region.length, region.dtype, region.shape)


def of_bytes(region: Region, start: Any, end: Any) -> Region:
    length, dtype = region.length, region.dtype
    start, end = _checks.bounds(start, end, length, "bytes of the buffer")
    if dtype is None or start % dtype.itemsize or end % dtype.itemsize:
        return _view(region, start, end, None, None)
    return _view(region, start, end, dtype, ((end - start) // dtype.itemsize,))


def as_type(region: Region, dtype: Any, shape: Any) -> Region:
    length = region.length
    if shape is None:
        shape = length // host.element_type(dtype).itemsize
    shape, element, needed = host.layout(shape, dtype)
    if needed != length:
        raise IllegalArgumentException(
            f"{element} of shape {shape} takes {needed} bytes, and the buffer has {length}; "
            "slice it first"
        )
    return _view(region, 0, length, element, shape)


def of_rows(region: Region, rows: Any) -> Region:
    length, dtype = region.length, region.dtype
    shape = (length,) if region.shape is None else region.shape
    if not isinstance(rows, slice) or rows.step not in (None, 1) or not shape:
        raise IllegalArgumentException(
            "a buffer takes only buffer[i:j] on its first axis; read values with to_array()"
        )
    start, end = (
        n + shape[0] if n is not None and -shape[0] <= _checks.integer(n, "an index") < 0 else n
        for n in (rows.start, rows.stop)
    )
    start, end = _checks.bounds(start, end, shape[0], "elements of the first axis")
    stride = length // max(shape[0], 1)
    cut = None if dtype is None else (end - start, *shape[1:])
    return _view(region, start * stride, end * stride, dtype, cut)
