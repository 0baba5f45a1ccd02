"""A tuple or a dict as the members of a struct, by the rules of C++'s initialisers."""

from __future__ import annotations

import contextlib
import ctypes
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._native import MapOwner
from ..errors import IllegalArgumentException
from . import layouts, refusals, types
from .arguments import Argument
from .refusals import Refusal
from .scalars import COMPLEX, STRUCTS, box_of
from .signature import KernelParameter, KernelSignature
from .types import CType, Kind

#: Values that are packed one by one, each with the parameter or member that it is for.
Spread = list[tuple[KernelParameter, Any]]

_CONTAINERS = (tuple, list, Mapping, ctypes.Array)
_REALS = types.FLOAT32.element_bits | types.FLOAT64.element_bits


def spread(signature: KernelSignature, place: KernelParameter, given: object) -> Spread:
    """Return an argument's parts, or the argument itself if it has none."""
    ctype = place._ctype
    # A whole argument that is a list or an array is more likely meant for a pointer.
    if ctype.kind not in STRUCTS or isinstance(given, list | np.ndarray | ctypes.Array):
        return [(place, given)]
    try:
        if ctype.has_members:
            return _parts(place, given)
        if isinstance(given, tuple | Mapping) and not ctype.smallest_floats:
            raise Refusal(refusals.without_members(place))
    except Refusal as refusal:
        raise IllegalArgumentException(
            refusals.argument(signature, place, given, refusal)
        ) from None
    return [(place, given)]


def _parts(place: KernelParameter, given: Any) -> Spread:
    ctype = place._ctype
    if isinstance(given, Mapping):
        return _by_name(place, given)
    if isinstance(given, tuple) and hasattr(given, "_fields"):
        _check_order(ctype, given)
    if _is_container(ctype, given):
        return _in_order(place, given)
    if not _is_whole(ctype, given):
        # A pair of floats takes a complex number, and a struct of one member takes that alone.
        with contextlib.suppress(Refusal):
            is_pair = isinstance(given, COMPLEX) and takes_complex(ctype)
            return _in_order(place, (given.real, given.imag) if is_pair else (given,))
    return [(place, given)]


def takes_complex(ctype: CType) -> bool:
    return ctype.has_members and bool(ctype.element_bits & _REALS)


def _is_container(ctype: CType, given: object) -> bool:
    if isinstance(given, np.ndarray):  # For a pointer, it would be pinned memory.
        is_array = ctype.item.kind is not Kind.POINTER if ctype.item else bool(ctype.elements)
        return is_array and given.ndim > 0
    return isinstance(given, _CONTAINERS)


def _is_whole(ctype: CType, given: object) -> bool:
    """Return whether `given` is bytes that are meant for all of an aggregate."""
    if isinstance(given, MapOwner):
        return len(given._data) == ctype.size
    box = box_of(given)
    return box is not None and box.number is None and len(box.data) == ctype.size


def _in_order(place: KernelParameter, items: Any) -> Spread:
    found: Spread = []
    if (count := _fill(place, items, 0, found)) < len(items):
        raise Refusal(f"{_subject(place)} takes {count} of the {len(items)} items{_listing(place)}")
    return found


def _fill(place: KernelParameter, items: Sequence[Any], at: int, found: Spread) -> int:
    """Give each member its items from `at` on, and return where the rest begin."""
    members = [place._member(each) for each in place._ctype.members]
    if place._ctype.is_union and members and at < len(items):
        members = [_chosen(place, members, items[at])]
    for member in members:
        if at == len(items) and (member._ctype.members or not member._ctype.has_members):
            raise Refusal(f"no item is left for {_subject(member)}{_listing(place)}")
        if not member._ctype.has_members:
            found.append((member, items[at]))
            at += 1
        elif at < len(items) and (parts := _as_one(member, items, at)) is not None:
            found += parts
            at += 1
        else:  # As C++ allows, its braces are left out.
            at = _fill(member, items, at, found)
    return at


def _as_one(member: KernelParameter, items: Sequence[Any], at: int) -> Spread | None:
    """Return the parts if the item is all of the member, and None if it is only its first part."""
    ctype, item = member._ctype, items[at]
    if isinstance(item, COMPLEX):
        return parts if len(parts := _parts(member, item)) == 2 else None
    if not _is_container(ctype, item):
        return [(member, item)] if _is_whole(ctype, item) else None
    try:
        return _parts(member, item)
    except Refusal:
        with contextlib.suppress(Refusal):
            _fill(member, items, at, parts := Spread())
            if not any(value is item for _, value in parts):
                return None
        raise


def _chosen(union: KernelParameter, members: list[KernelParameter], item: Any) -> KernelParameter:
    """Without a name, only the type of a value tells which member of a union it is for."""
    if item is None or isinstance(item, Argument) or hasattr(item, "__dlpack__"):
        fitting = [each for each in members if each._ctype.kind is Kind.POINTER]
    else:
        own = (item.dtype.name,) if isinstance(item, np.generic) else None
        fitting = [each for each in members if each._ctype.elements[:1] == own]
        fitting = [each for each in fitting if not each._ctype.has_members][:1]
    if len(fitting) != 1:
        raise Refusal(f"{_subject(union)} is a union; name one member in a dict{_listing(union)}")
    return fitting[0]


def _by_name(place: KernelParameter, given: Mapping[Any, Any]) -> Spread:
    counts = Counter(each.name for each in layouts.flattened(place._ctype))
    if place._ctype.item:
        raise Refusal(f"{_subject(place)} is an array; give it a list of {place._ctype.count}")
    if hidden := [name for name, count in counts.items() if count > 1]:
        raise Refusal(f"{_subject(place)} has {hidden[0]} twice, through a base; give it a tuple")
    if others := [name for name in given if name not in counts]:
        raise Refusal(f"{_subject(place)} has no member {others[0]!r}{_listing(place)}")
    return _named(place, given)


def _named(place: KernelParameter, given: Mapping[Any, Any]) -> Spread:
    members, found = place._ctype.members, Spread()
    if place._ctype.is_union and members:
        members = [each for each in members if given.keys() & _names(each.name, each.ctype)]
        if len(members) != 1:
            raise Refusal(f"a union takes exactly one of its members{_listing(place)}")
    for each in members:
        member = place._member(each)
        if not each.name:
            found += _named(member, given)
        elif each.name not in given:
            raise Refusal(f"{_subject(member)} is missing{_listing(place)}")
        elif each.ctype.has_members:
            found += _parts(member, given[each.name])
        else:
            found.append((member, given[each.name]))
    return found


def _names(name: str, ctype: CType) -> list[str]:
    return [name] if name else [each.name for each in layouts.flattened(ctype)]


def _check_order(ctype: CType, given: Any) -> None:
    """A named tuple goes by position too, so a name that both have must be at the same place."""
    ours = _names("", ctype)
    for at, name in enumerate(given._fields):
        if name in ours and ours[at : at + 1] != [name] and len(ours) == len(given):
            raise Refusal(
                f"its {name} is item {at + 1}, and that of {ctype.name} is member "
                f"{ours.index(name) + 1}; pass its _asdict()"
            )
    ctype.agree(type(given))


def _subject(place: KernelParameter) -> str:
    return place._path.lstrip(".") or str(place.type)


def _listing(place: KernelParameter) -> str:
    if item := place._ctype.item:
        return f"; give it {place._ctype.count} of {item.name}"
    listed = (f"{each.ctype.name} {each.name}" for each in layouts.flattened(place._ctype))
    return f"; the members are {', '.join(listed)}"
