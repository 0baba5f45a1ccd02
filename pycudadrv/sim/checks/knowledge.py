"""What releases have published, as a graph that only grows.

A leaf says that one thread's accesses, and those that barriers had ordered before it, are done.
Any other node joins two earlier ones. A thread or a flag holds one node, and knows all the leaves
below it. Unlike a vector clock's, a join's cost does not grow with the grid; the price is a search,
which only accesses that collide need.
"""

from __future__ import annotations

from collections import deque

import numpy as np

from ..engine._loop import BLOCK_SHIFT
from ..ir.datatypes import Array

# A leaf has the negated number of its facts on the right. The nodes of a chain each contain all
# its earlier ones.
_LEFT, _RIGHT, _CHAIN, _BORN = range(4)
#: A multiple of this, added to a thread's number, names some of its asynchronous accesses, which
#: it does not order by itself.
COPIES = 1 << 48
_MANY = 32
_MOST_REMEMBERED, _WORTH_TAKING_OVER = 1 << 20, 64


def _room(table: Array, rows: int) -> Array:
    if rows <= len(table):
        return table
    grown = np.zeros((2 * rows, table.shape[1]), table.dtype)
    grown[: len(table)] = table
    return grown


class _Search:
    """The leaves below one node, as far as they have been needed: the nearest first."""

    def __init__(self, node: int) -> None:
        self.queue, self.seen = deque([node]), {node}
        self.too_old: list[int] = []
        self.floor = 0  # All of `too_old` were made before this time.
        self.threads: dict[int, int] = {}
        self.warps: dict[int, int] = {}
        self.warp_reads: dict[int, int] = {}
        self.blocks: dict[int, int] = {}

    def covers(self, thread: int, time: int, *, read: bool) -> bool:
        return (
            time <= self.blocks.get(thread >> BLOCK_SHIFT, 0)
            or time <= self.threads.get(thread, 0)
            or time <= (self.warp_reads if read else self.warps).get(thread >> 5, 0)
        )

    def learn(self, thread: int, own: int, warp: int, warp_reads: int, block: int) -> None:
        for times, key, time in (
            (self.threads, thread, own),
            (self.warps, thread >> 5, warp),
            (self.warp_reads, thread >> 5, warp_reads),
            (self.blocks, thread >> BLOCK_SHIFT, block),
            (self.threads, ~(thread % COPIES >> BLOCK_SHIFT), 1),  # See `has_heard_of`.
        ):
            if time > times.get(key, 0):
                times[key] = time

    def take_over(self, other: _Search) -> None:
        """Gain what the search of a node below has found, and go on from where that stopped."""
        for name in ("threads", "warps", "warp_reads", "blocks"):
            mine, theirs = getattr(self, name), dict(getattr(other, name))
            theirs.update({key: time for key, time in mine.items() if time > theirs.get(key, 0)})
            setattr(self, name, theirs)
        self.queue.extend(node for node in (*other.queue, *other.too_old) if node not in self.seen)
        self.seen |= other.seen


