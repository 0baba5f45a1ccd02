"""Decides where a function's checks go.

Straight code and loops are written twice. A test before them covers many accesses at once, and
chooses the copy without their checks. It may fail needlessly, since the other copy is exact.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from . import accesses, loops
from .checks import Check, Checker, Reporter
from .code import Body, Code, Statement, negated
from .merging import Group, Groups, all_inside
from .terms import Terms

_FEWEST_MERGED = 3  # Fewer accesses do not repay a second copy.
_MOST_GROUPS = 16  # The assembler may keep each one's address until it is used.
_BRANCHES = ("bra", "brx", "ret", "exit", "trap")
_TOGETHER = ("bar", "call", "activemask", "vote", "shfl", "setmaxnreg", "wgmma", "tcgen05")


def _must_be_single(statement: Statement, body: Body) -> bool:
    """Whether threads that came by different copies would miss each other, or it is in a call."""
    name, instruction = statement.name, statement.instruction
    if name.startswith(("st.param", "ld.param")):
        return not (instruction and body.flat.reads_argument(instruction))
    if accesses.is_warp_wide(statement):
        return bool(statement.guard)  # Otherwise the warp can vote on the copy.
    is_table = name.startswith((".call", ".branch"))
    return is_table or name.startswith(_TOGETHER) or ".sync" in name or ".aligned" in name


class Placer:
    def __init__(
        self, body: Body, checks: Mapping[Statement, Sequence[Check]], report: Reporter
    ) -> None:
        self._body, self._checks, self.code = body, checks, Code(body)
        self._checker = Checker(self.code, report)

    def function(self, statements: Sequence[Statement]) -> None:
        done = 0
        for start, end in loops.innermost(statements):
            inside = statements[start + 1 : end + 1]
            if any(map(self._bars_copying, inside)):
                continue
            if (loop := loops.Loop(inside, self._checks)).groups:
                self._blocks(statements[done : start + 1])
                self._loop(loop, statements[start].label, inside)
                done = end + 1
        self._blocks(statements[done:])

    def _bars_copying(self, statement: Statement) -> bool:
        """Code with volatile accesses may count on its warp staying together."""
        is_single = _must_be_single(statement, self._body) or accesses.is_warp_wide(statement)
        return is_single or ".volatile" in statement.name or statement.name.startswith("brx")

    def _loop(self, loop: loops.Loop, head: str, inside: Sequence[Statement]) -> None:
        code, exact, end = self.code, self._body.label(), self._body.label()
        loop.write_test(code, exact)
        for label, covered in ((self._body.label(), _covered(loop.groups)), (exact, set())):
            names = {each.label: self._body.label() for each in inside if each.label} | {
                head: label
            }
            code.place(label)
            self._blocks([each.renamed(names) for each in inside], covered)
            if covered:
                code.jump(end)
        code.place(end)

    def _blocks(self, statements: Iterable[Statement], covered: set[Check] | None = None) -> None:
        """Cut the code into straight pieces. The checks in `covered` have been made already."""
        piece: list[tuple[Statement, list[Check]]] = []
        terms, groups = Terms(), Groups()
        for statement in statements:
            checks = [
                each for each in self._checks.get(statement, ()) if each not in (covered or ())
            ]
            is_border = (
                statement.label
                or statement.name.startswith(_BRANCHES)
                or _must_be_single(statement, self._body)
            )
            if piece and (is_border or len(groups) >= _MOST_GROUPS):
                self._piece(piece, [*groups])
                piece, terms, groups = [], Terms(), Groups()
            if is_border:
                self._piece([(statement, checks)], [])
                continue
            piece.append((statement, checks))
            for check in checks:
                groups.add(check, terms)
            terms.follow(statement)
        self._piece(piece, [*groups])

    def _piece(
        self, piece: Sequence[tuple[Statement, list[Check]]], groups: Sequence[Group]
    ) -> None:
        code, checker, covered = self.code, self._checker, _covered(groups)
        is_copied = len(covered) >= _FEWEST_MERGED
        if is_copied:
            fits, exact, end = all_inside(code, groups), self._body.label(), self._body.label()
            if any(accesses.is_warp_wide(statement) for statement, _ in piece):
                fits = code.make("vote.sync.all.pred", fits, -1)
            code.jump(exact, negated(fits))
            for statement, checks in piece:
                checker.add(statement, [each for each in checks if each not in covered])
            checker.flush()
            code.jump(end)
            code.place(exact)
        for statement, checks in piece:
            checker.add(statement, checks)
            if is_copied:  # This copy only runs after a mistake, so it saves registers, not time.
                checker.flush()
        checker.flush()
        if is_copied:
            code.place(end)


def _covered(groups: Iterable[Group]) -> set[Check]:
    return {check for group in groups for check in group.checks}
