"""Finds the branches that leave many of their warps' lanes idle."""

from __future__ import annotations

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator

from ..sim.ir.code import Block, Routine
from .costs import Waste, waste
from .results import Line
from .runs import RunCounts

#: Of the kernel's instructions; and in instructions.
_LEAST_SHARE, _LEAST_WASTE = 0.1, 12
_MESSAGE = (
    "warps split here {splits} times, and idle lanes cost {wasted} of {instructions} instructions"
)
_MEND = (
    "make the condition or the number of turns the same for the 32 threads of a warp, as by "
    "sorting the work or giving it to consecutive threads"
)


def wastes(run: RunCounts) -> Iterator[Waste]:
    sizes = Counter(run.listing.rank.values())
    lanes, warps, idle, splits = zip(*run.blocks.tolist(), strict=True)
    wasted: defaultdict[Line, float] = defaultdict(float)
    branches: defaultdict[Line, set[int]] = defaultdict(set)
    for rank, branch in _causes(run).items():
        # One thread that writes its warp's result is no waste, unless it has a loop to run.
        if lanes[rank] > warps[rank] or warps[rank] > warps[branch.rank]:
            line = run.line_of(branch.instruction)
            wasted[line] += idle[rank] * sizes[rank] / 32
            branches[line].add(branch.rank)
    total = run.total.instructions
    for line, cost in wasted.items():
        if cost >= max(_LEAST_SHARE * total, _LEAST_WASTE):
            count = sum(splits[rank] for rank in branches[line])
            numbers = {"splits": count, "wasted": round(cost), "instructions": total}
            yield waste(run, "divergence", line, cost, _MESSAGE, _MEND, **numbers)


def _causes(run: RunCounts) -> dict[int, Block]:
    """Return whom to blame for each block's idle lanes: the branch that most often splits warps."""
    splits, program, causes = run.blocks["splits"].tolist(), run.program, dict[int, Block]()
    callees: dict[object, list[Routine]] = {
        c.instruction: [*c.callees.values()] for c in program.calls
    }
    branches = [block for block in program.blocks if splits[block.rank]]
    for branch in sorted(branches, key=lambda each: -splits[each.rank] / run.warps[each.rank]):
        region = _region(branch)
        sides = sum(
            each in region and bool(each.steps or each.instruction) for each in branch.successors
        )
        # A test of bounds has one side, and splits only the warps at an edge.
        if sides < 2 and branch not in region and 2 * splits[branch.rank] <= run.warps[branch.rank]:
            continue
        pending = [each for block in region for each in callees.get(block.instruction, ())]
        called = set[Routine]()
        while pending:
            if (routine := pending.pop()) not in called:
                called.add(routine)
                pending += routine.callees
        for block in region.union(*(routine.blocks for routine in called)):
            causes.setdefault(block.rank, branch)
    return causes


def _region(branch: Block) -> set[Block]:
    """Return the blocks that some of a branch's threads run before all are together again."""
    region, ahead = set[Block](), {each.rank: each for each in branch.successors}
    ranks, have_left = sorted(ahead), False
    while len(ranks) + have_left > 1:
        block = ahead.pop(heapq.heappop(ranks))
        if block.successors or block.steps:
            region.add(block)
        have_left |= not block.successors
        for each in block.successors:
            if each not in region and each.rank not in ahead:
                ahead[each.rank] = each
                heapq.heappush(ranks, each.rank)
    return region
