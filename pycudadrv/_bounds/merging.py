"""Tests accesses that share a base at once, before the code that makes them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .checks import Check, Span, test
from .code import Code, negated
from .terms import Evaluator, Term, Terms, without_offset


class Base(NamedTuple):
    """What accesses must have in common to be tested as one."""

    address: Term
    start: Term
    length: Term
    size: Term  # Unless it is a constant.
    bits: int
    #: Differs between accesses that one test of alignment and size could not both cover.
    kind: tuple[int, int]


class Group:
    def __init__(self, base: Base, condition: Term) -> None:
        self.base, self.condition, self.checks = base, condition, list[Check]()
        self._spans: list[Span] = []

    def add(self, check: Check, span: Span) -> None:
        self.checks.append(check)
        self._spans.append(span)

    def joined(self, others: Iterable[Group]) -> Group:
        """Return one group for all of them, which is tested whatever their conditions are."""
        whole = Group(self.base, "")
        whole._spans = [span for each in (self, *others) for span in each._spans]
        return whole

    def has(self, span: Span) -> bool:
        return span in self._spans

    def span(self, value: Evaluator) -> Span:
        """Return one that covers all of its accesses."""
        base, spans = self.base, self._spans
        low = min(each.offset for each in spans)
        sizes = [each.offset + each.size - low for each in spans if isinstance(each.size, int)]
        return max(spans, key=lambda each: each.alignment)._replace(
            address=value(base.address),
            start=value(base.start),
            length=value(base.length),
            offset=low,
            size=max(sizes) if sizes else value(base.size),
        )


class Groups(dict[tuple[Base, Term], Group]):
    def add(self, check: Check, terms: Terms, *, is_conditional: bool = True) -> None:
        """Take a check, if it can be made at the start, and if a failure then means a mistake.

        Without `is_conditional`, it is made also for threads that would not come to it.
        """
        span, is_fixed = check.span, isinstance(check.span.size, int)
        operands = span.address, span.start, span.length, "" if is_fixed else str(span.size)
        if None in (found := [terms[each] for each in operands]):
            return
        address, start, length, size = (each or "" for each in found)
        address, offset = without_offset(address)
        span = span._replace(
            address="", offset=span.offset + offset, aligned_at=span.aligned_at + offset
        )
        skew = span.aligned_at % span.alignment
        kind = (skew, span.alignment * bool(skew)) if is_fixed else (span.offset, -1)
        base = Base(address, start, length, size, span.bits, kind)
        for path in terms.path.chain():  # It may have been tested on the way here.
            if (group := self.get((base, path.condition))) and group.has(span):
                group.add(check, span)
                return
        condition: Term | None = ""
        if is_conditional:
            applies = terms[check.applies] if terms.path.is_exact else None
            condition = None if applies is None else terms.both(terms.path.condition, applies)
        if condition is not None:
            self.setdefault((base, condition), Group(base, condition)).add(check, span)


def checks_of(groups: Iterable[Group]) -> set[Check]:
    return {check for group in groups for check in group.checks}


def by_base(groups: Iterable[Group]) -> list[Group]:
    """Return fewer groups that cover these. They may fail for a thread near an array's end."""
    alike = defaultdict[Base, list[Group]](list)
    for each in groups:
        alike[each.base].append(each)
    return [first.joined(others) if others else first for first, *others in alike.values()]


def all_inside(code: Code, groups: Sequence[Group]) -> str:
    value, result = Evaluator(code), ""
    for group in groups:
        fits = test(code, group.span(value))
        condition = value(group.condition)
        result = code.all([result, code.any([fits, condition and negated(condition)])])
    return result
