"""`Parameters`: a reusable list of launch arguments."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from . import _checks, device
from ._launch import pack
from ._memory import mapped
from ._memory.interop import arrays
from ._native import Slots
from .errors import IllegalArgumentException

_UNSET = object()
_DEEPEST = 32
_MOST = 32764  # CUDA's limit on the bytes of all parameters.


def _snapshot(value: Any, depth: int = 0) -> object:
    if depth > _DEEPEST:
        raise IllegalArgumentException(f"a struct is nested more than {_DEEPEST} deep; flatten it")
    if isinstance(value, Mapping):
        return {name: _snapshot(item, depth + 1) for name, item in value.items()}
    if isinstance(value, tuple) or (depth and isinstance(value, list | ctypes.Array)):
        items = tuple([_snapshot(item, depth + 1) for item in value])
        return value._make(items) if hasattr(value, "_make") else items
    if isinstance(value, mapped.HOST_ARRAYS):
        contexts = list(device._contexts.values())
        if any(mapped.is_reached(value, context) for context in contexts):
            return value
        if depth:  # For a member that is an array.
            return np.array(value)
    return value if arrays.is_array(value) else pack.snapshot(value)


class Parameters(Slots):
    """A reusable list of launch arguments, to pass as the only argument after the grid.

    It is checked against the kernel at each launch, where an unset slot raises
    `IllegalArgumentException`. Scalars and structs are copied in when set; buffers and arrays are
    held. It is also spelled `CudaKernel.Parameters`.

    Args:
        *values: The arguments, as for `CudaKernel.launch`. But a lone int makes that many unset
            slots, at most 32764, and a lone `Parameters` is copied.

    Raises:
        IllegalArgumentException: A value is a host array that is not pinned. `of`, `add` and `set`
            refuse that too.

    Example:
        parameters = Parameters(1000, 2.0, x, y)
        saxpy.launch(CudaGrid(4, 256), parameters)
        saxpy.launch(CudaGrid(4, 256), parameters.set(1, 0.5))
    """

    def __init__(self, *values: object) -> None:
        only = values[0] if len(values) == 1 else None
        if isinstance(only, Parameters):
            self._values = only._values.copy()
        elif type(only) is int:
            self._values = [_UNSET] * _checks.integer(only, "the number of slots", 0, _MOST)
        else:
            self._values = [_snapshot(value) for value in values]

    @classmethod
    def of(cls, *values: object) -> Self:
        """Return `Parameters` that hold exactly these `values`, even a lone int."""
        parameters = cls()
        parameters._values = [_snapshot(value) for value in values]
        return parameters

    def add(self, value: object) -> Self:
        """Put `value` in the lowest unset slot, and return this object.

        Raises:
            IndexError: All slots are set. The list never grows.
        """
        for index, held in enumerate(self._values):
            if held is _UNSET:
                return self.set(index, value)
        raise IndexError(f"all {len(self._values)} slots are set; use set() to change one")

    def set(self, index: int, value: object) -> Self:
        """Put `value` in the slot at `index`, counted from 0, and return this object.

        Raises:
            IndexError: There is no such slot.
        """
        if not 0 <= _checks.integer(index, "index") < len(self._values):
            raise IndexError(f"there is no slot {index} among {len(self._values)}, counted from 0")
        self._values[index] = _snapshot(value)
        return self

    def clone(self) -> Parameters:
        """Return a copy whose slots can be set independently. It holds the same buffers."""
        return Parameters(self)

    __copy__ = clone

    def _complete(self, kernel: str) -> tuple[object, ...]:
        values = tuple(self._values)
        if unset := [index for index, value in enumerate(values) if value is _UNSET]:
            raise IllegalArgumentException(
                f"{kernel}: argument {unset[0] + 1} is unset; call set({unset[0]}, value) on the "
                "Parameters. Parameters(n) makes n empty slots, and Parameters.of(n) holds n"
            )
        return values

    def __repr__(self) -> str:
        shown = ("<unset>" if value is _UNSET else repr(value) for value in self._values)
        return f"Parameters.of({', '.join(shown)})"
