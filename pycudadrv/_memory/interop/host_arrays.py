"""Other libraries' CPU arrays: as the simulator's memory, and as host data."""

from __future__ import annotations

import math
from types import SimpleNamespace
from typing import Any

import numpy as np

from ..._launch import narrow
from ..._runtime.context import Context
from . import libraries
from .arrays import Array, Lending, read


def mapped(array: Array, context: Context) -> Array:
    """Return a CPU array as the simulator's memory."""
    memory = context.backend.host_memory
    assert memory
    array.library, low, high = libraries.ON_HOST, array.address, array.address + array.length
    if array.strides:
        size = array.length // math.prod(array.shape)
        reaches = [
            (n - 1) * step * size for n, step in zip(array.shape, array.strides, strict=True)
        ]
        low += sum(each for each in reaches if each < 0)
        high = array.address + size + sum(each for each in reaches if each > 0)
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
        "strides": array.strides and tuple(step * dtype.itemsize for step in array.strides),
        "data": (array.address, True),
    }
    return np.asarray(SimpleNamespace(__array_interface__=facts, kept=array)).view(dtype)
