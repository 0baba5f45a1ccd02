"""Where each register's value may go, read from the code alone."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING

from ..flow import Block, Step

if TYPE_CHECKING:
    from ..program import Program

_Edges = defaultdict[Hashable, set[Hashable]]
_OWN_SPACES = ("shared", "local")


def _reach(edges: _Edges, starts: Iterable[Hashable]) -> set[Hashable]:
    found = set(starts)
    pending = list(found)
    while pending:
        new = edges.get(pending.pop(), set()) - found
        found |= new
        pending += new
    return found


class Influence:
    def __init__(self, program: Program) -> None:
        self._program = program
        #: What each register is computed from.
        self._sources: _Edges = defaultdict(set)
        steps = [step for block in program.blocks for step in block.steps]
        for step in steps:
            if step.instruction and not step.accesses:
                self._link(step.writes, step.reads)
        for block in program.blocks:
            self._add_transfer(block)
        for call in program.calls:
            for target, source in call.moves():
                self._link([target], [source] if source else [])
        accesses = [step for step in steps if step.accesses]
        for step in accesses:
            self._add_memory(step)
        deciding = [register for block in program.blocks for register in block.decides]
        self._deciding = _reach(self._sources, deciding)
        self._used = _reach(self._sources, [*deciding, *(r for s in accesses for r in s.reads)])
        expected = [each for step in accesses for each in step.accesses[0].expected]
        self._guessing = _reach(self._sources, expected)
        #: Whether threads of a block order their accesses by anything but `__syncthreads()`.
        self.subtle = program.subtle or any(
            access.strong or access.asynchronous for step in accesses for access in step.accesses
        )

    def _link(self, targets: Iterable[Hashable], sources: Iterable[Hashable]) -> None:
        for target in targets:
            self._sources[target].update(sources)

    def _add_transfer(self, block: Block) -> None:
        if block.instruction and block.instruction.opcode not in ("call", "ret"):
            self._link(block.writes, block.reads)

    def _add_memory(self, step: Step) -> None:
        """A value that is put in shared or local memory may come out of any load from there."""
        for access in step.accesses:
            generic = access.space == "generic" and not self._program.arguments_of(step)
            spaces = [space for space in _OWN_SPACES if generic or space == access.space]
            self._link(step.writes, spaces)
            self._link(spaces, step.reads - step.addresses)

    def decides(self, step: Step) -> bool:
        """Return whether the result may choose a branch, as a flag's value does."""
        return not self._deciding.isdisjoint(step.writes)

    def guesses(self, step: Step) -> bool:
        """Return whether a compare-and-swap checks the result, so that a stale one does no harm."""
        return not self._guessing.isdisjoint(step.writes)

    def is_used(self, step: Step) -> bool:
        return not self._used.isdisjoint(step.writes)
