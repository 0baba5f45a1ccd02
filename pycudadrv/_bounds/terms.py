"""Registers' values as formulas of those at the start of some code, to compute them there."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass

from .code import Code, Statement

_DEEPEST = 128
_INTEGER = re.compile(r"-?(?:0|[1-9]\d*)")


@dataclass(slots=True, eq=False)
class Formula:
    name: str
    sources: tuple[Term, ...]
    depth: int


#: Text is a constant, or a register's value at the start.
Term = Formula | str


def constant(term: Term) -> int | None:
    return int(term) if isinstance(term, str) and _INTEGER.fullmatch(term) else None


def without_offset(term: Term) -> tuple[Term, int]:
    """Split off what constants have been added."""
    offset = 0
    while isinstance(term, Formula) and term.name in ("add.s64", "add.s32", "add.u64", "add.u32"):
        if (step := constant(term.sources[1])) is None:
            break
        term, offset = term.sources[0], offset + step
    return term, offset


class Terms:
    """Follows statements in their order. Branches may only lead forwards."""

    def __init__(self) -> None:
        #: The registers that have been set. None is a value that cannot be known at the start.
        self.now: dict[str, Term | None] = {}
        self._formulas: dict[tuple[str, tuple[Term, ...]], Formula] = {}
        #: For each label that a branch has gone to, the registers that were set since.
        self._passed_over: dict[str, set[str]] = {}

    def __getitem__(self, operand: str) -> Term | None:
        return self.now.get(operand, operand)

    def follow(self, statement: Statement) -> None:
        if statement.label:
            self.now |= dict.fromkeys(self._passed_over.pop(statement.label, ()))
        elif statement.name.startswith("bra"):
            self._passed_over.setdefault(statement.operands, set())
            return
        term = self._term(statement)
        for target in statement.targets:
            self.now[target] = term
            for registers in self._passed_over.values():
                registers.add(target)

    def _term(self, statement: Statement) -> Term | None:
        if statement.sources is None:
            return None
        sources = tuple(term for each in statement.sources if (term := self[each]))
        if len(sources) < len(statement.sources):
            return None
        first = statement.sources[0]
        if statement.name.startswith("mov") and first[0] == "%" and first[-1].isdigit():
            return sources[0]
        depth = 1 + max(0 if isinstance(each, str) else each.depth for each in sources)
        if depth > _DEEPEST:
            return None
        key = statement.name, sources
        return self._formulas.get(key) or self._formulas.setdefault(key, Formula(*key, depth))


class Evaluator:
    """Writes the code for terms, with other registers in place of some."""

    def __init__(self, code: Code, replaced: Mapping[str, str] = {}) -> None:
        self._code = code
        self._known: dict[Term, str] = {**replaced}  # type: ignore[dict-item]

    def __call__(self, term: Term) -> str:
        if term not in self._known:
            if isinstance(term, str):
                return term
            self._known[term] = self._code.make(term.name, *map(self, term.sources))
        return self._known[term]
