"""The threads and blocks that a tree needs for segments of given lengths."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from .. import CudaDevice
from ._mappings import BLOCK_AXES, THREAD_AXES, WARP
from ._tree import SCOPES, Tree, TreeNode

#: Several such blocks share a multiprocessor, so one computes while another waits.
_USUAL_THREADS = 256

Dims = tuple[int, ...]
Lengths = Mapping[str, int]


class _Demand(NamedTuple):
    """What a loop, or all the loops on an axis, must have and could use."""

    least: int = 1
    most: int = 1
    node: TreeNode | None = None  # The one that sets `least`.

    def merge(self, other: _Demand) -> _Demand:
        needier = other if other.least > self.least else self
        return _Demand(needier.least, max(self.most, other.most), needier.node)


class Shapes:
    """Raises `IllegalArgumentException`, naming the statement, where no launch would do."""

    def __init__(
        self, tree: Tree, device: CudaDevice, max_threads: int | None, max_blocks: int | None
    ) -> None:
        limit = device.get_attribute
        self._block_limits = [limit(device.ATTRIBUTE_MAX_BLOCK_DIM_X + i) for i in range(3)]
        self._grid_limits = [limit(device.ATTRIBUTE_MAX_GRID_DIM_X + i) for i in range(3)]
        self._max_threads, self._max_blocks = max_threads, max_blocks
        self.ceiling = max_threads or limit(device.ATTRIBUTE_MAX_THREADS_PER_BLOCK)
        self._loops = [node for node in tree.nodes if node.dealing.axes]
        self._warp_barrier = next((n for n in tree.nodes if n.scope == SCOPES["warp"]), None)
        many_blocks = any(node.dealing.block for node in self._loops)
        self._usual = max_threads or (_USUAL_THREADS if many_blocks else self.ceiling)

        smallest = dict.fromkeys(tree.program.indices, 1)
        block = self.block(smallest)
        self.grid(smallest, block)
        open_ended = {node.dealing.thread for node in self._loops if _follows_length(node)}
        #: The extents that no lengths change, which the compiler may therefore know.
        self.fixed: dict[str, int] = {}
        for axis, extent in zip(THREAD_AXES, block, strict=True):
            least, most, _ = self._threads_along(axis, smallest)
            if not open_ended or (axis not in open_ended and least == most):
                self.fixed[axis] = extent

    def block(self, lengths: Lengths, usual: int | None = None, ceiling: int | None = None) -> Dims:
        """Return the threads of a block: `usual` at most, unless the mappings need more."""
        usual, ceiling = usual or self._usual, ceiling or self.ceiling
        for node in self._loops:
            _require_room(node, most_trips(node) or longest(node, lengths))
        demands = [self._threads_along(axis, lengths) for axis in THREAD_AXES]
        limit = f"{'max_threads is' if self._max_threads else 'the device allows'} {ceiling}"
        _require(demands, self._block_limits, "threads", ceiling, limit)
        # Narrower rows than a warp would waste most of each memory transaction.
        others = demands[1].least * demands[2].least
        usual = max(usual, min(WARP, ceiling // others) * others)
        return _grow(demands, self._block_limits, min(usual, ceiling), WARP)

    def grid(self, lengths: Lengths, block: Dims, usual: int | None = None) -> Dims:
        """Return the blocks of a launch: `usual` at most, unless the mappings need more."""
        demands = [_Demand()] * 3
        for node in (node for node in self._loops if node.dealing.block):
            dealing, axis = node.dealing, BLOCK_AXES.index(node.dealing.block)
            each = (dealing.threads or block[axis]) if dealing.thread else 1
            most = dealing.blocks or _parts(longest(node, lengths), each)
            least = most if dealing.direct or dealing.blocks else 1
            demands[axis] = demands[axis].merge(_Demand(least, most, node))
        ceiling = self._max_blocks or math.prod(self._grid_limits)
        _require(demands, self._grid_limits, "blocks", ceiling, f"max_blocks is {ceiling}")
        return _grow(demands, self._grid_limits, min(usual or ceiling, ceiling), 1)

    def reach(self, grid: Dims, block: Dims) -> int:
        """Return the longest stride of a loop over blocks."""
        spanned = {node.dealing.block for node in self._loops if node.dealing.thread}
        return max(
            blocks * (threads if axis in spanned else 1)
            for axis, blocks, threads in zip(BLOCK_AXES, grid, block, strict=True)
        )

    def _threads_along(self, axis: str, lengths: Lengths) -> _Demand:
        demand = _Demand()
        for node in (node for node in self._loops if node.dealing.thread == axis):
            # A tile counts as full, so that the block does not depend on the lengths.
            dealing, trips = node.dealing, most_trips(node) or longest(node, lengths)
            least, most = trips, _parts(trips, dealing.blocks or 1)
            if dealing.block:
                blocks = self._grid_limits[THREAD_AXES.index(axis)]
                least = _parts(trips, dealing.blocks or min(blocks, self._max_blocks or blocks))
            if dealing.threads:
                least = most = dealing.threads
            elif not dealing.direct:
                least = 1
            demand = demand.merge(_Demand(least, most, node))
        if self._warp_barrier and axis == THREAD_AXES[0]:
            # Whole warps, none of which spans two rows.
            least, most = (_parts(n, WARP) * WARP for n in demand[:2])
            return _Demand(least, most, self._warp_barrier if demand.least < WARP else demand.node)
        return demand


def most_trips(node: TreeNode) -> int | None:
    """Return a loop's iterations when its tile is full, or None if it is in no tile."""
    sizes = [outer.size for outer in node.ancestors if outer.size and outer.index == node.index]
    return _parts(min(sizes), node.size or 1) if sizes else None