class Knowledge:
    """Node 0 knows nothing."""

    def __init__(self) -> None:
        self._nodes, self._count = np.zeros((64, 4), np.int32), 1
        self._facts, self._fact_count = np.zeros((64, 5), np.int64), 1
        #: By a leaf's facts: how far it knows each lane of its warp, after barriers among some.
        self._mates: dict[int, list[int]] = {}
        self._searches: dict[int, _Search] = {}
        self._remembered = 0

    def _add(self, left: Array, right: Array, now: int) -> Array:
        new = np.arange(self._count, self._count + len(left))
        self._nodes = _room(self._nodes, self._count + len(new))
        self._nodes[new] = np.stack([left, right, new, np.full(len(new), now)], 1)
        self._count += len(new)
        return new

    def leaves(self, known: Array, facts: Array, mates: Array | None, now: int) -> Array:
        """Each row of `facts` has the arguments of `_Search.learn`."""
        rows = np.arange(self._fact_count, self._fact_count + len(facts))
        self._facts = _room(self._facts, self._fact_count + len(rows))
        self._facts[rows] = facts
        self._fact_count += len(rows)
        if mates is not None:
            self._mates.update(zip(rows.tolist(), mates.tolist(), strict=True))
        return self._add(known, -rows, now)

    def join(self, old: Array, new: Array, now: int) -> Array:
        joined = np.maximum(old, new).astype(np.int64)
        both = np.flatnonzero((old != 0) & (new != 0) & (old != new))
        if len(both):
            nodes, old, new = self._nodes, old[both], new[both]
            # Polling would otherwise add a node on every turn.
            repeated = nodes[old, _RIGHT] == new
            joined[both[repeated]] = old[repeated]
            apart = ~repeated & (nodes[old, _CHAIN] != nodes[new, _CHAIN])
            pairs, which = np.unique(old[apart] << 32 | new[apart], return_inverse=True)
            joined[both[apart]] = self._add(pairs >> 32, pairs & 0xFFFFFFFF, now)[which]
        return joined

    def extend(self, tips: Array, groups: Array, items: Array, now: int) -> Array:
        """Chain the items onto their groups' `tips`, and return the node after each.

        `groups` is sorted, and indexes `tips`. A tip is 0, or the last node of its chain.
        """
        first = np.diff(groups, prepend=-1) != 0
        previous = np.arange(self._count - 1, self._count - 1 + len(items))
        new = self._add(np.where(first, tips[groups], previous), items, now)
        starts = tips[groups[first]]
        chains = np.where(starts, self._nodes[starts, _CHAIN], new[first])
        self._nodes[new, _CHAIN] = chains[first.cumsum() - 1]
        return new

    def join_groups(self, nodes: Array, groups: Array, now: int) -> Array:
        """Return, in each position, the join of all the nodes in its group."""
        held = nodes != 0
        if not held.any():
            return nodes
        pairs = np.sort(groups[held] << 32 | nodes[held])
        pairs = pairs[np.diff(pairs, prepend=-1) != 0]
        owners, items = pairs >> 32, pairs & 0xFFFFFFFF
        joined = np.zeros(groups.max() + 1, np.int64)
        joined[owners] = items
        several = np.bincount(owners)[owners] > 1
        if several.any():
            tips = np.zeros_like(joined)
            joined[owners[several]] = self.extend(tips, owners[several], items[several], now)
        return joined[groups]

    def covers(self, node: int, thread: int, time: int, *, read: bool) -> bool:
        """Return whether `node` knows that a thread's access at that time is done."""
        search = self._searches.get(node) or self._begin(node)
        if search.covers(thread, time, read=read):
            return True
        if time < search.floor:
            search.queue.extend(search.too_old)
            search.too_old, search.floor = [], 0
        while search.queue:
            each = search.queue.popleft()
            left, right, _, born = self._nodes[each].tolist()
            if born < time:
                search.too_old.append(each)
                search.floor = max(search.floor, time)
                continue
            # A pipeline asks about the same old accesses at every turn, with a new node each time.
            earlier = self._searches.get(each) if each != node else None
            if earlier and len(earlier.seen) > _WORTH_TAKING_OVER:
                search.take_over(earlier)
                self._remembered += len(earlier.seen)
                if search.covers(thread, time, read=read):
                    return True
                continue
            self._remembered += 1
            for parent in (right, left):
                if parent > 0 and parent not in search.seen:
                    search.seen.add(parent)
                    search.queue.append(parent)
            if right < 0:
                search.learn(*(facts := self._facts[-right].tolist()))
                for lane, until in enumerate(self._mates.get(-right, ())):
                    search.learn(facts[0] & ~31 | lane, until, 0, 0, 0)
                if search.covers(thread, time, read=read):
                    return True
        return False

    def cover(self, nodes: Array, threads: Array, times: Array, *, read: bool) -> Array:
        """As `covers`, for arrays. A node that knows a thread's last access knows its others."""
        by_block = self._cover_blocks(nodes, threads, times, read=read)
        order = np.lexsort((-times, threads, nodes))
        asked, flags = np.stack([nodes, threads, times])[:, order], by_block
        pending = np.flatnonzero(asked[0] * ~flags[order])
        for width in (2, 3):  # First only the last of each thread, and then all that are left.
            if not len(pending):
                break
            rows = asked[:, pending]
            first = np.append(True, (rows[:width, 1:] != rows[:width, :-1]).any(0))
            answers = [self.covers(*row, read=read) for row in rows[:, first].T.tolist()]
            flags[order[pending]] = known = np.array(answers)[first.cumsum() - 1]
            pending = pending[~known]
        return flags

    def _cover_blocks(self, nodes: Array, threads: Array, times: Array, *, read: bool) -> Array:
        """Ask about one thread of each block. Often a barrier has the answer for all of them."""
        if len(nodes) < _MANY or threads.max() >= COPIES:
            return np.zeros(len(nodes), bool)
        pairs = nodes << 32 | threads >> BLOCK_SHIFT
        _, firsts, which = np.unique(pairs, return_index=True, return_inverse=True)
        until = []
        for node, thread, time in np.stack([nodes, threads, times], 1)[firsts].tolist():
            found = node and self.covers(node, thread, time, read=read)
            until.append(found and self._searches[node].blocks.get(thread >> BLOCK_SHIFT, 0))
        return times <= np.array(until, np.int64)[which]

    def has_heard_of(self, node: int, block: int) -> bool:
        """Return whether `node` knows of anything that a block has done."""
        return self.covers(node, ~block, 1, read=False)

    def _begin(self, node: int) -> _Search:
        self._remembered += 16  # An empty search takes room too.
        if self._remembered > _MOST_REMEMBERED:
            self._searches, self._remembered = {}, 0
        search = self._searches[node] = _Search(node)
        return search
