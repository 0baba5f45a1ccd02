"""The counts of a kernel's launches, and their sums by line."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._backend.protocol import Shape
from .._image.ptx_body import Instruction
from ..sim.engine.meter import SPACES, ProbedAccess, Probes
from ..sim.engine.program import Program
from ..sim.ir.code import Routine
from ..sim.ir.datatypes import Array
from .listing import Listing, is_float64
from .results import COUNTS, CountsByLine, Line, ProfileCounts

UNITS = {"global": "sectors", "local": "sectors", "shared": "wavefronts"}
_VERBS = {"read": "load", "write": "store"}


@dataclass(frozen=True)
class SiteTraffic:
    """What one access of one instruction asked of one space."""

    number: int
    site: ProbedAccess
    space: str
    requests: int
    actual: int
    least: int

    @property
    def verb(self) -> str:
        return _VERBS.get(self.site.access.verb, "atomic")


@dataclass(eq=False)
class RunCounts:
    """One launch, or the sum of several. The arrays are a `Meter`'s."""

    program: Program
    shapes: Sequence[Shape]
    blocks: Array
    costs: Array
    #: By operation.
    nans: Counter[int]

    @property
    def listing(self) -> Listing:
        return self.program.derived(Listing)

    @cached_property
    def warps(self) -> list[int]:
        """By rank."""
        return list(self.blocks["warps"].tolist())

    def traffic(self) -> Iterator[SiteTraffic]:
        sites = self.program.derived(Probes).sites
        for number, space in np.argwhere(self.costs["requests"]).tolist():
            site, (requests, actual, least) = sites[number], self.costs[number, space].item()
            requests *= not site.access.request.continues
            yield SiteTraffic(number, site, SPACES[space], requests, actual, least)

    def _callers(self, routine: Routine) -> dict[Instruction, int]:
        """Return how many warps made each call of a function."""
        rank = self.listing.rank
        calls = (
            each.instruction for each in self.program.calls if routine in each.callees.values()
        )
        return {each: n for each in calls if each in rank and (n := self.warps[rank[each]])}

    def line_of(self, instruction: Instruction | None) -> Line:
        """In a function of the toolkit's, that is the line which called it most."""
        for _ in self.program.routines:  # Which bounds the search among recursive ones.
            owner = self.listing.owner[instruction] if instruction else self.listing.start
            if isinstance(owner, tuple):
                return owner
            callers = self._callers(owner)
            instruction = max(callers, key=callers.__getitem__, default=None)
        return self.listing.start

    def _by_instruction(self) -> Iterator[tuple[Instruction | None, dict[str, int]]]:
        lanes = self.blocks["lanes"].tolist()
        for instruction, rank in self.listing.rank.items():
            if warps := self.warps[rank]:
                counts = {"instructions": warps, "active_lanes": lanes[rank]}
                yield (
                    instruction,
                    counts | {"float64_instructions": warps * is_float64(instruction)},
                )
        for operation, count in self.nans.items():
            yield self.program.code.operation_list[operation][0].instruction, {"nans": count}
        for each in self.traffic():
            name, unit = f"{each.space}_{each.verb}", UNITS[each.space]
            names = f"{name}_requests", f"{name}_{unit}", f"least_{name}_{unit}"
            numbers = each.requests, each.actual, each.least
            yield each.site.step.instruction, dict(zip(names, numbers, strict=True))

    @cached_property
    def lines(self) -> CountsByLine:
        owner, start = self.listing.owner, self.listing.start
        sums: defaultdict[Line | Routine, Counter[str]] = defaultdict(Counter)
        for instruction, counts in self._by_instruction():
            sums[owner[instruction] if instruction else start].update(counts)
        # The lines that call a function of the toolkit's share its counts. Callees come first.
        for routine in self.program.routines:
            left, callers = sums.pop(routine, Counter()), self._callers(routine)
            remaining = sum(callers.values())
            for call, warps in callers.items() if left else ():
                share = Counter({name: n * warps // remaining for name, n in left.items()})
                left, remaining = left - share, remaining - warps
                sums[owner[call]] += share
        for routine in self.program.routines:  # What recursion has handed back.
            sums[start] += sums.pop(routine, Counter())
        found = ((line, counts) for line, counts in sums.items() if isinstance(line, tuple))
        return CountsByLine({line: _counts(each) for line, each in sorted(found) if each})

    @cached_property
    def total(self) -> ProfileCounts:
        lines = self.lines.values()
        return ProfileCounts(*(sum(getattr(each, name) for each in lines) for name in COUNTS))


def _counts(named: Counter[str]) -> ProfileCounts:
    return ProfileCounts(*(named[name] for name in COUNTS))


def summed(runs: Sequence[RunCounts]) -> RunCounts:
    """The runs are of one program."""
    blocks, costs, nans = (
        np.zeros_like(runs[0].blocks),
        np.zeros_like(runs[0].costs),
        Counter[int](),
    )
    for run in runs:
        blocks.view(np.int64)[:] += run.blocks.view(np.int64)
        costs.view(np.int64)[:] += run.costs.view(np.int64)
        nans += run.nans
    return RunCounts(
        runs[0].program, [shape for run in runs for shape in run.shapes], blocks, costs, nans
    )
