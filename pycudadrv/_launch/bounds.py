"""A checked kernel's hidden parameter, and the words for what that kernel reports."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from .._bounds import layout, wording
from .._image import places
from . import refusals
from .scalars import takes_pointer
from .signature import KernelParameter, KernelSignature


class Hidden(NamedTuple):
    """What follows a checked kernel's own arguments."""

    offset: int
    #: With every array unknown.
    blank: bytes
    #: The number of each pointer's slot, by where the pointer is among the arguments.
    slots: dict[int, int]

    def start_of(self, slot: int) -> int:
        return self.offset + layout.hidden_size(slot)


def hidden(
    signature: KernelSignature, checked: layout.Checked, offset: int, reports: int, number: int
) -> Hidden:
    header = layout.HEADER.pack(reports, number << layout.KERNEL_SHIFT)
    slots = {signature[at].offset + word: slot for slot, (at, word) in enumerate(checked.slots)}
    return Hidden(offset, header + layout.UNKNOWN_SLOT * len(slots), slots)


def _pointer_in(place: KernelParameter, offset: int) -> KernelParameter:
    """Return the parameter itself, or its member at that offset among the arguments."""
    for member in place._ctype.members if place._ctype.holds_pointers else ():
        if 0 <= offset - place.offset - member.offset < member.size and member.ctype.holds_pointers:
            return _pointer_in(place._member(member), offset)
    return place


def _places(signature: KernelSignature, checked: layout.Checked) -> list[KernelParameter]:
    return [_pointer_in(signature[at], signature[at].offset + word) for at, word in checked.slots]


def summary(signature: KernelSignature, checked: layout.Checked) -> str:
    """Count a kernel's unchecked accesses, if any. PTX cannot tell that an argument is a number."""
    pairs = zip(_places(signature, checked), checked.by_slot, strict=True)
    unknown = checked.unknown + sum(count for place, count in pairs if not takes_pointer(place))
    kinds = {
        "through a pointer of unknown origin, unless a table holds it": unknown,
        "of a kind that has no check": checked.unsupported,
    }
    if not (total := sum(kinds.values())):
        return ""
    parts = "; ".join(f"{count} {kind}" for kind, count in kinds.items() if count)
    return f"{signature.name}: {total} of {checked.accesses} accesses are unchecked: {parts}"


class Describer(NamedTuple):
    signature: KernelSignature
    checked: layout.Checked

    def __call__(self, report: Any) -> Sequence[str]:
        site = int(report["key"]) % (1 << layout.KERNEL_SHIFT) >> layout.SITE_SHIFT
        place, verb, item_size = self.checked.sites[site]
        block, thread = (tuple(report[name].tolist()) for name in ("block", "thread"))
        more = f"; {report['count'] - 1} more like it" * bool(report["count"] > 1)
        what = wording.access(verb, int(report["size"]))
        return [
            f"{self.signature.name}: {self._problem(report, what, item_size)}",
            f"  block {block}, thread {thread}, at {places.shortened(place)}{more}",
        ]

    def _problem(self, report: Any, what: str, item_size: int) -> str:
        offset, length, size, tag = (int(report[e]) for e in ("offset", "length", "size", "tag"))
        is_inside = 0 <= offset <= length - size
        if length not in (layout.UNBOUNDED, layout.UNBOUNDED_IN_A_WINDOW):
            own_size, name = tag >> layout.ITEM_SHIFT, self._name(tag)
            unit = 0 if is_inside else own_size or item_size
            what += f" at {wording.position(offset, length, name, unit, is_typed=bool(own_size))}"
        elif not is_inside and tag == layout.NULL_POINTER:
            return f"{what} through a null pointer; see where that was read: a skipped read is 0"
        elif not is_inside:
            what += " at an address that no memory has"
        if is_inside:
            return f"misaligned {what}; align the address, or use a narrower type"
        return f"{what}; {wording.ADVICE}"

    def _name(self, tag: int) -> str:
        number, depth = (
            tag & layout.NULL_POINTER,
            tag % (1 << layout.ENTRY_SHIFT) >> layout.DEPTH_SHIFT,
        )
        if number >= layout.FIRST_VARIABLE:
            return self.checked.variables[number - layout.FIRST_VARIABLE]
        name = refusals.label(_places(self.signature, self.checked)[number])
        entry = tag % (1 << layout.ITEM_SHIFT) >> layout.ENTRY_SHIFT
        return f"buffer {entry} of {'a table in ' * (depth > 1)}{name}" if depth else name
