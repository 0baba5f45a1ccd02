"""One scale for unlike kinds of work, by which findings are ordered and lines are shaded.

Its unit is a warp's instruction. The weights are rough ratios of throughput, and predict no time.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from .._image.ptx_body import Instruction
from .results import COUNTS, Line, ProfileCounts, ProfileFinding
from .runs import RunCounts

#: Of a sector, or in shared memory a wavefront.
WEIGHTS = {"global": 8, "local": 4, "shared": 4}
FLOAT64_WEIGHT = 8


class Waste(NamedTuple):
    finding: ProfileFinding
    cost: float
    #: For an access, the number of its site.
    site: int | None = None


def waste(
    run: RunCounts,
    kind: str,
    at: Line | Instruction | None,
    cost: float,
    message: str,
    mend: str,
    **numbers: int,
) -> Waste:
    """`message` has a field for each of the numbers. Without a place, it is the kernel's line."""
    line = at if isinstance(at, tuple) else run.line_of(at)
    text = message.format_map({name: f"{number:,}" for name, number in numbers.items()})
    return Waste(ProfileFinding(kind, run.program.name, *line, text, mend, numbers), cost)


def costliest_first(wastes: Iterable[Waste]) -> list[Waste]:
    return sorted(wastes, key=lambda each: -each.cost)


def used(counts: ProfileCounts, space: str, prefix: str = "") -> int:
    """Return the sectors or wavefronts of a space; or with the prefix "least_", their least."""
    names = (name for name in COUNTS if name.startswith(prefix + space))
    return sum(getattr(counts, name) for name in names if not name.endswith("requests"))


def cost_of(counts: ProfileCounts) -> int:
    memory = sum(weight * used(counts, space) for space, weight in WEIGHTS.items())
    return counts.instructions + (FLOAT64_WEIGHT - 1) * counts.float64_instructions + memory
