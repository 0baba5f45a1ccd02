"""The part of each parameter's rules that the compiled launcher applies by itself."""

from __future__ import annotations

from collections.abc import Container
from typing import NamedTuple

from . import layouts, pointees, structs
from .bounds import Hidden
from .scalars import INTEGERS, STRUCTS, takes_pointer
from .signature import KernelParameter, KernelSignature
from .types import Kind

#: The launcher has room for this many. Python packs the structs whose members do not fit.
MOST = 512


class Rule(NamedTuple):
    offset: int
    size: int
    integer: bool
    low: int
    high: int
    real: bool
    pointer: bool
    elements: int
    misalignment: int
    raw: bool
    #: The significant bits of a 16-bit float.
    precision: int
    #: Whether it takes np.uint64 as an address, a struct, and an array of any layout.
    address: bool
    takes_struct: bool
    strided: bool
    #: Where its members' rules are, and whether each has a name of its own, for a dict.
    first_member: int
    member_count: int
    has_names: bool
    takes_complex: bool
    #: The launcher asks this for `writes`, when it first meets another library's array there.
    place: KernelParameter
    name: str
    agreed: set[object]
    #: With bounds checks: the number of its slot, and where that starts. Otherwise both are 0.
    slot: tuple[int, int]


def rules(signature: KernelSignature, strided: Container[int], hidden: Hidden | None) -> list[Rule]:
    """Return the parameters' rules, followed by those of their members."""
    places, found = [(each, "") for each in signature], []
    for place, name in places:  # The list grows on the way.
        ctype, first = place._ctype, len(places)
        is_plain = not ctype.is_union and first + (ctype.count or len(ctype.members)) <= MOST
        members = ctype.members if is_plain else ()
        places += [(place._member(each), each.name) for each in members]
        names = [each.name for each in layouts.flattened(ctype)] if members else []
        slot = hidden.slots.get(place.offset) if hidden and takes_pointer(place) else None
        found.append(
            Rule(
                offset=place.offset,
                size=place.size,
                integer=ctype.kind in INTEGERS and place.size <= 8 and not place._bit_field,
                low=max(ctype.low, -(1 << 63)),
                high=min(ctype.high, (1 << 63) - 1),
                real=ctype.kind is Kind.FLOAT,
                pointer=takes_pointer(place),
                elements=pointees.elements_of(ctype),
                misalignment=pointees.alignment(ctype) - 1,
                raw=ctype.kind is Kind.UNKNOWN,
                precision={"float16": 11, "bfloat16": 8}.get(str(ctype.name), 0),
                address=ctype.kind is Kind.POINTER,
                takes_struct=ctype.kind in STRUCTS,
                strided=place._position in strided,
                first_member=first,
                member_count=len(members),
                has_names=not ctype.item and len({*names}) == len(names) > 0,
                takes_complex=structs.takes_complex(ctype),
                place=place,
                name=name,
                agreed=ctype.agreed,
                slot=(slot, hidden.start_of(slot)) if hidden and slot is not None else (0, 0),
            )
        )
    return found
