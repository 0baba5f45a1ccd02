"""Reads declarations out of the DWARF debug information in PTX that was compiled with -G."""

from __future__ import annotations

import inspect
import io
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from elftools.dwarf.dwarfinfo import DebugSectionDescriptor, DwarfConfig, DWARFInfo

from . import names
from .declarations import VOID, Declarations, Type

_KINDS = {
    "DW_TAG_base_type": "number",
    "DW_TAG_enumeration_type": "enum",
    "DW_TAG_structure_type": "struct",
    "DW_TAG_class_type": "struct",
    "DW_TAG_union_type": "union",
    "DW_TAG_array_type": "array",
    "DW_TAG_pointer_type": "pointer",
    "DW_TAG_reference_type": "pointer",
    "DW_TAG_rvalue_reference_type": "pointer",
    "DW_TAG_const_type": "const",
    "DW_TAG_typedef": "typedef",
    "DW_TAG_volatile_type": "typedef",
    "DW_TAG_restrict_type": "typedef",
}
# See `_compiler/measure.cuh`.
_MEASURED = re.compile(r"__pycudadrv::__keep<(.*?) ?>")
_LIKE = re.compile(r"_ZN11__pycudadrv6__likeILi(\d+)E")
_UNNAMED = re.compile(r"__b_.*|__C\d+")  # CUDA 12 shows a base as a member.


def read(ptx: str, kernels: Sequence[str], variables: Iterable[str]) -> Declarations:
    """Return what is said of those symbols, which come from another compilation of the source."""
    entries = {
        _text(entry, "MIPS_linkage_name") or _text(entry, "linkage_name"): entry
        for unit in _dwarf(ptx).iter_CUs()
        for entry in unit.iter_DIEs()
        if entry.tag in ("DW_TAG_subprogram", "DW_TAG_variable")
    }
    entries.pop("", None)
    table = _Table(entries)
    parameters = {
        symbol: [(_text(each, "name"), table.index(each)) for each in _parameters(entry)]
        for symbol, entry in _matched(kernels, entries).items()
    }
    for symbol, entry in entries.items():
        if (like := _LIKE.match(symbol)) and not parameters.get(kernel := kernels[int(like[1])]):
            parameters[kernel] = [("", table.index(_type_of(each))) for each in _parameters(entry)]
    types = {symbol: table.index(entry) for symbol, entry in _matched(variables, entries).items()}
    return Declarations(table.complete(), parameters, types)


def _dwarf(ptx: str) -> DWARFInfo:
    # The sections that it wants differ between releases of pyelftools.
    sections: dict[str, Any] = dict.fromkeys(inspect.signature(DWARFInfo).parameters)
    for name, text in re.findall(r"\.section\s+\.(debug_info|debug_abbrev)\s*\{([^}]*)", ptx):
        # A label stands for an address, which we do not need, or for the start of a section.
        data = b"".join(
            (int(value) if value.isdigit() else 0).to_bytes(int(bits) // 8, "little")
            for bits, values in re.findall(r"\.b(\d+)\s+(\S+)", text)
            for value in values.split(",")
        )
        sections[f"{name}_sec"] = DebugSectionDescriptor(io.BytesIO(data), name, 0, len(data), 0)
    sections["config"] = DwarfConfig(True, "x64", 8)
    return DWARFInfo(**sections)


def _matched(symbols: Iterable[str], entries: dict[str, Any]) -> dict[str, Any]:
    """The symbol of a static thing may differ between two compilations, unlike its C++ name."""
    found = {symbol: entries.get(symbol) for symbol in symbols}
    if None in found.values():
        by_name = defaultdict(list)
        for symbol in entries.keys() - found.keys():
            by_name[names.demangle(symbol)].append(entries[symbol])
        for symbol, entry in found.items():
            if entry is None and len(namesakes := by_name[names.demangle(symbol)]) == 1:
                found[symbol] = namesakes[0]
    return {symbol: entry for symbol, entry in found.items() if entry is not None}


class _Table:
    """Numbers the types that are asked for, and those that they lead to."""

    def __init__(self, entries: dict[str, Any]) -> None:
        self._indices: dict[int, int] = {}
        self._entries: list[Any] = []
        #: By a struct's place in the section: its name with its namespaces, and its alignment.
        self._measured: dict[int, tuple[str, int]] = {}
        for symbol, entry in entries.items():
            if "__pycudadrv" in symbol and (name := _MEASURED.fullmatch(names.demangle(symbol)[0])):
                _, value = _type_of(_type_of(_parameters(entry)[0])).iter_children()
                struct = _type_of(value)
                while struct.tag == "DW_TAG_typedef":
                    struct = _type_of(struct)
                self._measured[struct.offset] = name[1], _first_bit(value) // 8

    def index(self, entry: Any) -> int:
        """Return the index of an entry's type."""
        kind = _type_of(entry)
        if kind is None or (kind.tag, _text(kind, "name")) == ("DW_TAG_unspecified_type", "void"):
            return VOID
        if kind.offset not in self._indices:
            self._indices[kind.offset] = len(self._entries)
            self._entries.append(kind)
        return self._indices[kind.offset]

    def complete(self) -> list[Type]:
        return [self._type(entry) for entry in self._entries]  # The list grows on the way.

    def _type(self, entry: Any) -> Type:
        if not (kind := _KINDS.get(entry.tag)):
            return Type("function")
        own = names.demangle(_text(entry, "name")).name
        name, align = self._measured.get(entry.offset, (own, 0))
        children = [*entry.iter_children()]
        extents = [_number(each, "count") for each in children if kind == "array"]
        members = [
            (_member_name(each), self.index(each), _first_bit(each), _number(each, "bit_size"))
            for each in children
            if each.tag in ("DW_TAG_member", "DW_TAG_inheritance") and _holds_data(each)
        ]
        size = _number(entry, "byte_size")
        return Type(kind, name, size, align, self.index(entry), tuple(extents), tuple(members))


def _member_name(member: Any) -> str:
    return "" if _UNNAMED.fullmatch(name := _text(member, "name")) else name


def _holds_data(member: Any) -> bool:
    """Neither a static member does, nor a bit-field without a name, which only pads."""
    attributes = member.attributes
    is_padding = "DW_AT_bit_size" in attributes and "DW_AT_name" not in attributes
    return not (is_padding or "DW_AT_declaration" in attributes)


def _first_bit(member: Any) -> int:
    if "DW_AT_data_bit_offset" in member.attributes:
        return _number(member, "data_bit_offset")
    # One operation, DW_OP_plus_uconst, and its operand in seven bits to a byte.
    place = member.attributes.get("DW_AT_data_member_location")
    start = sum((part & 127) << 7 * at for at, part in enumerate(place.value[1:] if place else ()))
    if "DW_AT_bit_offset" not in member.attributes:
        return 8 * start
    # That counts from the top of its word, and is negative where a packed field leaves the word.
    top = 8 * (start + _number(member, "byte_size"))
    return (top - _number(member, "bit_offset") - _number(member, "bit_size")) % (1 << 64)


def _parameters(function: Any) -> list[Any]:
    return [each for each in function.iter_children() if each.tag == "DW_TAG_formal_parameter"]


def _type_of(entry: Any) -> Any:
    return entry.get_DIE_from_attribute("DW_AT_type") if "DW_AT_type" in entry.attributes else None


def _number(entry: Any, name: str) -> int:
    found = entry.attributes.get(f"DW_AT_{name}")
    return int(found.value) if found else 0


def _text(entry: Any, name: str) -> str:
    found = entry.attributes.get(f"DW_AT_{name}")
    return str(found.value.decode(errors="replace")) if found else ""
