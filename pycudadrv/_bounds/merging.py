"""Tests accesses that share a base at once, before the code that makes them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .checks import Check, Span, test
from .code import Code, negated
from .terms import Evaluator, Term, Terms, without_offset


class Base(NamedTuple):
    """What accesses must have in common to be tested as one."""

    address: Term
    start: Term
    length: Term
    applies: Term
    size: Term  # Unless it is a constant.
    bits: int
    #: If two accesses cannot both be aligned, they must not hide each other.
    misalignment: int


class Group:
    def __init__(self, base: Base) -> None:
        self.base, self.checks = base, list[Check]()
        self._members: list[Span] = []

    def add(self, check: Check, offset: int) -> None:
        span = check.span
        self.checks.append(check)
        self._members.append(
            span._replace(offset=span.offset + offset, aligned_at=span.aligned_at + offset)
        )

    def span(self, value: Evaluator) -> Span:
        """Return one that covers all of its accesses."""
        base, members = self.base, self._members
        low = min(each.offset for each in members)
        sizes = [each.offset + each.size - low for each in members if isinstance(each.size, int)]
        return max(members, key=lambda each: each.alignment)._replace(
            address=value(base.address),
            start=value(base.start),
            length=value(base.length),
            offset=low,
            size=max(sizes) if sizes else value(base.size),
        )


class Groups:
    def __init__(self) -> None:
        self._groups: dict[tuple[Base, int], Group] = {}

    def __iter__(self) -> Iterator[Group]:
        return iter(self._groups.values())

    def __len__(self) -> int:
        return len(self._groups)

    def add(self, check: Check, terms: Terms, *, always: bool = False) -> None:
        """Take a check, if it can be made at the start. With `always`, its guard is ignored."""
        span, is_fixed = check.span, isinstance(check.span.size, int)
        operands = span.address, span.start, span.length, "" if always else check.applies
        found = [terms[each] for each in (*operands, "" if is_fixed else str(span.size))]
        if None in found:
            return
        address, start, length, applies, size = (each or "" for each in found)
        address, offset = without_offset(address)
        misalignment = (span.aligned_at + offset) % span.alignment
        base = Base(address, start, length, applies, size, span.bits, misalignment)
        key = base, (span.alignment * bool(misalignment) if is_fixed else span.offset + offset)
        self._groups.setdefault(key, Group(base)).add(check, offset)


def all_inside(code: Code, groups: Sequence[Group]) -> str:
    value, results = Evaluator(code), []
    for group in groups:
        fits, _ = test(code, group.span(value))
        applies = value(group.base.applies)
        results.append(code.any([fits, applies and negated(applies)]))
    return code.all(results)
