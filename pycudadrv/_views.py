"""Which bytes a view of a buffer covers, and as what."""

from __future__ import annotations

from typing import Any

from . import _checks, _host
from .errors import IllegalArgumentException

#: The first byte, the end, the dtype and the shape.
Window = tuple[int, int, _host.DType | None, tuple[int, ...] | None]


def of_bytes(length: int, dtype: _host.DType | None, start: Any, end: Any) -> Window:
    start, end = _checks.bounds(start, end, length, "bytes of the buffer")
    if dtype is None or start % dtype.itemsize or end % dtype.itemsize:
        return start, end, None, None
    return start, end, dtype, ((end - start) // dtype.itemsize,)


def as_type(length: int, dtype: Any, shape: Any) -> Window:
    if shape is None:
        shape = length // _host.element_type(dtype).itemsize
    shape, element, needed = _host.layout(shape, dtype)
    if needed != length:
        raise IllegalArgumentException(
            f"{element} of shape {shape} takes {needed} bytes, and the buffer has {length}; "
            "slice it first"
        )
    return 0, length, element, shape


def of_rows(
    length: int, dtype: _host.DType | None, shape: tuple[int, ...] | None, rows: Any
) -> Window:
    shape = (length,) if shape is None else shape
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
    return start * stride, end * stride, dtype, cut
