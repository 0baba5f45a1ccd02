"""The accesses of a program's instructions, by the numbers that records know them by."""

from __future__ import annotations

import functools
import struct
from collections.abc import Hashable
from typing import NamedTuple

from ..engine.program import Program
from ..ir.code import Step
from ..ir.operations import Access
from .influence import Influence
from .records import KINDS, WRITE, Conflict, Kind, Strength, conflict


class Site(NamedTuple):
    """One access of one instruction."""

    number: int
    step: Step
    access: Access
    kind: Kind
    #: Its line in the source, or else in the PTX.
    place: str
    #: As the engine reads it.
    packed: bytes


@functools.cache
def _masks(kind: Kind) -> tuple[int, ...]:
    """Return the kinds that conflict with one; that no barrier orders; and that only do so afar."""
    conflicts = {other: conflict(other, kind) for other in KINDS}
    groups = (
        [other for other, how in conflicts.items() if how is not Conflict.NEVER],
        [other for other in conflicts if other.strength.is_asynchronous],
        [other for other, how in conflicts.items() if how is Conflict.ACROSS_BLOCKS],
    )
    return tuple(sum(1 << other for other in group) for group in groups)


class Sites:
    """One program's."""

    def __init__(self, program: Program) -> None:
        self._module, self._influence = program.module, program.derived(Influence)
        self.all: list[Site] = []
        self._found: dict[Hashable, Site] = {}

    def get(self, step: Step, access: Access, space: str, *, writes: bool, clustered: bool) -> Site:
        if (key := (step, access, space, writes, clustered)) not in self._found:
            kind = Kind(writes, self._strength(step, access, space, clustered))
            self._found[key] = self._add(step, access, kind)
        return self._found[key]

    def completed(self, site: Site) -> Site:
        """Return what an asynchronous copy counts as once its thread has waited for it."""
        if site.number not in self._found:
            kind = Kind(site.kind.writes, Strength.PLAIN)
            self._found[site.number] = self._add(site.step, site.access, kind)
        return self._found[site.number]

    def _add(self, step: Step, access: Access, kind: Kind) -> Site:
        number, place = len(self.all), self._module.place(step.instruction)
        fields = number, kind, *_masks(kind), access.verb == "write", kind == WRITE
        self.all.append(Site(number, step, access, kind, place, struct.pack("7q", *fields)))
        return self.all[-1]

    def _strength(self, step: Step, access: Access, space: str, clustered: bool) -> Strength:
        influence = self._influence
        if access.asynchronous:
            if access.strong:
                return Strength.REDUCING
            under_way = space == "shared" or access.verb == "write"
            return Strength.IN_FLIGHT if under_way else Strength.PLAIN
        if access.order in ("weak", "volatile") and space != "shared" and influence.guesses(step):
            return Strength.DEVICE
        if not access.strong:
            return Strength.PLAIN
        # To PTX it is atomic. But if no branch depends on it, it is data rather than a flag.
        if access.order == "volatile" and space != "shared" and not influence.decides(step):
            return Strength.VOLATILE
        if not is_wide(access.scope, clustered):
            return Strength.BLOCK
        return Strength.CLUSTER if access.scope == "cluster" else Strength.DEVICE


def is_wide(scope: str, clustered: bool) -> bool:
    """Return whether a scope goes beyond the block. A cluster's then counts as the device's."""
    return scope == "device" or (scope == "cluster" and clustered)
