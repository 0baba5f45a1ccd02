"""The code that works out a pointer's bounds while the kernel runs.

Most of these take the code before and after the instruction that makes the pointer.
"""

from __future__ import annotations

from . import layout
from .arrays import Bounds
from .code import Body, Code

UNKNOWN = Bounds("0", str(layout.UNBOUNDED), "0", is_steady=True)
# A skipped read of a pointer gives a null one. No memory lies this low, so that access is caught.
_NULL_REACH = 1 << 32


def new(body: Body) -> Bounds:
    address, length, tag, directory = (body.variable(64, int(each)) for each in UNKNOWN[:4])
    return Bounds(address, length, tag, directory)


def assign(code: Code, shadow: Bounds, bounds: Bounds, guard: str) -> None:
    for target, source in zip(shadow[:4], bounds[:4], strict=True):
        if target != source:
            code.set(target, "mov.b64", source, guard=guard)


def choose(code: Code, condition: str, first: Bounds, second: Bounds) -> Bounds:
    address, length, tag, directory = (
        a if a == b else code.make("selp.b64", a, b, condition)
        for a, b in zip(first[:4], second[:4], strict=True)
    )
    return Bounds(address, length, tag, directory)


def _is_known(code: Code, bounds: Bounds) -> str:
    return code.make("setp.ne.u64", bounds.length, layout.UNBOUNDED)


def selected(condition: str, before: Code, after: Code, first: Bounds, second: Bounds) -> Bounds:
    return choose(before, condition, first, second)


def sum_of(before: Code, after: Code, first: Bounds, second: Bounds) -> Bounds:
    """Either operand may be the pointer. Of two that are not known, one may still be null."""
    known = [_is_known(before, each) for each in (first, second)]
    is_null = before.make("setp.gt.u64", first.address, second.address)
    is_first = before.any([known[0], before.all([is_null, f"!{known[1]}"])])
    return choose(before, before.all(known), UNKNOWN, choose(before, is_first, first, second))


def difference(before: Code, after: Code, first: Bounds, second: Bounds) -> Bounds:
    return choose(before, _is_known(before, second), UNKNOWN, first)


def allocated(pointer: str, size: str, tag: str, before: Code, after: Code) -> Bounds:
    return Bounds(after.make("cvta.local.u64", pointer), before.make("mov.u64", size), tag)


def from_heap(pointer: str, size: str, tag: str, before: Code, after: Code) -> Bounds:
    return _unless_null(after, pointer, Bounds(pointer, before.make("mov.u64", size), tag))


def _unless_null(code: Code, pointer: str, bounds: Bounds) -> Bounds:
    null = Bounds(str(_NULL_REACH), UNKNOWN.length, str(layout.NULL_POINTER))
    return choose(code, code.make("setp.eq.u64", pointer, 0), null, bounds)


def matched(pointer: str, before: Code, after: Code, *arrays: Bounds) -> Bounds:
    """Take the longest of the arrays that start at the pointer."""
    found = UNKNOWN
    for each in arrays:
        is_longer = after.any(
            [
                after.make("setp.ne.u64", found.address, pointer),
                after.make("setp.gt.u64", each.length, found.length),
            ]
        )
        found = choose(
            after,
            after.all([after.make("setp.eq.u64", each.address, pointer), is_longer]),
            each,
            found,
        )
    return _unless_null(after, pointer, found)


def from_table(
    address: str, offset: int, pointer: str, before: Code, after: Code, table: Bounds
) -> Bounds:
    """Read the slot in a table's directory. It counts unless the kernel has changed the entry."""
    place = before.make("sub.s64", before.make("add.s64", address, offset), table.address)
    entry, inside = (
        before.make("shr.u64", place, 3),
        before.make("setp.lt.u64", place, table.length),
    )
    listed = before.all([inside, before.make("setp.ne.u64", table.directory, 0)])
    slot = before.make("mad.lo.u64", entry, layout.SLOT.size, table.directory)
    start, length, item, directory = (before.make("mov.b64", each) for each in UNKNOWN[:4])
    for at, pair in enumerate([(start, length), (item, directory)]):
        before.do("ld.global.v2.b64", f"{{{', '.join(pair)}}}, [{slot}+{16 * at}]", listed, pair)
    tag = before.make("and.b64", table.tag, (1 << layout.ENTRY_SHIFT) - 1)
    tag = before.make(
        "mad.lo.u64", entry, 1 << layout.ENTRY_SHIFT, before.make("add.u64", tag, item)
    )
    tag = before.make("add.u64", tag, 1 << layout.DEPTH_SHIFT)
    holds = after.make("setp.eq.u64", pointer, start)
    return _unless_null(
        after, pointer, choose(after, holds, Bounds(start, length, tag, directory), UNKNOWN)
    )
