"""Tests all the passes of a loop at once, before it starts.

An address that moves by the same step in each pass is inside if its first and last values are.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from .checks import Check, Span, is_aligned, test
from .code import Code, Statement, negated, result_bits
from .merging import Group, Groups
from .terms import Evaluator, Formula, Term, Terms, constant, without_offset

_FEWEST_REPEATS = 3  # A shorter loop is quicker with the checks inside.
_SUMS = ("add.s", "add.u", "sub.s", "sub.u")


class Loop:
    """`statements` are those after the label, up to and with the branch back."""

    def __init__(
        self, statements: Sequence[Statement], checks: Callable[[Statement], Sequence[Check]]
    ) -> None:
        self._terms, groups = Terms(), Groups()
        for statement in statements[:-1]:
            for check in checks(statement):
                groups.add(check, self._terms, is_conditional=False)
            self._terms.follow(statement)
        self._goes_on = self._condition(statements)
        #: What is added to each counter in a pass, with a sign for each part, and its width.
        self._steps: dict[str, tuple[list[tuple[str, Term]], int]] = {}
        self._degrees: dict[Term, int] = {}
        self.groups = (
            [each for each in groups.values() if self._is_regular(each)]
            if self._is_counted()
            else []
        )

    def _condition(self, statements: Sequence[Statement]) -> tuple[Term | None, bool]:
        """Return the predicate that decides on another pass, and the value that means yes."""
        branch, goes_on = statements[-1], True
        if not branch.guard and len(statements) > 1 and statements[-2].is_branch:
            branch, goes_on = statements[-2], False
        if not branch.guard:
            return None, False
        return self._terms[branch.guard.lstrip("!")], goes_on == (branch.guard[0] != "!")

    def _is_counted(self) -> bool:
        term = self._goes_on[0]
        if not (isinstance(term, Formula) and term.name[:4] == "setp" and len(term.sources) == 2):
            return False
        return term.name[-2:] in ("32", "64") and sorted(map(self._degree, term.sources)) == [0, 1]

    def _is_regular(self, group: Group) -> bool:
        address, start, length, size, *_ = group.base
        return self._degree(address) <= 1 and not any(map(self._degree, (start, length, size)))

    def _degree(self, term: Term) -> int:
        """Return 0 if it is the same in each pass, 1 if it moves by a fixed step, and else 2."""
        if term not in self._degrees:
            self._degrees[term] = 2  # While a counter's own step is looked at.
            self._degrees[term] = self._find_degree(term)
        return self._degrees[term]

    def _find_degree(self, term: Term) -> int:
        if isinstance(term, str):
            return 0 if self._terms[term] == term else 1 if self._is_counter(term) else 2
        name, degrees = term.name, [*map(self._degree, term.sources)]
        if not any(degrees):
            return 0
        if name.startswith((*_SUMS, "cvta", "cvt.s", "cvt.u", "mov", "neg")):
            return max(degrees)
        if name.startswith(("mul.lo", "mul.wide", "mad.lo", "mad.wide")):
            return min(max([degrees[0] + degrees[1], *degrees[2:]]), 2)
        return degrees[0] if name.startswith("shl") and not degrees[1] else 2

    def _is_counter(self, register: str) -> bool:
        term, parts, bits = self._terms[register], [], 0
        while isinstance(term, Formula) and term.name.startswith(_SUMS):
            first, second = term.sources
            if term.name[0] == "a" and self._is_fixed(first):
                first, second = second, first
            if not self._is_fixed(second):
                return False
            parts.append((term.name[:3], second))
            bits, term = result_bits(term.name), first
        if term == register and bits >= 32:
            self._steps[register] = parts, bits
        return register in self._steps

    def _is_fixed(self, term: Term) -> bool:
        """As a degree of 0, without asking whether anything is a counter."""
        pending, seen = [term], set[Term]()
        while pending:
            if isinstance(each := pending.pop(), Formula):
                pending += (new := {*each.sources} - seen)
                seen |= new
            elif self._terms[each] != each:
                return False
        return True

    def write_test(self, code: Code, leave_unless: Callable[[str], None]) -> None:
        """Give `leave_unless` the predicates that hold if the groups are inside in every pass."""
        first = Evaluator(code)
        steps = {name: self._step(code, first, name) for name in self._steps}
        second = self._after(code, steps, "1")
        repeats = self._guess_repeats(code, first, second, steps, leave_unless)
        last = self._after(code, steps, repeats)
        # The guess may be anything, as long as the loop does end there.
        condition, goes_on = self._goes_on
        assert condition
        leave_unless(code.all([negated(last(condition)) if goes_on else last(condition)]))
        for group in self.groups:  # One by one, or the assembler would have registers for all.
            results = [test(code, start := group.span(first))]
            if self._degree(group.base.address):
                next_, end = group.span(second), group.span(last)
                results += [is_aligned(code, next_), test(code, end._replace(alignment=1))]
                if self._has_narrow_part(group.base.address):
                    results.append(_are_in_line(code, (start, next_, end), repeats))
            leave_unless(code.all(results))

    def _has_narrow_part(self, term: Term) -> bool:
        """Whether 32 bits of it move, which may leave the array, wrap round and come back."""
        if not self._degree(term):
            return False
        if isinstance(term, str):
            return self._steps[term][1] < 64
        return result_bits(term.name) < 64 or any(map(self._has_narrow_part, term.sources))

    def _step(self, code: Code, value: Evaluator, counter: str) -> str:
        parts, bits = self._steps[counter]
        numbers = [(operation, constant(part)) for operation, part in parts]
        total = str(sum(-n if operation == "sub" else n for operation, n in numbers if n))
        for operation, part in parts:
            if constant(part) is None:
                total = code.make(f"{operation}.s{bits}", total, value(part))
        return total

    def _after(self, code: Code, steps: Mapping[str, str], passes: str) -> Evaluator:
        counts = {32: passes, 64: passes if passes.isdigit() else code.make("cvt.u64.u32", passes)}
        moved = {}
        for name, (_, bits) in self._steps.items():
            moved[name] = code.make(f"mad.lo.s{bits}", steps[name], counts[bits], name)
        return Evaluator(code, moved)

    def _guess_repeats(
        self,
        code: Code,
        first: Evaluator,
        second: Evaluator,
        steps: Mapping[str, str],
        leave_unless: Callable[[str], None],
    ) -> str:
        """Return how often the branch back is taken, if the counter comes up to its limit."""
        condition, goes_on = self._goes_on
        assert isinstance(condition, Formula)
        moving, limit = sorted(condition.sources, key=self._degree, reverse=True)
        comparison, bits = condition.name.split(".")[1], int(condition.name[-2:])
        gap = code.make(f"abs.s{bits}", code.make(f"sub.s{bits}", first(limit), first(moving)))
        counter = without_offset(moving)[0]
        step = (
            steps[counter]
            if isinstance(counter, str)
            else code.make(f"sub.s{bits}", second(moving), first(moving))
        )
        gap = code.make(f"cvt.u32.u{bits}", gap)
        if number := constant(step):  # The assembler divides quickly only by a literal.
            step = str(abs(number) % (1 << 32) or 1)
        else:
            step = code.make(f"cvt.u32.u{bits}", code.make(f"abs.s{bits}", step))
            step = code.make("max.u32", step, 1)
        leave_unless(code.make("setp.ge.u32", gap, code.make("mul.lo.u32", step, _FEWEST_REPEATS)))
        passes_limit = (comparison in ("le", "ge", "ls", "hs", "eq")) == goes_on
        return code.make(
            "div.u32",
            code.make("add.u32", gap, code.make("sub.u32", step, int(not passes_limit))),
            step,
        )


def _are_in_line(code: Code, spans: Sequence[Span], repeats: str) -> str:
    """Test that the first step, taken in every pass, leads to the last address."""
    first, second, last = (code.make(f"cvt.u64.u{each.bits}", each.address) for each in spans)
    step, count = code.make("sub.s64", second, first), code.make("cvt.u64.u32", repeats)
    return code.make("setp.eq.u64", last, code.make("mad.lo.s64", step, count, first))
