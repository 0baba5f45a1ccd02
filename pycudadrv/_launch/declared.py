"""The types in a source's declarations, as the checks need them."""

from __future__ import annotations

import functools
from dataclasses import replace

from .._image.declarations import VOID, Declarations, Type
from . import types
from .types import CType, Kind, Member


class Types:
    """Converts each type once, and a struct's members when they are first needed."""

    def __init__(self, declarations: Declarations) -> None:
        self._table = declarations.types
        self._converted: dict[int, CType] = {VOID: types.VOID}

    def __getitem__(self, index: int) -> CType:
        if index not in self._converted:
            self._converted[index] = self._convert(self._table[index])
        return self._converted[index]

    def _convert(self, own: Type) -> CType:
        if own.kind in ("const", "typedef"):
            return self[own.of]
        if own.kind == "pointer":
            return self._pointer(own.of)
        if own.kind == "array":
            return functools.reduce(types.array, reversed(own.extents), self[own.of])
        if own.kind == "enum":  # The debug information does not tell its sign.
            return types.integer(own.size, None)
        known = _built_in(own)
        if known.size or not own.size or own.kind == "number":
            return known
        sized = replace(known, size=own.size, align=own.align or self._alignment(own))
        # Python has no value for a table of virtual functions, and a tensor map is the driver's.
        if own.name == "CUtensorMap_st" or any(each[0] == "__vptr" for each in own.members):
            return sized
        members = functools.partial(self._members, own)
        return replace(sized, list_members=members, is_union=own.kind == "union")

    def _pointer(self, index: int) -> CType:
        is_const = False
        while index != VOID and (own := self._table[index]).kind in ("const", "typedef", "array"):
            index, is_const = own.of, is_const or own.kind == "const"
        if index != VOID and self._table[index].kind == "function":
            return types.POINTER
        return types.pointer_to(self[index], is_const)

    def _members(self, struct: Type) -> list[Member]:
        found = []
        for name, index, first_bit, width in struct.members:
            ctype = self[index]
            if width and ctype.name != "bool":
                is_signed = None if len(ctype.elements) > 1 else ctype.low < 0
                ctype = types.integer(ctype.size, is_signed, width)
            found.append(Member(name, first_bit // 8, ctype, first_bit % 8, width))
        return found

    def _alignment(self, struct: Type) -> int:
        """For a struct that was not measured: its members', unless it shows that it is packed."""
        align = 1
        for _, index, first_bit, width in struct.members:
            # Following a pointer might lead back to this struct.
            own = 8 if self._is_pointer(index) else self[index].align
            if not width and (first_bit // 8 % own or struct.size % own):
                return 1
            align = max(align, 1 if width else own)
        return min(align, types.WIDEST_ALIGNMENT)

    def _is_pointer(self, index: int) -> bool:
        while self._table[index].kind in ("const", "typedef", "array"):
            index = self._table[index].of
        return self._table[index].kind == "pointer"


def _built_in(own: Type) -> CType:
    """Return the library's type of that name, or else an aggregate that has only the name."""
    plain = types.from_cpp(own.name or "struct", compiled=True)
    # Only a measured struct's name has its namespaces. PyTorch's numbers keep their bits in `x`.
    may_be_pytorchs = not own.align and [each[0] for each in own.members] == ["x"]
    known = types.from_cpp(f"c10::{own.name}", compiled=True) if may_be_pytorchs else plain
    for each in (plain, known):
        if each.size and own.size in (0, each.size):
            return each
    return CType(Kind.AGGREGATE, plain.name, own.size * (own.kind == "number"))
