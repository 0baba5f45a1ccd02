"""Decides where a function's checks go.

Some code is written twice: a kernel, a loop, or a piece without either loops or barriers. A test
before it covers many accesses at once, and chooses the copy without their checks. The other copy
is exact, and finds which access is bad.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from functools import partial

from . import accesses
from .checks import Check, Checker, Reporter
from .code import Body, Code, Statement, negated
from .flow import Flow
from .loops import Loop
from .merging import Groups, all_inside, by_base, checks_of
from .terms import FunctionTerms, Terms

# The assembler may keep each group's address in registers until it is used.
_GROUPS_OF_A_PIECE, _GROUPS_OF_A_KERNEL = 16, 64
_FEWEST_IN_STRAIGHT_CODE = 3  # Fewer checks are as quick where they stand.
_STATEMENTS_FOR_A_CHECK = 64  # A longer piece does not repay its second copy.
_LEAVING = ("bra", "brx", "ret", "exit", "trap")
_TOGETHER = ("bar", "call", "activemask", "vote", "shfl", "setmaxnreg", "wgmma", "tcgen05")
_TABLES = (".callprototype", ".calltargets", ".branchtargets")


def _must_be_single(statement: Statement, body: Body) -> bool:
    """Whether threads that came by different copies would miss each other, or it is in a call."""
    name, instruction = statement.name, statement.instruction
    if name.startswith(("st.param", "ld.param")):
        return not (instruction and body.flat.reads_argument(instruction))
    return name.startswith((*_TOGETHER, *_TABLES, "brx")) or ".sync" in name or ".aligned" in name


class Placer:
    def __init__(
        self, code: Code, checks: Mapping[Statement, Sequence[Check]], report: Reporter
    ) -> None:
        self._body, self._checks, self.code = code.body, checks, code
        self._checker = Checker(self.code, report)

    def _left(self, statement: Statement, covered: Set[Check]) -> list[Check]:
        return [each for each in self._checks.get(statement, ()) if each not in covered]

    def _copy(self, statements: Sequence[Statement]) -> list[Statement]:
        names = {each.label: self._body.label() for each in statements if each.label}
        return [each.relabelled(names) for each in statements]

    @contextmanager
    def _unless(self, otherwise: str) -> Iterator[str]:
        """Write the quick copy inside this, and then the other, up to the label that it gives."""
        yield (end := self._body.label())
        self.code.jump(end)
        self.code.place(otherwise)

    def function(self, statements: Sequence[Statement]) -> None:
        """What follows from a thread's indices and the arguments is tested as the kernel starts."""
        code, groups, terms = self.code, Groups(), FunctionTerms(statements)
        single = [each.name for each in statements if _must_be_single(each, self._body)]
        has_pieces = single or any(Flow(statements).innermost_loops())
        # A call's parameters and tables cannot be declared twice.
        can_copy = not any(name.startswith(("call", *_TABLES)) for name in single)
        if self._body.flat.function.is_entry and has_pieces and can_copy:
            for statement in statements:
                for check in self._checks.get(statement, ()):
                    groups.add(check, terms)
                terms.follow(statement)
        chosen = sorted(groups.values(), key=lambda e: -len(e.checks))[:_GROUPS_OF_A_KERNEL]
        covered, total = checks_of(chosen), sum(len(self._checks.get(e, ())) for e in statements)
        if 2 * len(covered) < total or len(covered) * _STATEMENTS_FOR_A_CHECK < len(statements):
            self._with_loops(statements, set())
            return
        fits, exact = all_inside(code, chosen), self._body.label()
        agreed = self._body.register(1)
        if any(name.startswith("bar") for name in single):
            code.do("bar.red.and.pred", f"{agreed}, 0, {fits}")
        else:
            code.do("vote.sync.all.pred", f"{agreed}, {fits}, -1")
        code.jump(exact, negated(agreed))
        with self._unless(exact) as end:
            self._with_loops(self._copy(statements), covered)
        self._exact(statements)
        code.place(end)

    def _with_loops(self, statements: Sequence[Statement], covered: Set[Check]) -> None:
        done, flow = 0, Flow(statements)
        for start, last in flow.innermost_loops():
            whole = statements[start : last + 1]
            if not self._may_copy_loop(whole):
                continue
            if not (loop := Loop(whole[1:], lambda each: self._left(each, covered))).groups:
                continue
            self._pieces(statements, flow, range(done, start + 1), covered)
            exact = self._body.label()
            loop.write_test(self.code, partial(self._jump_unless, exact, whole))
            with self._unless(exact) as end:
                self._all_pieces(self._copy(whole), covered | checks_of(loop.groups))
            self._all_pieces(self._copy(whole), covered)  # The test may have failed needlessly.
            self.code.place(end)
            done = last + 1
        self._pieces(statements, flow, range(done, len(statements)), covered)

    def _may_copy_loop(self, loop: Sequence[Statement]) -> bool:
        """Code with volatile accesses may count on its warp staying together."""
        single = [e for e in loop if _must_be_single(e, self._body) or ".volatile" in e.name]
        if not all(accesses.is_warp_wide(each) and not each.guard for each in single):
            return False
        # The whole warp must be there to vote.
        return not single or not any(
            each.name.startswith(_LEAVING) for each in loop[: loop.index(single[0])]
        )

    def _agreed(self, fits: str, statements: Sequence[Statement]) -> str:
        votes = any(map(accesses.is_warp_wide, statements))
        return self.code.make("vote.sync.all.pred", fits, -1) if votes else fits

    def _jump_unless(self, label: str, statements: Sequence[Statement], fits: str) -> None:
        self.code.jump(label, negated(self._agreed(fits, statements)))

    def _pieces(
        self, statements: Sequence[Statement], flow: Flow, part: range, covered: Set[Check]
    ) -> None:
        """Cut the code into pieces with one way in. The checks in `covered` have been made."""
        start, terms, groups = part.start, Terms(), Groups()
        for at in part:
            statement, checks = statements[at], self._left(statements[at], covered)
            if accesses.is_warp_wide(statement):  # If all threads come here, they can vote.
                is_border = bool(statement.guard or terms.path.parent)
            elif statement.label:
                is_border = not flow.is_entered_within(statement.label, start, at)
            else:
                is_border = _must_be_single(statement, self._body)
            if not is_border:
                for check in checks:
                    groups.add(check, terms)
                terms.follow(statement)
            if is_border or not terms.path.is_exact or len(groups) >= _GROUPS_OF_A_PIECE:
                self._piece(statements[start : at + (not is_border)], groups, covered)
                self._write([statement] * is_border, covered)
                start, terms, groups = at + 1, Terms(), Groups()
        self._piece(statements[start : part.stop], groups, covered)
        self._checker.flush()

    def _all_pieces(self, statements: Sequence[Statement], covered: Set[Check]) -> None:
        self._pieces(statements, Flow(statements), range(len(statements)), covered)

    def _piece(self, piece: Sequence[Statement], groups: Groups, covered: Set[Check]) -> None:
        code, merged = self.code, checks_of(groups.values())
        conditions = {each.condition for each in groups.values()}
        ends = [at for at, each in enumerate(piece) if each.label or each.name.startswith(_LEAVING)]
        if ends and len(conditions) == 1 and "" not in conditions:
            # Behind their branch, the checks cost the other threads nothing.
            for last, at in itertools.pairwise([-1, *ends, len(piece)]):
                self._all_pieces(piece[last + 1 : at], covered)
                self._write(piece[at : at + 1], covered)
            return
        is_few = len(merged) < _FEWEST_IN_STRAIGHT_CODE and not ends
        if is_few or len(merged) * _STATEMENTS_FOR_A_CHECK <= len(piece):
            self._write(piece, covered)
            return
        self._checker.flush()
        quick, exact = self._body.label(), self._body.label()
        if len(rough := by_base(groups.values())) < len(groups) - 1:
            code.jump(quick, self._agreed(all_inside(code, rough), piece))
        self._jump_unless(exact, piece, all_inside(code, [*groups.values()]))
        code.place(quick)
        with self._unless(exact) as end:
            self._write(self._copy(piece), covered, merged)
            self._checker.flush()
        self._exact(piece, covered)
        code.place(end)

    def _write(
        self, statements: Sequence[Statement], covered: Set[Check], more: Set[Check] = frozenset()
    ) -> None:
        for statement in statements:
            if statement.label or statement.name.startswith((*_LEAVING, "st.param", "call")):
                self._checker.flush()
            self._checker.add(
                statement, [e for e in self._left(statement, covered) if e not in more]
            )

    def _exact(self, statements: Sequence[Statement], covered: Set[Check] = frozenset()) -> None:
        """This copy only runs after a mistake, so it saves registers rather than time."""
        for statement in statements:
            self._write([statement], covered)
            self._checker.tally()
        self._checker.flush()
