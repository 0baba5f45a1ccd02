"""All that is worth telling about a kernel's launches."""

from __future__ import annotations

import math
from collections.abc import Iterator

from ..sim.ir.datatypes import Array
from . import accesses, divergence, precision, resources
from .costs import Waste, cost_of, costliest_first, waste
from .runs import RunCounts

#: What wastes less than this share of a kernel's cost is not worth a change.
_LEAST_SHARE = 0.01


def wastes(run: RunCounts, worst: Array) -> list[Waste]:
    found = [*_nans(run), *accesses.wastes(run, worst), *divergence.wastes(run)]
    found += *precision.wastes(run), *resources.wastes(run)
    least = _LEAST_SHARE * cost_of(run.total)
    return costliest_first(each for each in found if each.cost >= least)


def _nans(run: RunCounts) -> Iterator[Waste]:
    """A wrong result comes before any slowness."""
    message = "operands that were not NaN gave a NaN, in {nans} of its results"
    mend = "look for 0 / 0, inf - inf, 0 * inf, or the root or logarithm of a negative number"
    for line, counts in run.lines.items():
        if counts.nans:
            yield waste(run, "nan", line, math.inf, message, mend, nans=counts.nans)
