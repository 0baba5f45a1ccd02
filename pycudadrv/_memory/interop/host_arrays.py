"""Other libraries' CPU arrays: pinned, as the simulator's memory, and as host data."""

from __future__ import annotations

import math
from types import SimpleNamespace
from typing import Any

import numpy as np

from ..._native import ForeignArray
from ..._runtime.context import Context
from ..layout import reach
from . import libraries
from .arrays import SharingErrors, from_capsule


def _span(array: ForeignArray) -> tuple[int, int]:
    low, high = 0, array.length
    if array.strides:
        low, high = reach(array.shape, array.strides, array.length // math.prod(array.shape))
    return array.address + low, array.address + high


def pin(array: ForeignArray, context: Context) -> bool:
    """Give a CPU array the address at which a GPU reaches it, or return False if it has none."""
    low, high = _span(array)
    if start := array.length and context.backend.map_host(low, high - low):
        array.address, array.is_pinned = array.address + start - low, True
    return array.is_pinned


def mapped(array: ForeignArray, context: Context) -> ForeignArray:
    """Return a CPU array as the simulator's memory."""
    memory, (low, high) = context.backend.host_memory, _span(array)
    assert memory
    if array.length:
        shift, array.window = memory.map(low, high, writable=not array.read_only)
        array.address += shift
    else:
        array.address = 0
    return array


def for_numpy(given: Any) -> Any:
    """Return a CPU array as NumPy's, or as it is if NumPy can convert it.

    PyTorch's own conversion refuses bfloat16, and a tensor that requires a gradient.
    """
    library = libraries.of_type(type(given))
    if not library and (hasattr(given, "__array__") or not hasattr(given, "__dlpack__")):
        return given
    with SharingErrors(given):
        array = ForeignArray.read(given, library) if library else from_capsule(given, None)
        if array.dtype is None:
            raise BufferError(f"NumPy has no {array.name} type; view it as bytes")
    if not array.length:
        return np.empty(array.shape, array.dtype)
    facts = {
        "version": 3,
        "shape": array.shape,
        "typestr": f"|V{array.dtype.itemsize}",
        "strides": array.strides,
        "data": (array.address, True),
    }
    return np.asarray(SimpleNamespace(__array_interface__=facts, kept=array)).view(array.dtype)
