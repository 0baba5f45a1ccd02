"""Registers' values as formulas of those at the start of some code, to compute them there."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from .code import Code, Statement
from .flow import Flow

_DEEPEST = 128
_INTEGER = re.compile(r"-?(?:0|[1-9]\d*)")
_CONSTANT_SUMS = ("add.s64", "add.s32", "add.u64", "add.u32")


@dataclass(slots=True, eq=False)
class Formula:
    name: str
    sources: tuple[Term, ...]
    depth: int


#: Text is a constant, or a register's value at the start.
Term = Formula | str


@dataclass(slots=True, eq=False)
class Path:
    """The branches that lead to a statement."""

    #: What holds for each thread that comes here, or "" for nothing.
    condition: Term = ""
    #: Whether that is all that it takes.
    is_exact: bool = True
    #: The path up to the last branch, and the one that goes the other way there.
    parent: Path | None = None
    sibling: Path | None = None

    def chain(self) -> list[Path]:
        found = [self]
        while found[-1].parent:
            found.append(found[-1].parent)
        return found


def _joined(paths: Sequence[Path]) -> Path:
    left = set[Path]()
    for each in paths:
        while each.parent and each.sibling in left:
            left.remove(each.sibling)
            each = each.parent
        left.add(each)
    if len(left) == 1:
        return left.pop()
    chains = [each.chain() for each in left]
    shared = set.intersection(*map(set, chains)) if chains else set()
    common = next((each for each in chains[0] if each in shared), Path()) if chains else Path()
    return Path(common.condition, False, common)


def constant(term: Term) -> int | None:
    return int(term) if isinstance(term, str) and _INTEGER.fullmatch(term) else None


def without_offset(term: Term) -> tuple[Term, int]:
    """Split off what constants have been added."""
    offset = 0
    while isinstance(term, Formula) and term.name in _CONSTANT_SUMS:
        if (step := constant(term.sources[1])) is None:
            break
        term, offset = term.sources[0], offset + step
    return term, offset


class Terms:
    """Follows statements in their order. Branches may only lead forwards."""

    def __init__(self) -> None:
        #: The registers that have been set. None is a value that cannot be known at the start.
        self._now: dict[str, Term | None] = {}
        self._formulas: dict[tuple[str, tuple[Term, ...]], Formula] = {}
        self._assigned: list[str] = []
        #: For each label ahead: the assignments before the first branch to it, and all its paths.
        self._jumps: dict[str, tuple[int, list[Path]]] = {}
        self.path, self._falls_through = Path(), True

    def __getitem__(self, operand: str) -> Term | None:
        if operand[:1] == "!":
            return (term := self[operand[1:]]) and self._formula("not.pred", term)
        return self._now.get(operand, operand)

    def both(self, first: Term, second: Term) -> Term | None:
        return self._formula("and.pred", first, second) if first and second else first or second

    def follow(self, statement: Statement) -> None:
        if statement.label:
            self._arrive(statement.label)
        elif statement.is_branch or statement.name.startswith(("ret", "exit", "trap", "brx")):
            self._leave(statement)
        elif statement.targets:
            self._now |= dict.fromkeys(statement.targets, self._term(statement))
            self._assigned += statement.targets

    def _arrive(self, label: str) -> None:
        seen, paths = self._jumps.pop(label, (len(self._assigned), []))
        self._now |= dict.fromkeys(self._assigned[seen:])  # A branch has passed over these.
        self.path = _joined(paths + [self.path] * self._falls_through)
        self._falls_through = True

    def _leave(self, statement: Statement) -> None:
        taken = parent = self.path
        if statement.guard:
            guard = self[statement.guard]
            ways = (guard, guard and self._formula("not.pred", guard))
            conditions = [each and self.both(parent.condition, each) for each in ways]
            taken, self.path = (
                Path(each or parent.condition, parent.is_exact and bool(each), parent)
                for each in conditions
            )
            taken.sibling, self.path.sibling = self.path, taken
        else:
            self._falls_through = False
        if statement.is_branch:
            self._jumps.setdefault(statement.operands, (len(self._assigned), []))[1].append(taken)

    def _term(self, statement: Statement) -> Term | None:
        if statement.sources is None:
            return None
        sources = [term for each in statement.sources if (term := self[each])]
        if len(sources) < len(statement.sources):
            return None
        first = statement.sources[0]
        if statement.name.startswith("mov") and first[0] == "%" and first[-1].isdigit():
            return sources[0]
        return self._formula(statement.name, *sources)

    def _formula(self, name: str, *sources: Term) -> Formula | None:
        depth = 1 + max(0 if isinstance(each, str) else each.depth for each in sources)
        if depth > _DEEPEST:
            return None
        return self._formulas.setdefault((name, sources), Formula(name, sources, depth))


class FunctionTerms(Terms):
    """Follows a whole function, with its loops."""

    def __init__(self, statements: Sequence[Statement]) -> None:
        super().__init__()
        self._flow, self._passed = Flow(statements), set[str]()
        counts = Counter(name for each in statements for name in each.targets)
        self._now = dict.fromkeys(counts)
        self._varying = {name for name, count in counts.items() if count > 1}
        self._places = {each.label: at for at, each in enumerate(statements) if each.label}
        self._forgotten = 0

    def _arrive(self, label: str) -> None:
        super()._arrive(label)
        self._passed.add(label)
        if not self._flow.is_entered_within(label, 0, self._places[label]):
            # A register that is set in one place has that value wherever it has any.
            self._now |= dict.fromkeys(
                self._varying.intersection(self._assigned[self._forgotten :])
            )
            self._forgotten = len(self._assigned)
            if self._flow.loop_end(label) is None:
                self.path = Path(is_exact=False)

    def _leave(self, statement: Statement) -> None:
        if not (statement.is_branch and statement.operands in self._passed):  # Loops do end.
            super()._leave(statement)


class Evaluator:
    """Writes the code for terms, with other registers in place of some."""

    def __init__(self, code: Code, replaced: Mapping[str, str] = {}) -> None:
        self._code, self._replaced = code, replaced
        self._known: dict[Formula, str] = {}

    def __call__(self, term: Term) -> str:
        if isinstance(term, str):
            return self._replaced.get(term, term)
        if term not in self._known:
            self._known[term] = self._code.make(term.name, *map(self, term.sources))
        return self._known[term]
