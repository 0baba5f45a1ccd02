"""Other libraries' CPU arrays: as the simulator's memory, and as host data."""

from __future__ import annotations

import math
from types import SimpleNamespace
from typing import Any

import numpy as np

from ..._launch import narrow
from ..._runtime.context import Context
from ..layout import reach
from . import libraries
from .arrays import Array, Lending, read


def _span(array: Array) -> tuple[int, int]:
    low, high = 0, array.length
    if strides := array.byte_strides():
        low, high = reach(array.shape, strides, array.length // math.prod(array.shape))
    return array.address + low, array.address + high


def pinned(array: Array, context: Context) -> Array | None:
    """Return a CPU array as a GPU reaches it, or None if it is not pinned."""
    low, high = _span(array)
    if not (start := array.length and context.backend.map_host(low, high - low)):
        return None
    array.address, array.is_pinned = array.address + start - low, True
    return array


def mapped(array: Array, context: Context) -> Array:
    """Return a CPU array as the simulator's memory."""
    memory = context.backend.host_memory
    assert memory
    array.library, (low, high) = libraries.ON_HOST, _span(array)
    if array.length:
        shift, window = memory.map(low, high, writable=not array.read_only)
        array.address, array.kept = array.address + shift, (array.kept, window)
    else:
        array.address = 0
    return array


def for_numpy(given: Any) -> Any:
    """Return a CPU array of a known library as NumPy's, and any other CPU array as it is.

    PyTorch's own conversion refuses bfloat16, and a tensor that requires a gradient.
    """
    if not (library := libraries.of_type(type(given))):
        return given
    with Lending(given):
        array = read(given, library.lend(given))
        dtype = narrow.dtype_of(array.element)
    if not array.length:
        return np.empty(array.shape, dtype)
    facts = {
        "version": 3,
        "shape": array.shape,
        "typestr": f"|V{dtype.itemsize}",
        "strides": array.byte_strides(),
        "data": (array.address, True),
    }
    return np.asarray(SimpleNamespace(__array_interface__=facts, kept=array)).view(dtype)
