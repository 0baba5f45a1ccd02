"""What the names in one kernel, and in the functions it calls, stand for."""

from __future__ import annotations

from collections.abc import Hashable

import numpy as np

from ..._image.ptx import Variable, type_bits
from ..._image.ptx_body import Scope
from ..engine.kernel import Kernel
from ..ir.datatypes import raw_dtype, raw_dtype_of_width
from ..ir.operations import OWN_RANK, Register
from ..ir.refusals import Invalid, Unsupported
from ..memory.layout import RESERVED, Layout
from ..memory.regions import SPACE_BASES, slot_address, slot_at

_MOST_PARAMETER_BYTES = 16 << 20  # Of all calls together.

_COMPONENTS = {"x": 0, "y": 1, "z": 2, "w": 3, "r": 0, "g": 1, "b": 2, "a": 3}


class Symbols:
    """Variables are keyed by `id`, because inner scopes may reuse a name."""

    def __init__(self, kernel: Kernel) -> None:
        self.module, self.layout = kernel.module, Layout(kernel.function.parameters)
        self._found: dict[tuple[Scope, str], Variable | None] = {}
        self._built_in = {RESERVED: Variable(RESERVED, "shared", "b8", 0, dims=(1024,))}
        self._registers: dict[tuple[int, str, int], Register] = {}
        self._words: dict[int, list[Register]] = {}
        self._parameter_bytes = 0
        #: The registers that no instruction writes.
        self.constants: dict[Hashable, Register] = {}

    def constant(self, value: int, bits: int, special: str = "") -> Register:
        if (key := (value, bits, special)) not in self.constants:
            self.constants[key] = Register(raw_dtype_of_width(bits), value, special)
        return self.constants[key]

    def find(self, scope: Scope, name: str) -> Variable | None:
        if (scope, name) not in self._found:
            self._found[scope, name] = scope.find(name) or self.module.outline.variables.get(
                name, self._built_in.get(name)
            )
        return self._found[scope, name]

    def register(self, scope: Scope, name: str) -> Register | None:
        stem, _, component = name.partition(".")
        variable = self.find(scope, stem)
        if variable is None or variable.space != "reg":
            return None
        element = _COMPONENTS.get(component, variable.vector) if variable.vector > 1 else 0
        if element >= variable.vector or (component and variable.vector == 1):
            raise Unsupported(f"the operand {name}")
        return self.scalar(variable, stem, element)

    def scalar(self, variable: Variable, name: str, element: int = 0) -> Register:
        key = id(variable), name, element
        if key not in self._registers:
            self._registers[key] = Register(raw_dtype(variable.type))
        return self._registers[key]

    def words(self, variable: Variable) -> list[Register]:
        """Return the registers that hold a call's parameter, eight bytes each."""
        if variable.space == "reg":
            return [self.scalar(variable, variable.name)]
        if id(variable) not in self._words:
            self._parameter_bytes += variable.size
            if self._parameter_bytes > _MOST_PARAMETER_BYTES:
                raise Unsupported("this many bytes of function parameters")
            count = -(-variable.size // 8)
            self._words[id(variable)] = [Register(np.dtype(np.uint64)) for _ in range(count)]
        return self._words[id(variable)]

    def address(self, variable: Variable) -> tuple[str, Register]:
        """Return a variable's space, and its address there outside any recursion."""
        if not type_bits(variable.type):
            if variable.space == "param" or variable.name not in self.module.references:
                raise Unsupported(f"the .{variable.type} {variable.name}")
            return "global", self.constant(self.module.references[variable.name].handle, 64)
        if variable.space in ("global", "const"):
            if id(variable) not in self.module.regions:
                raise Invalid(f"{variable.name} is declared .extern, and nothing defines it")
            return "global", self.constant(self.module.regions[id(variable)].base, 64)
        space, slot = self.layout.place(variable)
        return space, self.constant(slot_address(slot), 64, OWN_RANK * (space == "shared"))

    def pack_shared(self, most: int) -> None:
        self.layout.pack_shared(most)
        for register in self.constants.values():
            if register.special == OWN_RANK and register.constant:
                start = self.layout.start("shared", slot_at(register.constant))
                register.constant = start - SPACE_BASES["shared"]