def longest(node: TreeNode, lengths: Lengths) -> int:
    """Return the most iterations that a loop makes."""
    assert node.index
    trips = _parts(lengths[node.index], node.size or 1)
    return min(trips, most_trips(node) or trips)


def _require_room(node: TreeNode, trips: int) -> None:
    dealing = node.dealing
    threads = dealing.threads if dealing.thread else 1
    blocks = dealing.blocks if dealing.block else 1
    if dealing.direct and threads and blocks and trips > threads * blocks:
        node.refuse(
            f"it has {trips} iterations, and the mapping has room for {threads * blocks}; use "
            f"{dealing.name.replace('direct', 'loop')}, or smaller tiles"
        )


def _follows_length(node: TreeNode) -> bool:
    return bool(node.dealing.thread and not node.dealing.threads and not most_trips(node))


def _parts(count: int, size: int) -> int:
    return max(1, -(-count // size))


def _require(
    demands: Sequence[_Demand], limits: Sequence[int], unit: str, ceiling: int, why: str
) -> None:
    def refuse(guilty: Sequence[_Demand], need: str, limit: str) -> None:
        first, *others = [each.node for each in guilty if each.node]
        company = "".join(f"with {node.head} " for node in others)
        if first.dealing.direct and not (first.dealing.threads or first.dealing.blocks):
            fix = f"use {first.dealing.name.replace('direct', 'loop')}, or smaller tiles"
        else:
            fix = "ask for fewer" if first.dealing.axes else "a warp's barrier needs rows of 32"
        first.refuse(f"{company}it needs {need}, and {limit}; {fix}")

    for axis, demand, limit in zip("xyz", demands, limits, strict=True):
        if demand.least > limit:
            refuse([demand], f"{demand.least} {unit} along {axis}", f"the device allows {limit}")
    if math.prod(demand.least for demand in demands) > ceiling:
        guilty = [demand for demand in demands if demand.least > 1]
        refuse(guilty, " x ".join(str(each.least) for each in guilty) + f" {unit}", why)


def _grow(demands: Sequence[_Demand], limits: Sequence[int], budget: int, grain: int) -> Dims:
    """Start from what is needed, and give what is left of the budget to x, then y, then z."""
    extents = [demand.least for demand in demands]
    for axis, (least, most, _) in enumerate(demands):
        room = min(budget // (math.prod(extents) // least), limits[axis])
        if axis == 0 and room > grain:
            room -= room % grain
        extents[axis] = max(least, min(most, room))
    return tuple(extents)
