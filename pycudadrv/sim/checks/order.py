"""Happens-before among the threads of a launch, by the PTX memory model.

The engine's recorder keeps barriers as the time of the last one. What passes through fences and
flags is kept as nodes of the launch's `Knowledge`.
"""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from ..engine._loop import BLOCK_SHIFT, TIME_SHIFT, Recorder
from ..engine.frame import lowest_lane
from ..engine.wave import Wave
from ..ir.datatypes import Array
from ..ir.operations import Access
from ..memory.regions import Region
from .history import Flags, History
from .knowledge import COPIES
from .records import THREAD
from .sites import Site, is_wide

# What a thread has acquired; what it has seen in flags, and a fence would acquire; and what its
# last fence has made ready for a flag. The last two for its block, and for the whole device.
_KNOWN, _SEEN_NEAR, _SEEN_FAR, _READY_NEAR, _READY_FAR = _ROWS = range(5)
_BITS = np.arange(32, dtype=np.uint32)
# The multiples of `COPIES`: for `cp.async`, for a warpgroup's products, for the sources and the
# targets of a bulk group, and from there on for the copies that signal each mbarrier.
_SMALL, _PRODUCTS, _SOURCES, _TARGETS, _SIGNALLING = range(1, 6)
_MOST_MBARRIERS, _WARPGROUP = 1 << 14, 128


def _group_of(site: Site) -> int:
    """Return the multiple of `COPIES` for an asynchronous access, unless it signals an mbarrier."""
    bulk = _TARGETS if site.kind.writes else _SOURCES
    return {"small": _SMALL, "wgmma": _PRODUCTS}.get(site.access.asynchronous, bulk)


