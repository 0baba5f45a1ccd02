"""The declared type of a module's variable, as the checks of copies and fills see it.

The variable's own region is untyped. Those checks are given a typed view of it instead, and so
treat it as they do any typed buffer.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from .._launch import layouts
from .._native import Region
from ..errors import IllegalArgumentException
from . import views
from .allocation import open_memory
from .host import CHAR, DType

#: Returns a dtype of the region's size, or None if that is not known. The first call is slow.
Declared = Callable[[], DType | None]


def _split(declared: DType) -> tuple[DType, tuple[int, ...]]:
    """Return an array's element and shape, also if it is an array of arrays."""
    if declared.subdtype is None:
        return declared, ()
    element, inner = _split(declared.base)
    return element, declared.shape + inner


def declared_of_part(declared: Declared, start: int, length: int) -> DType | None:
    """Return the type of a range of a variable's bytes: flat, or None if it cuts an element."""
    if (whole := declared()) is None:
        return None
    element, _ = _split(whole)
    if start % element.itemsize or length % element.itemsize:
        return None
    return np.dtype((element, (length // element.itemsize,)))


def as_declared(region: Region, declared: Declared) -> Region:
    """Return a view with the declared type and shape, or the region itself if those are unknown."""
    open_memory(region)
    whole = declared()
    return region if whole is None else views.as_type(region, *_split(whole))


def facing(region: Region, declared: Declared, given: DType | None) -> Region:
    """Return the region to check in a copy whose other side holds `given`, or None for bytes."""
    if given is None or given == CHAR:
        return region
    typed = as_declared(region, declared)
    if typed.dtype is None or typed.dtype == CHAR:
        return region
    if typed.dtype.names is None:
        return typed
    if problem := layouts.disagreement(typed.dtype, given):
        raise IllegalArgumentException(
            f"the variable holds {typed.dtype} and the other side {given}: {problem}; build the "
            "array with the variable's view().dtype, or reinterpret the variable with view(dtype)"
        )
    # Several dtypes may describe one struct. One that takes it member by member has other rows.
    same_size = given.itemsize == typed.dtype.itemsize
    return views.as_type(region, given, typed.shape) if same_size else region
