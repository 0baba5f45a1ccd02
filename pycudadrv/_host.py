"""Host data of any layout as the plain bytes that a device takes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _checks
from .errors import IllegalArgumentException

Array = NDArray[Any]
DType = np.dtype[Any]


def as_array(data: Any) -> Array:
    """View an array or any buffer-protocol object, without copying it."""
    if isinstance(data, np.ma.MaskedArray):
        raise IllegalArgumentException("a device cannot hold an array's mask; use array.filled()")
    if not isinstance(data, np.ndarray | np.generic):
        try:
            data = memoryview(data)
        except TypeError:
            raise IllegalArgumentException(
                f"host data must be an array or bytes-like, not {type(data).__name__}; convert it "
                "with np.array(data, dtype)"
            ) from None
    array = np.asarray(data)
    element_type(array.dtype)
    return array


def from_values(data: Any) -> Array:
    """As `as_array`, but also for lists, numbers and whatever else NumPy can convert."""
    if not isinstance(data, np.ndarray | bytes):
        try:
            data = np.asarray(data)
        except (TypeError, ValueError) as error:
            raise IllegalArgumentException(f"the data makes no array: {error}") from error
    return as_array(data)


def is_raw(data: Any, array: Array) -> bool:
    """Return whether `data` is bare bytes, which suit a buffer of any dtype."""
    return array.itemsize == 1 and not isinstance(data, np.ndarray | np.generic)


def element_type(dtype: Any) -> DType:
    """Return a dtype that a device can hold, in native byte order."""
    try:
        result: DType | None = None if dtype is None else np.dtype(dtype)
    except (TypeError, ValueError):
        result = None
    if result is None:
        raise IllegalArgumentException(f"{dtype!r} is no dtype; give one such as np.float32")
    if result.hasobject or not result.itemsize or result.kind == "T":
        raise IllegalArgumentException(
            f"a device cannot hold elements of dtype {result}; convert them to numbers or structs"
        )
    return result if result.isnative and not result.names else result.newbyteorder("=")


def layout(shape: Any, dtype: Any) -> tuple[tuple[int, ...], DType, int]:
    """Return a checked shape and dtype, and the bytes that they take."""
    element = element_type(dtype)
    extents = shape if isinstance(shape, tuple | list) else (shape,)
    checked = (*(_checks.size(n, "a dimension") for n in extents), *element.shape)
    length = _checks.size(math.prod(checked) * element.base.itemsize, "the size in bytes")
    return checked, element_type(element.base), length


def elements(array: Array, start: int, end: int) -> Array:
    """Return a range of the elements in C order, contiguous and native: a view if possible."""
    whole = array.flags.c_contiguous or (start, end) == (0, array.size)
    part = array.reshape(-1)[start:end] if whole else array.flat[start:end]
    return np.ascontiguousarray(part, element_type(array.dtype))


def memory(array: Array) -> memoryview:
    """Return the bytes of a contiguous array."""
    return array.reshape(-1).view(np.uint8).data
