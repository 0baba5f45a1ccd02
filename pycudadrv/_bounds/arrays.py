"""The arrays that one kernel can reach, and how a function gets at their bounds."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

from .._image import ptx
from .._image.names import demangle
from .._image.origins import Details
from .._image.provenance import HEAP, WINDOWS, Origin
from . import layout
from .code import Body, Flat

_WORD = 8


class Bounds(NamedTuple):
    """The fields of a `layout.SLOT`, as operands. The address is a generic one."""

    address: str
    length: str
    tag: str
    directory: str = "0"
    #: If they never change: a variable's name, and its space.
    symbol: str = ""
    space: str = ""
    is_steady: bool = False


class Array(NamedTuple):
    """A pointer among the arguments, or a variable."""

    space: str  # Or "argument" or "heap".
    name: str = ""
    #: The function that declares it, unless the module does.
    function: str = ""
    size: int = 0  # Of dynamic shared memory, 0.
    position: int = 0
    word: int = 0


def _registers(start: int, end: int) -> dict[str, int]:
    """Name a register for each word of a part of the hidden parameter, with its offset."""
    return {f"%_given{offset}": offset for offset in range(start, end, _WORD)}


def slot_registers(slot: int) -> dict[str, int]:
    return _registers(layout.hidden_size(slot), layout.hidden_size(slot + 1))


HEADER_REGISTERS = _registers(0, layout.HEADER.size)


def depot_cuts(flat: Flat) -> list[int]:
    """Return where the local arrays start, which compilers gather in one variable, the depot."""
    return sorted(
        {cut for each in flat.statements if (cut := depot_cut(each.name, each.sources)) is not None}
    )


def depot_cut(name: str, sources: tuple[str, ...] | None) -> int | None:
    """They take each array's address, and nothing else, by adding to the stack pointer."""
    if name == "add.u64" and sources and sources[0] in ("%SP", "%SPL") and sources[1].isdigit():
        return int(sources[1])
    return None


class Arrays:
    def __init__(
        self, module: ptx.Module, kernel: ptx.Function, details: Details, room: int
    ) -> None:
        """`room` is how many slots the hidden parameter can have."""
        self._module, self._kernel, self._details, self._room = module, kernel, details, room
        self.slots: dict[tuple[int, int], int] = {}
        self.variables: dict[str, int] = {}
        #: The slots that each function uses.
        self.used: dict[str, set[int]] = {}

    def of(self, origin: Origin) -> list[Array] | None:
        """Return what the origin may be, or None if it is unknown."""
        if origin.loaded:
            return None
        if origin.kind == "argument":
            size = self._kernel.parameters[origin.number].size
            words = range(0, size - 7, _WORD) if origin.word is None else [origin.word]
            return [Array("argument", position=origin.number, word=word) for word in words]
        function, variable = self._details.declared.get(origin, ("", None))
        if origin.kind == "shared" and not origin.number:
            return [Array("shared", self._dynamic_shared)] if self._dynamic_shared else None
        if origin in (HEAP, Origin("local", "alloca")):  # Only a shadow has their bounds.
            return [Array(origin.kind)]
        variable = variable or self._module.variables.get(origin.name)
        if not (variable and origin.kind in (*WINDOWS, "global") and ptx.type_bits(variable.type)):
            return None
        if not variable.size or (variable.space == "param" and function != self._kernel.name):
            return None
        return [Array(variable.space, variable.name, function, variable.size)]

    def all_of(self, origins: Iterable[Origin]) -> tuple[list[Array], bool]:
        """Return the arrays that are known, in a fixed order, and whether there are no others."""
        found = [*map(self.of, origins)]
        return sorted({a for each in found for a in each or ()}), bool(found) and all(found)

    @cached_property
    def _dynamic_shared(self) -> str:
        shared = self._module.variables_in("shared").values()
        return next((each.name for each in shared if each.is_dynamic_shared), "")

    def registers(self, functions: Iterable[str]) -> dict[str, int]:
        """Return those of the hidden parameter that the functions use, with their offsets."""
        slots = sorted({slot for name in functions for slot in self.used.get(name, ())})
        return HEADER_REGISTERS | {
            r: at for slot in slots for r, at in slot_registers(slot).items()
        }

    def can_name(self, body: Body, array: Array) -> bool:
        if array.space == "argument":
            return (array.position, array.word) in self.slots or len(self.slots) < self._room
        return bool(array.name) and array.function in ("", body.name)

    def bounds(self, body: Body, array: Array) -> Bounds:
        """For an array that the function can name."""
        if array.space == "argument":
            slot = self.slots.setdefault((array.position, array.word), len(self.slots))
            address, length, tag, directory = slot_registers(slot)
            self.used.setdefault(body.name, set()).add(slot)
            return Bounds(address, length, tag, directory, is_steady=True)
        address = body.once(f"cvta.{array.space}.u64", body.once("mov.u64", array.name))
        length = str(array.size or "") or body.once(
            "cvt.u64.u32", body.once("mov.u32", "%dynamic_smem_size")
        )
        return Bounds(address, length, self.tag(array), "0", array.name, array.space, True)

    def tag(self, array: Array) -> str:
        number = self.variables.setdefault(_label(array), len(self.variables))
        return str(min(layout.FIRST_VARIABLE + number, layout.NULL_POINTER - 1))


def _label(array: Array) -> str:
    name = str(demangle(array.name)).rpartition("::" if array.function else ")::")[2]
    if array.space == "shared":
        return f"the shared array {name}" if array.size else "the dynamic shared memory"
    if array.space == "heap":
        return "the block from malloc()"
    if array.space == "local":
        is_named = name and not name.startswith("__local_depot")
        return f"the local array {name}" if is_named else "a local array"
    return "a struct among the arguments" if array.space == "param" else f"the variable {name}"
