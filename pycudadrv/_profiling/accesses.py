"""Finds uncoalesced accesses and bank conflicts."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from ..sim.engine.meter import addresses_of
from ..sim.ir.datatypes import Array
from .columns import plural
from .costs import WEIGHTS, Waste, used, waste
from .results import Line
from .runs import UNITS, RunCounts, SiteTraffic

#: Rows that start in the middle of a sector stay below this, and every second element does not.
_LEAST_RATIO = 1.9
#: Random words meet in banks by chance, up to about this often, and no padding helps.
_CHANCE_RATIO = 4
_MOST_STEPS = 8  # From one lane's address to the next, in a pattern that is not random.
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


def wastes(run: RunCounts, worst: Array) -> Iterator[Waste]:
    traffic = [each for each in run.traffic() if each.space in _KINDS]
    merged = _merged(run, traffic, worst)
    groups: defaultdict[tuple[Line, str, str], list[SiteTraffic]] = defaultdict(list)
    for each in traffic:
        steps = set(np.diff([*addresses_of(worst[each.number]).values()]))
        is_random = each.space == "shared" and len(steps) > _MOST_STEPS
        ratio = _CHANCE_RATIO if is_random else _LEAST_RATIO * merged.get(each, 1)
        # A fragment's layout is not the user's, and its other loads use the rest of each sector.
        is_fragment = each.space == "global" and str(each.site.step.instruction).startswith("wmma")
        if each.actual >= ratio * each.least and not is_fragment:
            groups[run.line_of(each.site.step.instruction), each.space, each.verb].append(each)
    totals = {space: used(run.total, space) for space in _KINDS}
    for (line, space, verb), group in groups.items():
        requests, actual, least = map(
            sum, zip(*((each.requests, each.actual, each.least) for each in group), strict=True)
        )
        if actual - least >= _LEAST_SHARE * totals[space]:
            unit, cost = UNITS[space], WEIGHTS[space] * (actual - least)
            what = f"{space} {plural(requests, verb)}"
            message = f"{{requests}} {what} took {{{unit}}} {unit}, where {{least}} would do"
            numbers = {"requests": requests, unit: actual, "least": least}
            found = waste(run, _KINDS[space], line, cost, message, _MENDS[space], **numbers)
            yield found._replace(site=max(group, key=lambda t: t.actual - t.least).number)


def _merged(run: RunCounts, traffic: list[SiteTraffic], worst: Array) -> dict[SiteTraffic, int]:
    """Return how many shared accesses the assembler is likely to join with each.

    It makes one vector of a thread's neighbouring words, whose conflicts the PTX overstates.
    """
    neighbours: defaultdict[object, dict[int, SiteTraffic]] = defaultdict(dict)
    for each in traffic:
        step, access, address, size = each.site
        if each.space == "shared" and step.instruction and not access.strong:
            key = run.listing.rank[step.instruction], address.register, each.verb, size
            neighbours[key][address.offset] = each
    counts: dict[SiteTraffic, int] = {}
    for group in neighbours.values():
        for offset, first in group.items():
            starts, size = addresses_of(worst[first.number]).values(), first.site.size
            for width in (8, 16):
                parts = range(offset, offset + width, size)
                if all(at in group for at in parts) and not any(at % width for at in starts):
                    counts |= {group[at]: max(len(parts), counts.get(group[at], 1)) for at in parts}
    return counts
