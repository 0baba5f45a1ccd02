"""Spells a traced launch as Python source, whose parameters are what changes between calls."""

from __future__ import annotations

import keyword
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from .. import CudaGrid, Dim3, GpuNotSupportedException
from .._memory.interop import torch_tracers
from .._native import MapOwner, RegionOwner
from .._runtime import adopted
from ._grid import SymbolicGrid

_SCHEMA_TYPES = {torch.SymInt: "SymInt", torch.SymFloat: "Scalar"}


@dataclass
class NumPyScalar:
    """`torch.compile` holds a NumPy scalar as a tensor on the CPU."""

    tensor: torch.Tensor


class Source:
    def __init__(self) -> None:
        #: The tensors and symbolic numbers, as `a0`, `a1` and so on, with their types in a schema.
        self.inputs: list[Any] = []
        self.types: list[str] = []
        #: The objects that every call uses, by their names.
        self.constants: dict[str, Any] = {}
        #: The arguments that are neither tensors nor plain values.
        self.objects: list[object] = []

    @property
    def tensors(self) -> list[torch.Tensor]:
        return [each for each in self.inputs if isinstance(each, torch.Tensor)]

    def call(self, args: Iterable[object], keywords: Mapping[str, object]) -> str:
        listed = [*map(self.spell, args)]
        # By name where it can be, which is quicker.
        for name, value in keywords.items():
            is_name = name.isidentifier() and not keyword.iskeyword(name)
            spelled = self.spell(value)
            listed.append(f"{name}={spelled}" if is_name else f"**{{{name!r}: {spelled}}}")
        return f"({', '.join(listed)})"

    def spell(self, value: Any) -> str:
        if isinstance(value, torch.Tensor):
            if torch_tracers.is_transformed(value):
                raise GpuNotSupportedException(torch_tracers.TRANSFORMED)
            return self._input(value, "Tensor")
        if type(value) in _SCHEMA_TYPES:
            return self._input(value, _SCHEMA_TYPES[type(value)])
        if isinstance(value, torch.SymBool):  # Inductor cannot pass one.
            return repr(bool(value))
        if value is None or type(value) in (bool, int, str, bytes):
            return repr(value)
        if type(value) is float:
            return repr(value) if math.isfinite(value) else f"float('{value}')"
        if isinstance(value, CudaGrid | SymbolicGrid):
            covers, args, keywords = value._recipe
            return ("covering" if covers else "grid") + self.call(args, keywords)
        if isinstance(value, Mapping):
            pairs = (f"{self.spell(key)}: {self.spell(item)}" for key, item in value.items())
            return f"{{{', '.join(pairs)}}}"
        if isinstance(value, Dim3):
            return self.constant(Dim3) + self.call((value.x, value.y, value.z), {})
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            return self.constant(type(value)) + self.call(value, {})
        if isinstance(value, tuple | list):
            items = "".join(f"{self.spell(item)}, " for item in value)
            return f"({items})" if isinstance(value, tuple) else f"[{items}]"
        if isinstance(value, complex):
            return "complex" + self.call((value.real, value.imag), {})
        self.objects.append(value)
        if isinstance(value, NumPyScalar):
            return f"{self.spell(value.tensor)}.numpy()[()]"
        _require_traceable(value)
        return self.constant(value)

    def constant(self, value: object) -> str:
        self.constants[name := f"c{len(self.constants)}"] = value
        return name

    def _input(self, value: object, schema_type: str) -> str:
        # One that is given twice must stay one, or PyTorch would write to two copies of it.
        if not any(each is value for each in self.inputs):
            self.inputs.append(value)
            self.types.append(schema_type)
        return next(f"a{at}" for at, each in enumerate(self.inputs) if each is value)


def _require_traceable(value: Any) -> None:
    if adopted.is_stream(value):
        raise GpuNotSupportedException(
            "a launch on a named stream cannot be traced; leave the stream out, and it runs on "
            "PyTorch's current one"
        )
    if _shares_memory(value):
        raise GpuNotSupportedException(
            f"a {type(value).__name__} that shares memory with another library cannot be traced, "
            "because PyTorch would not order it with that library's array; pass the array itself, "
            "or launch inside a torch.library.custom_op"
        )


def _shares_memory(value: object) -> bool:
    if isinstance(value, MapOwner):
        return isinstance(value._array, torch.Tensor) or _shares_memory(value._array)
    if not isinstance(value, RegionOwner):
        return False
    memory = value._region.memory
    return any(each.shared for each in (memory, *(memory.table.uses if memory.table else ())))
