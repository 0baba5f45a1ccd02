"""Finds uncoalesced accesses and bank conflicts."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from ..sim.ir.datatypes import Array
from .costs import WEIGHTS, Waste, used, waste
from .results import Line
from .runs import UNITS, Run, Traffic

#: An array's rows that start anywhere cost up to half as much again, which is no fault of an index.
_LEAST_RATIO = 1.75
#: Of all that the kernel asks of the same memory.
_LEAST_SHARE = 0.1
_KINDS = {"global": "uncoalesced", "shared": "bank conflict"}
_MENDS = {
    "global": (
        "let consecutive threads of threadIdx.x touch consecutive elements, if need be by way of a "
        "tile in shared memory, or with an array for each member of a struct"
    ),
    "shared": (
        "spread a warp's addresses over the 32 banks of 4 bytes, as by padding each row of a tile: "
        "[32][33] for [32][32]"
    ),
}


def wastes(run: Run, worst: Array) -> Iterator[Waste]:
    traffic = [each for each in run.traffic() if each.space in _KINDS]
    merged = _merged(run, traffic, worst)
    groups: defaultdict[tuple[Line, str, str], list[Traffic]] = defaultdict(list)
    for each in traffic:
        if each.actual >= _LEAST_RATIO * each.least * merged.get(each, 1):
            groups[run.line_of(each.site.step.instruction), each.space, each.verb].append(each)
    totals = {space: used(run.total, space) for space in _KINDS}
    for (line, space, verb), group in groups.items():
        requests, actual, least = map(
            sum, zip(*((each.requests, each.actual, each.least) for each in group), strict=True)
        )
        if actual - least >= _LEAST_SHARE * totals[space]:
            unit, cost = UNITS[space], WEIGHTS[space] * (actual - least)
            message = (
                f"{{requests}} {space} {verb}s took {{{unit}}} {unit}, where {{least}} would do"
            )
            numbers = {"requests": requests, unit: actual, "least": least}
            found = waste(run, _KINDS[space], line, cost, message, _MENDS[space], **numbers)
            yield found._replace(site=max(group, key=lambda t: t.actual - t.least).number)


def _merged(run: Run, traffic: list[Traffic], worst: Array) -> dict[Traffic, int]:
    """Return how many shared accesses the assembler is likely to join with each.

    It makes one vector of a thread's neighbouring words, whose conflicts the PTX overstates.
    """
    neighbours: defaultdict[object, dict[int, Traffic]] = defaultdict(dict)
    for each in traffic:
        step, access, address, size = each.site
        if each.space == "shared" and step.instruction and not access.strong:
            key = run.listing.rank[step.instruction], address.register, each.verb, size
            neighbours[key][address.offset] = each
    counts: dict[Traffic, int] = {}
    for group in neighbours.values():
        for offset, first in group.items():
            sample, size = worst[first.number], first.site.size
            starts = [at for i, at in enumerate(sample["addresses"]) if sample["lanes"] >> i & 1]
            for width in (8, 16):
                parts = range(offset, offset + width, size)
                if all(at in group for at in parts) and not any(at % width for at in starts):
                    counts |= {group[at]: max(len(parts), counts.get(group[at], 1)) for at in parts}
    return counts
