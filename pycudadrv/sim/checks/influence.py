"""Where each register's value may go, read from the code alone."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Hashable, Iterable

from ..._image import origins
from ..engine.program import Program
from ..ir.code import Block, Step, Switch

_Edges = defaultdict[Hashable, set[Hashable]]
_OWN_SPACES = ("shared", "local")
_REPEATED = 2048  # Tracing every call of a debug build apart would take longer than running it.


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
            self._add_ending(block)
        accesses = [step for step in steps if step.accesses]
        for step in accesses:
            self._add_memory(step)
        deciding = [register for block in program.blocks for register in block.decides]
        self._deciding = _reach(self._sources, deciding)
        self._used = _reach(self._sources, [*deciding, *(r for s in accesses for r in s.reads)])
        expected = [each for step in accesses for each in step.accesses[0].expected]
        self._guessing = _reach(self._sources, expected)
        self._steering = _reach(
            self._sources, [*deciding, *(r for s in accesses for r in s.addresses)]
        )
        self.has_releases = any(
            access.releases for step in accesses for access in step.accesses
        ) or any(
            step.instruction and step.instruction.opcode in ("fence", "membar") for step in steps
        )

    @functools.cached_property
    def _origins(self) -> origins.Origins | None:
        module, kernel = self._program.module, self._program.kernel.function
        return origins.trace(module.outline, kernel, lambda f: module.body(f.name), _REPEATED)

    def arguments_of(self, step: Step) -> set[int]:
        """Return the arguments that a step's address is made from: none, unless all are known."""
        traced, parameters = self._origins, self._program.kernel.function.parameters
        found = traced.accesses.get(step.instruction, ()) if traced and step.instruction else ()
        # An asynchronous copy has an address in shared memory as well.
        if any(access.space == "shared" for access in step.accesses):
            found = {each for each in found if each.kind != "shared"}
        known = all(
            each.kind == "argument" and not each.loaded and parameters[each.number].size == 8
            for each in found
        )
        return {each.number for each in found} if known else set()

    def _link(self, targets: Iterable[Hashable], sources: Iterable[Hashable]) -> None:
        for target in targets:
            self._sources[target].update(sources)

    def _add_ending(self, block: Block) -> None:
        if not isinstance(block.ending, Switch):
            self._link(block.writes, block.reads)
            return
        for edge in block.ending.edges:
            for target, source in edge.moves:
                self._link([target], [source])

    def _add_memory(self, step: Step) -> None:
        """A value that is put in shared or local memory may come out of any load from there."""
        for access in step.accesses:
            generic = access.space == "generic" and not self.arguments_of(step)
            spaces = [space for space in _OWN_SPACES if generic or space == access.space]
            self._link(step.writes, spaces)
            self._link(spaces, step.reads - step.addresses)

    def decides(self, step: Step) -> bool:
        """Return whether the result may choose a branch, as a flag's value does."""
        return not self._deciding.isdisjoint(step.writes)

    def steers(self, step: Step) -> bool:
        """Return whether the result may choose a branch or an address."""
        return not self._steering.isdisjoint(step.writes)

    def guesses(self, step: Step) -> bool:
        """Return whether a compare-and-swap checks the result, so that a stale one does no harm."""
        return not self._guessing.isdisjoint(step.writes)

    def is_used(self, step: Step) -> bool:
        return not self._used.isdisjoint(step.writes)
