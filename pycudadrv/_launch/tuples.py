"""A tuple as a vector's lanes, or as a struct's members."""

from __future__ import annotations

import ctypes
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..errors import IllegalArgumentException
from . import refusals, types
from .arguments import Argument
from .refusals import Refusal
from .scalars import STRUCTS, Box, box_of
from .signature import KernelParameter
from .types import Kind, Member

_DEEPEST = 32
_MOST_LAYOUTS = 64


class _Layout(NamedTuple):
    offsets: tuple[int, ...]  # Of each item.
    size: int
    align: int


def items(given: object, depth: int = 0) -> Iterator[Any]:
    """Yield what nested tuples hold, or else `given` itself."""
    if not isinstance(given, tuple):
        yield given
        return
    if depth == _DEEPEST:
        raise IllegalArgumentException(f"tuples are nested more than {_DEEPEST} deep; flatten them")
    for item in given:
        yield from items(item, depth + 1)


def rebuilt(given: object, others: Iterator[Any]) -> Any:
    """Return `given` with the next of `others` for each of its items."""
    if isinstance(given, tuple):
        return tuple([rebuilt(item, others) for item in given])
    return next(others)


def pack(
    parameter: KernelParameter,
    given: tuple[object, ...],
    pack_item: Callable[[KernelParameter, object], bytes],
) -> bytes:
    ctype, flat = parameter._ctype, [*items(given)]
    if ctype.kind not in STRUCTS or ctype.smallest_floats:
        raise Refusal
    members = types.members_of(ctype)
    places = _by_members(parameter, members, flat) if members else _by_rules(parameter, given)
    data = bytearray(parameter.size)
    for index, (place, item) in enumerate(zip(places, flat, strict=True)):
        try:
            data[place.offset : place.offset + place.size] = pack_item(place, item)
        except Refusal as refusal:
            fix = refusal.fix or refusals.fix_for_stranger(item, place._ctype)
            raise _at(index, item, f"is for {place}; {fix or refusals.wanted(place)}") from None
    return bytes(data)


def _by_members(
    parameter: KernelParameter, members: Sequence[Member], flat: list[Any]
) -> list[KernelParameter]:
    places, at = [], 0
    for index, item in enumerate(flat):
        if at == len(members):
            break
        (offset, ctype, is_lane), box = members[at], box_of(item)
        if box and isinstance(box.number, complex | None) and not parameter._ctype.lane:
            places.append(KernelParameter(offset, len(box.data), types.UNKNOWN))
            if not (count := _covered(box, members[at:], parameter.size)):
                raise _at(index, item, "does not fit the members there; pass them one by one")
            at += count
            continue
        if not is_lane and ctype.kind is not Kind.POINTER:
            if box and len(box.data) != ctype.size:
                problem = f"has {len(box.data)} bytes, and that member is {ctype.name}"
                raise _at(index, item, f"{problem}; {_box_for(item, ctype)}")
            if not box and isinstance(item, int | float):
                raise _at(index, item, f"is a plain number; {_box_for(item, ctype)}")
        places.append(KernelParameter(offset, ctype.size, ctype))
        at += 1
    if at != len(members) or len(places) != len(flat):
        listed = ", ".join(str(each.ctype.name) for each in members)
        raise Refusal(f"pass {len(members)} items in all, for {listed}")
    return places


def _covered(box: Box, members: Sequence[Member], size: int) -> int:
    """Return how many of `members` a struct or a complex number stands for: 0 if it cuts one."""
    end = members[0].offset + len(box.data)
    inside = [each for each in members if each.offset < end]
    if box.number is not None:
        parts = [each.ctype.name for each in inside]
        return 2 * (parts == [f"float{4 * len(box.data)}"] * 2)
    return len(inside) if inside and inside[-1].offset + inside[-1].ctype.size <= end <= size else 0


def _box_for(item: Any, ctype: types.CType) -> str:
    box = box_of(item)
    number = box.number if box else item
    fits = isinstance(number, int | float if ctype.kind is Kind.FLOAT else int)
    if not fits or ctype.kind not in (Kind.FLOAT, Kind.INTEGER) or not ctype.elements:
        return refusals.wanted(KernelParameter(0, ctype.size, ctype))
    return f"box it, as in {refusals.dtype_code(ctype.elements[0])}({refusals.literal(number)})"


def _by_rules(parameter: KernelParameter, given: tuple[object, ...]) -> list[KernelParameter]:
    """Lay out the members as C does, where only the struct's size is known."""
    flat, ctype, size = [*items(given)], parameter._ctype, parameter.size
    sizes = [_size(item) or 0 for item in flat]
    for index, item in enumerate(flat):
        if not sizes[index]:
            boxes = refusals.boxes(item, 4) or refusals.boxes(item, 8)
            fix = f"box it in its member's type, as in {boxes}" if boxes else None
            raise _at(index, item, f"has no known size; {fix or 'pass a NumPy scalar or a buffer'}")
    least = ctype.struct.align if ctype.struct else ctype.align
    layouts = _layouts(given)
    fitting = {each.offsets for each in layouts if each.size + -each.size % least == size}
    if not fitting:
        raise Refusal(
            f"laid out as in C, that is {layouts[0].size} bytes, and it must be {size}; give each "
            "member, in its own type"
        )
    if len(fitting) > 1:
        raise Refusal(
            "an inner tuple may be a vector, which is aligned to its size, or not, and both fit; "
            "pass a structured NumPy scalar or a ctypes.Structure"
        )
    places = zip(fitting.pop(), sizes, strict=True)
    return [KernelParameter(offset, size, types.UNKNOWN) for offset, size in places]


def _layouts(given: object) -> list[_Layout]:
    """Return the ways in which C may lay that out, with no vectors in the first."""
    if not isinstance(given, tuple):
        size, align = _size(given) or 0, _alignment(given)
        is_pair = isinstance(given, np.complexfloating)  # It may be a float2 or a double2.
        return [_Layout((0,), size, each) for each in [align, size][: 1 + is_pair]]
    found = [_Layout((), 0, 1)]
    for item in given:
        found = [
            *dict.fromkeys(itertools.starmap(_joined, itertools.product(found, _layouts(item))))
        ]
        if len(found) > _MOST_LAYOUTS:
            raise Refusal("too many inner tuples may be vectors; pass a structured NumPy scalar")
    found = [each._replace(size=each.size + -each.size % each.align) for each in found]
    is_uniform = (
        len({*map(type, given)}) == 1 and (box := box_of(given[0])) and box.number is not None
    )
    if len(given) in (2, 4) and is_uniform:
        found.append(found[0]._replace(align=min(found[0].size, 16)))
    return found


def _joined(first: _Layout, second: _Layout) -> _Layout:
    start = first.size + -first.size % second.align
    offsets = (*first.offsets, *(start + offset for offset in second.offsets))
    return _Layout(offsets, start + second.size, max(first.align, second.align))


def _size(item: object) -> int | None:
    if item is None or isinstance(item, Argument):
        return 8
    return len(box.data) if (box := box_of(item)) else None


def _alignment(item: Any) -> int:
    if isinstance(item, np.generic):
        return item.dtype.alignment
    if isinstance(item, bytes | bytearray):
        return 1
    return 8 if item is None or isinstance(item, Argument) else ctypes.alignment(item)


def _at(index: int, item: object, problem: str) -> Refusal:
    return Refusal(f"its item {index + 1}, {refusals.describe(item)}, {problem}")