class Order:
    """One wave's part. Threads are given as lanes, in rising order."""

    def __init__(self, wave: Wave, history: History) -> None:
        self._history, self._knowledge = history, history.knowledge
        self._stride, self._size = wave.block_stride, wave.size
        self.cluster_size = size = wave.launch.clusters.size
        self.recorder = Recorder(
            history.clock, wave.block_count, self._stride, size, wave.first_block
        )
        self.threads = self.recorder.threads
        #: When a thread of each warp last did anything that might release.
        self._released = np.zeros(wave.size // 32, np.int64)
        self._nodes: Array | None = None
        self._near: Flags = defaultdict(dict)
        #: What an mbarrier carried when its last phase ended.
        self._completed: Flags = defaultdict(dict)

        #: The flags in shared memory that are for a whole cluster.
        self._across: Flags = defaultdict(dict)
        #: By lane: when it last arrived at its cluster's barrier, and with which node. By cluster:
        #: up to when its last phase orders it, and the node to be had.
        self._in_cluster: Array | None = None
        self._phases = np.zeros((2, wave.block_count // self.cluster_size), np.int64)

    @property
    def now(self) -> int:
        return self._history.now

    @property
    def nodes(self) -> Array:
        if self._nodes is None:
            self._nodes = np.zeros((len(_ROWS), self._size), np.int64)
            self.recorder.fenced = True
        return self._nodes

    def lanes_of(self, threads: Array) -> Array:
        blocks = (threads >> BLOCK_SHIFT) - self.recorder.first_block & THREAD >> BLOCK_SHIFT
        return blocks * self._stride + threads % (1 << BLOCK_SHIFT)

    def last_block_barrier(self, lane: int) -> int:
        return int(self.recorder.block_synced[lane // self._stride])

    def may_release(self, lanes: Array) -> None:
        self._released[lanes >> 5] = self.now

    def may_acquire(self, lanes: Array) -> None:
        self.recorder.acquired[lanes >> 5] = self.now

    def might_order(self, records: Array, lanes: Array) -> Array:
        """Flag the records of a lane's own block that anything at all might put before it.

        This takes fences and warp barriers to order more than they do. It goes by warp, because
        one thread often signals or waits for all of its own.
        """
        recorder, times, others = (
            self.recorder,
            records >> TIME_SHIFT,
            self.lanes_of(records & THREAD),
        )
        in_warp = np.minimum(recorder.any_synced[others], recorder.any_synced[lanes]) >= times
        by_flag = np.minimum(self._released[others >> 5], recorder.acquired[lanes >> 5]) >= times
        return recorder.synced(records, lanes, False) | by_flag | in_warp & (others ^ lanes < 32)

    def sync_blocks(self, blocks: slice | Array) -> None:
        self.recorder.block_synced[blocks] = self.now
        if self._nodes is not None:
            lanes = np.arange(self._size).reshape(-1, self._stride)[blocks].ravel()
            self._share(lanes, lanes // self._stride)

    def sync_some(self, lanes: Array, tickets: Array, waiting: Array) -> None:
        """Open a barrier for part of a block. Each of `lanes` took its ticket on arrival."""
        blocks, now = lanes // self._stride, self._history.now
        warps, passing = np.zeros((2, self._size // 32), bool)
        warps[lanes >> 5], passing[lanes[~waiting] >> 5] = True, True
        # The nodes below say as much, but this spares most accesses the search.
        rows = (warps & ~passing).reshape(-1, self._stride // 32)
        partners = self.recorder.partners.reshape(*rows.shape, 32)[..., : rows.shape[1]]
        partners[rows[:, :, None] & rows[:, None]] = now
        self._share(lanes, blocks, waiting)
        self._learn(
            lanes[waiting], _KNOWN, self._knowledge.join_groups(tickets, blocks, now)[waiting]
        )

    def sync_warps(self, lanes: Array, members: Array, living: Array) -> None:
        """Each of `lanes` has met the lanes in `members`. `living` has a mask for each warp."""
        self.recorder.sync_warps(lanes, members, living)
        if self._nodes is not None:
            self._share(lanes, lanes & ~31 | lowest_lane(members))

    def arrive_in_cluster(self, lanes: Array, *, releases: bool) -> None:
        if self._in_cluster is None:
            self._in_cluster = np.zeros((2, self._size), np.int64)
        if releases:
            nodes = self.snapshot(lanes)
        else:  # It hands on what a fence has made ready; and as after a shuffle, reads are over.
            ready = self.nodes[_READY_FAR if self.cluster_size > 1 else _READY_NEAR, lanes]
            nodes = self._leaves(self.threads[lanes], 3, self.now, ready)
        self._in_cluster[0, lanes], self._in_cluster[1, lanes] = self.now * releases, nodes

    def end_cluster_phase(self, lanes: Array, alive: Array) -> None:
        """`lanes` are those of whole clusters.

        Mostly all arrive at one time, so a leaf for each block spares a search one for each thread.
        """
        assert self._in_cluster is not None
        width, (times, tickets) = self._stride * self.cluster_size, self._in_cluster[:, lanes]
        clusters, known = lanes // width, self.nodes[_KNOWN, lanes]
        floor = np.where(alive, times, self.now).reshape(-1, width).min(1).repeat(width)
        nodes = np.where(alive & ((times > floor) | (times == 0)), tickets, known)
        if (left := ~alive & (self.recorder.met[lanes] > floor)).any():
            nodes[left] = self.snapshot(lanes[left])
        firsts = slice(None, None, self._stride)
        blocks = self._leaves(self.threads[lanes[firsts]], 4, floor[firsts])
        joined = self._knowledge.join_groups(
            np.concatenate([nodes, blocks]), np.concatenate([clusters, clusters[firsts]]), self.now
        )
        self._phases[:, clusters] = floor, joined[: len(lanes)]
        for row in self.nodes[_SEEN_FAR], self.nodes[_READY_FAR]:  # As in `_share`.
            row[lanes] = self._knowledge.join_groups(row[lanes], clusters, self.now)

    def pass_cluster_barrier(self, lanes: Array) -> None:
        floor, nodes = self._phases[:, lanes // (self._stride * self.cluster_size)]
        synced = self.recorder.cluster_synced
        synced[lanes] = np.maximum(synced[lanes], floor)
        self._learn(lanes, _KNOWN, nodes)

    def meet(self, lanes: Array) -> None:
        self.recorder.met[lanes] = self.now

    def exchange(self, lanes: Array, members: Array) -> None:
        """A shuffle or a vote hands on what a lane has acquired, though not its own writes."""
        if self.recorder.learned:
            groups = lanes & ~31 | lowest_lane(members)
            for row in self.nodes[: _SEEN_FAR + 1]:
                if (row[lanes] != row[groups]).any():
                    row[lanes] = self._knowledge.join_groups(row[lanes], groups, self.now)

    def _share(self, lanes: Array, groups: Array, receivers: slice | Array = slice(None)) -> None:
        """Fences count across a barrier too: often all threads fence, and one sets the flag."""
        for row in self.nodes:
            if not (own := row[lanes]).any():
                continue
            joined = self._knowledge.join_groups(own, groups, self._history.now)
            row[lanes[receivers]] = joined[receivers]

    def _learn(self, lanes: Array, row: int, nodes: Array) -> None:
        if nodes.any():
            mine, self.recorder.learned = self.nodes[row], True
            mine[lanes] = self._knowledge.join(mine[lanes], nodes, self._history.now)

    def snapshot(self, lanes: Array) -> Array:
        """Return a node for each lane, with all that is ordered before it now."""
        now, warp = self._history.now, self.recorder.warp_synced[lanes >> 5]
        reads, block = (
            np.maximum(warp, self.recorder.met[lanes]),
            self.recorder.block_synced[lanes // self._stride],
        )
        facts = np.stack(
            [self.threads.take(lanes), np.full(len(lanes), now), warp, reads, block], 1
        )
        mates = None if self.recorder.mates is None else self.recorder.mates[lanes]
        return self._knowledge.leaves(self.nodes[_KNOWN, lanes], facts, mates, now)

    def copies(self, lanes: Array) -> Array:
        """Return a node for each lane, with the asynchronous copies that it has begun."""
        return self._leaves(self.threads.take(lanes) + COPIES * _SMALL, 1, self.now)

    def _leaves(
        self, names: Array, fact: int, times: Array | int, known: Array | None = None
    ) -> Array:
        """Return leaves with one of the facts that `snapshot` has."""
        facts = np.zeros((len(names), 5), np.int64)
        facts[:, 0], facts[:, fact] = names, times
        known = np.zeros_like(names) if known is None else known
        return self._knowledge.leaves(known, facts, None, self.now)

    def signal(self, lanes: Array, mbarriers: Array, times: range, remote: Array) -> Array:
        """Return nodes for copies, whose accesses had those times, to leave in their mbarriers.

        Another block also learns what came before, as blocks that take turns rely on.
        """
        history, threads = self._history, self.threads[lanes]
        numbers = [
            history.mbarriers.setdefault(x, len(history.mbarriers)) for x in mbarriers.tolist()
        ]
        names = threads + COPIES * (_SIGNALLING + np.array(numbers) % _MOST_MBARRIERS)
        for time in times:
            records = threads | time << TIME_SHIFT
            history.signalling.update(zip(records.tolist(), names.tolist(), strict=True))
        return self._leaves(
            names, 1, self.now, self.snapshot(lanes) * remote if remote.any() else None
        )

    def complete(self, lanes: Array, family: str, times: Array, *, sources_only: bool) -> None:
        """Let threads know that their groups, as committed at those times, are done."""
        threads, kinds = self.threads[lanes], [_SOURCES, _TARGETS][: 2 - sources_only]
        if family == "wgmma":
            threads, kinds = threads & -_WARPGROUP, [_PRODUCTS]
        groups, which = np.unique(times << TIME_SHIFT | threads, return_inverse=True)
        nodes = None
        for kind in kinds:
            nodes = self._leaves((groups & THREAD) + COPIES * kind, 1, groups >> TIME_SHIFT, nodes)
        assert nodes is not None
        self._learn(lanes, _KNOWN, nodes[which])

    def _copy_names(self, records: Array) -> Array:
        """Return what stands in `Knowledge` for the threads of asynchronous accesses."""
        history, names = self._history, records & THREAD
        times, which = np.unique(records >> TIME_SHIFT, return_inverse=True)
        kinds = np.array(
            [_group_of(history.describer.site(time << TIME_SHIFT)) for time in times.tolist()]
        )[which]
        names = np.where(kinds == _PRODUCTS, names & -_WARPGROUP, names) + COPIES * kinds
        bulk = (kinds == _SOURCES) | (kinds == _TARGETS)
        found, firsts, which = np.unique(records[bulk], return_index=True, return_inverse=True)
        pairs = zip(found.tolist(), names[bulk][firsts].tolist(), strict=True)
        names[bulk] = np.array([history.signalling.get(*pair) for pair in pairs], np.int64)[which]
        return names

    def is_wide(self, scope: str) -> bool:
        return is_wide(scope, self.cluster_size > 1)

    def fence(self, lanes: Array, order: str, *, far: bool) -> None:
        nodes = self.nodes
        if order != "release":
            for row in (_SEEN_NEAR, _SEEN_FAR)[: 1 + far]:
                self._learn(lanes, _KNOWN, nodes[row, lanes])
                nodes[row, lanes] = 0
        if order != "acquire":
            nodes[_READY_NEAR : _READY_NEAR + 1 + far, lanes] = self.snapshot(lanes)
            if far:
                self._history.describer.released = self._history.now

    def use_flag(
        self, access: Access, region: Region, lanes: Array, offsets: Array, wrote: Array, seen: bool
    ) -> None:
        """Pass nodes through an atomic or volatile access. `seen`: its result is of any use."""
        far_flags = self._history.flags
        if self._nodes is None and not (access.releases or far_flags):
            return
        wide = self.is_wide(access.scope)
        far = wide and region.space == "global"
        self._history.clock.flagged |= far
        ready = self.nodes[_READY_NEAR:, lanes] * wrote
        if access.releases:
            ready[: 1 + wide, wrote] = self.snapshot(lanes[wrote])
            if far:
                self._history.describer.released = self._history.now
        near_keys = offsets << BLOCK_SHIFT | lanes // self._stride
        sides = [(self._near[region], near_keys, ready[0], _SEEN_NEAR)]
        sides += [(far_flags[region], offsets, ready[1], _SEEN_FAR)] if far else []
        if wide and region.space == "shared" and self.cluster_size > 1:
            sides.append((self._across[region], offsets, ready[1], _SEEN_FAR))
        for flags, keys, sent, row in sides:
            found = self._pass(flags, keys, sent, replaces=access.verb == "write")
            if access.verb != "write" and (seen or access.acquires):
                self._learn(lanes, _KNOWN if access.acquires else row, found)

    def arrive(self, region: Region, offsets: Array, nodes: Array, ended: Array) -> None:
        """Leave nodes in mbarriers. `ended` flags the arrivals whose phase is now over."""
        flags = self._near[region]
        self._pass(flags, ~offsets, nodes, replaces=False)
        for key in np.unique(~offsets[ended]).tolist():
            self._completed[region][key] = flags[key]

    def pass_mbarrier(self, region: Region, lanes: Array, offsets: Array) -> None:
        nothing = np.zeros_like(lanes)
        self._learn(lanes, _KNOWN, self._pass(self._completed[region], ~offsets, nothing, False))

    def _pass(self, flags: dict[int, int], keys: Array, sent: Array, replaces: bool) -> Array:
        """Add what each thread has `sent` to its flag, in turn, and return what each found."""
        senders = np.flatnonzero(sent)
        if not (flags or len(senders)):
            return sent
        unique, groups = np.unique(keys, return_inverse=True)
        tips = np.array([0 if replaces else flags.get(key, 0) for key in unique.tolist()], np.int64)
        if not len(senders):
            return tips[groups]
        senders = senders[np.argsort(groups[senders], kind="stable")]
        owners = groups[senders]
        nodes = self._knowledge.extend(tips, owners, sent[senders], self._history.now)
        flags.update(zip(unique[owners].tolist(), nodes.tolist(), strict=True))
        count = len(keys)
        last = np.searchsorted(owners * count + senders, groups * count + np.arange(count)) - 1
        return np.where((last >= 0) & (owners[last] == groups), nodes[last], tips[groups])

    def same_cluster(self, ones: Array, others: Array) -> Array:
        size = self.cluster_size << BLOCK_SHIFT
        return np.asarray((ones & THREAD) // size == (others & THREAD) // size)

    def raise_to_synced(self, times: Array, lanes: Array) -> None:
        """Raise each thread's time to that of its last barrier with any of `lanes`."""
        for synced, width in (
            (self.recorder.block_synced, self._stride),
            (self.recorder.warp_synced, 32),
        ):
            rows, met = times.reshape(-1, width), np.unique(lanes // width)
            rows[met] = np.maximum(rows[met], synced[met, None])
        if self.recorder.mates is not None:
            np.maximum.at(times.reshape(-1, 32), lanes >> 5, self.recorder.mates[lanes])

    def known(self, lanes: Array) -> Array:
        return np.zeros_like(lanes) if self._nodes is None else self._nodes[_KNOWN, lanes]

    def unacquired(
        self, records: Array, lanes: Array, *, reads: bool, copies: bool, fresh: bool
    ) -> Array:
        """Return the positions of the records that no release and acquire put before `lanes`.

        A `fresh` access goes past the cache, so that seeing the flag is enough without a fence.
        """
        at = np.arange(len(records))
        for row in (_KNOWN, _SEEN_FAR, _SEEN_NEAR)[: 3 if fresh else 1]:
            if self._nodes is None or not (nodes := self._nodes[row, lanes[at]]).any():
                continue
            at = at[~self.covered(nodes, records[at], reads=reads, copies=copies)]
        return at

    def covered(self, nodes: Array, records: Array, *, reads: bool, copies: bool) -> Array:
        """Flag the records that the node beside each knows to be done."""
        if not len(records):
            return np.zeros(0, bool)
        names = self._copy_names(records) if copies else records & THREAD
        return self._knowledge.cover(nodes, names, records >> TIME_SHIFT, read=reads)

    def seen_by(self, lanes: Array) -> Array:
        """Return a row of nodes each for what lanes have acquired, and have merely seen."""
        return self.nodes[: _SEEN_FAR + 1, lanes]

    def unknown_to(self, lanes: Array, records: Array, *, copies: bool) -> Array:
        """Return the records that none of `lanes` has seen to be done."""
        for node in np.unique(self.seen_by(lanes))[::-1].tolist() if len(records) else ():
            nodes = np.full(len(records), node)
            records = records[~self.covered(nodes, records, reads=not copies, copies=copies)]
            if not len(records):
                break
        return records

    def unheard_of(self, blocks: Array, lanes: Array) -> Array:
        """Flag the lanes that have no sign of life from the block beside each."""
        numbers, heard = (
            self.threads[blocks * self._stride] >> BLOCK_SHIFT,
            np.zeros(len(lanes), bool),
        )
        for nodes in self.seen_by(lanes):
            pairs, which = np.unique(nodes << 32 | numbers, return_inverse=True)
            answers = [
                pair >> 32 != 0 and self._knowledge.has_heard_of(*divmod(pair, 1 << 32))
                for pair in pairs.tolist()
            ]
            heard |= np.array(answers, bool)[which]
        return ~heard
