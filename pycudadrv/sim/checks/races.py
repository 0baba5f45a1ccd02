"""Finds two accesses to one byte, one of them a write, that nothing orders.

The engine's recorder finds those that no barrier orders. Here they are held against what fences
and flags have published, and reported.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ...errors import IllegalAddressCudaException
from ..engine._loop import BLOCK_SHIFT, TIME_SHIFT, Records
from ..engine.faults import Fault, whereabouts
from ..engine.wave import Wave
from ..ir.code import Step
from ..ir.datatypes import Array, spread
from ..ir.operations import Access
from ..memory.regions import Part, Region
from .history import History
from .locks import Locks
from .order import Order
from .records import THREAD, Conflict, Kind, Strength, conflict
from .sites import Site

_WAIT_FOR_PRODUCT = (
    "put wgmma.wait_group first, and if another warpgroup began it, a barrier after the wait"
)
_WAIT_FOR_GROUP = (
    "wait for its group first (cp.async.bulk.commit_group, then wait_group, where .read frees only "
    "the source), and if another thread began it, put __syncthreads() after the wait"
)
_POLLED, _VOLATILE_WRITE = Kind(False, Strength.DEVICE), Kind(True, Strength.VOLATILE)
_WAIT = (
    "wait for the copy first (cp.async.wait_group, or its barrier or pipeline), and if another "
    "thread began it, put __syncthreads() after the wait"
)


#: Races with these only warn: the copy engine and the tensor cores have many ways to be awaited.
_NEVER_CERTAIN = ("tensor", "remote", "wgmma")


class _Touch(NamedTuple):
    """The cells at which one access has collided with one other site."""

    site: Site
    region: Region
    lanes: Array
    offsets: Array
    mine: Array


class Races:
    def __init__(self, wave: Wave, history: History, order: Order, locks: Locks | None) -> None:
        self._wave, self._history, self._order, self._locks = wave, history, order, locks
        #: Of the wave's shared memory.
        self.shared: dict[Region, Records] = {}
        #: For each read that may poll: the address that each lane read last, and its record.
        self._polls: dict[Step, Array] = {}

    def records(self, region: Region) -> Records:
        table = self.shared if region.space == "shared" else self._history.records
        if region not in table:
            table[region] = Records(region.data.size)
        return table[region]

    def site(self, step: Step, access: Access, region: Region, *, writes: bool) -> Site:
        """Return the site of an access that is about to be recorded."""
        history, clustered = self._history, self._order.cluster_size > 1
        site = history.sites.get(step, access, region.space, writes=writes, clustered=clustered)
        if site.kind.strength is Strength.DEVICE:
            history.describer.first_atomic.setdefault(region.base, history.now + 1)
        return site

    def polls(self, step: Step, access: Access) -> Array | None:
        if access.strong and step not in self._polls and self._history.influence.decides(step):
            self._polls[step] = np.zeros((2, self._wave.size), np.int64)
        return self._polls.get(step)

    def check(
        self,
        access: Access,
        part: Part,
        lanes: Array,
        *,
        writes: bool,
        values: Sequence[Array] = (),
    ) -> None:
        """Record an access that Python carries out; `values` are what a store is about to write."""
        step, (region, _, offsets), recorder = self._wave.step, part, self._order.recorder
        site, records = self.site(step, access, region, writes=writes), self.records(region)
        stored = np.stack([spread(each, len(lanes)) for each in values], 1) if values else None
        time = self._history.tick(site)
        rows = recorder.add(
            records, site.packed, time, access.size, lanes, offsets, region.data, stored
        )
        if rows is not None:
            self.collide(region, site, time, lanes, rows)
        if (polls := self.polls(step, access)) is not None:
            polls[:, lanes] = region.base + offsets, recorder.threads[lanes] | time << TIME_SHIFT

    def collide(self, region: Region, site: Site, time: int, lanes: Array, rows: Array) -> None:
        describer, (positions, offsets, _, theirs) = self._history.describer, rows.T
        lanes = lanes[positions]
        mine = self._order.threads[lanes] | time << TIME_SHIFT
        times, which = np.unique(theirs >> TIME_SHIFT, return_inverse=True)
        numbers = [describer.site(each << TIME_SHIFT).number for each in times.tolist()]
        for number in dict.fromkeys(numbers):
            at = np.flatnonzero((np.array(numbers) == number)[which])
            touch = _Touch(site, region, lanes[at], offsets[at], mine[at])
            self._judge(touch, self._history.sites.all[number], theirs[at])

    def _judge(self, touch: _Touch, other: Site, theirs: Array) -> None:
        history, order, site, kind = self._history, self._order, touch.site, other.kind
        if touch.region.space == "shared":
            self._raise_if_certain(touch, other, theirs)
            for guess, update in (site, other), (other, site):
                if (
                    update.access.strong
                    and not guess.access.strong
                    and history.influence.guesses(guess.step)
                ):
                    return
        if history.findings.has(site.place, other.place):
            return
        at = order.unacquired(
            theirs,
            touch.lanes,
            reads=not kind.writes,
            copies=kind.strength.is_asynchronous,
            fresh=site.access.strong or site.access.uncached,
        )
        if self._locks and not len(at):
            for end in {0, len(theirs) - 1}:
                element = partial(history.element, touch.region, touch.offsets.item(end))
                self._locks.judge(order, theirs.item(end), touch.mine.item(end), element)
        if conflict(kind, site.kind) is Conflict.ACROSS_CLUSTERS:
            at = at[~order.same_cluster(theirs[at], touch.mine[at])]
        if kind == site.kind == _VOLATILE_WRITE:  # Several may set it, if it is polled.
            at = at[self.records(touch.region).at(_POLLED, touch.offsets[at]) == 0]
        polled = other.access.strong and kind.writes
        for position in at.tolist():
            if not (polled and self._has_read(touch, position, theirs.item(position))):
                self._report(touch, position, theirs.item(position))
                return

    def _raise_if_certain(self, touch: _Touch, other: Site, theirs: Array) -> None:
        """A race within a block's own shared memory is certain if nothing might order it."""
        wave, region, accesses = self._wave, touch.region, (touch.site.access, other.access)
        if all(each.strong for each in accesses) or any(
            each.asynchronous in _NEVER_CERTAIN for each in accesses
        ):
            return
        if other.access.asynchronous and not other.kind.strength.is_asynchronous:
            begun = [self._history.begun[time] for time in (theirs >> TIME_SHIFT).tolist()]
            theirs = theirs & THREAD | np.array(begun) << TIME_SHIFT
        own = (theirs ^ touch.mine) & THREAD < 1 << BLOCK_SHIFT
        at = np.flatnonzero(
            own & (touch.offsets // region.stride == touch.lanes // wave.block_stride)
        )
        for first in at[~self._order.might_order(theirs[at], touch.lanes[at])][:1].tolist():
            lane, access, instruction = touch.lanes.item(first), accesses[0], other.step.instruction
            address = region.base + touch.offsets.item(first) % region.stride
            assert instruction  # Only local memory is touched by anything else.
            source = wave.launch.program.module.source(instruction)
            thread = wave.thread_index(theirs.item(first) % (1 << BLOCK_SHIFT))
            verb = "write" if other.kind.writes else "read"
            raise Fault(
                IllegalAddressCudaException,
                lane,
                f"race in shared memory: this {access} is not ordered with another thread's {verb}",
                "put __syncthreads() or __syncwarp() between them, or use atomics",
                whereabouts(wave, lane, address, access.size),
                f"the other is thread {thread}, at PTX line {instruction.line}"
                + (f", {source}" if source else ""),
            ).report(wave, touch.site.step.instruction)

    def _has_read(self, touch: _Touch, position: int, record: int) -> bool:
        """Return whether an atomic write comes first because this block has tested its value.

        That takes no fence: the block that counts last may reset the counter with a plain store.
        """
        lane, order = touch.lanes.item(position), self._order
        address = touch.region.base + touch.offsets.item(position)
        thread = order.threads.item(lane)
        start = lane - thread % (1 << BLOCK_SHIFT)
        block = slice(start, start + (1 << BLOCK_SHIFT))
        for step, (addresses, records) in self._polls.items():
            within = (address - addresses[block]).view(np.uint64) < step.accesses[0].size
            polls = records[block][within & (records[block] >= record)]
            if order.recorder.synced(polls, np.full(len(polls), lane), False).any():
                return True
        return False

    def _report(self, touch: _Touch, position: int, theirs: int) -> None:
        history, mine = self._history, touch.mine.item(position)
        describer, other = history.describer, history.describer.site(theirs)
        what = f"race in {touch.region.space} memory"
        if other.kind.strength.is_asynchronous:
            what, advice = "an asynchronous copy may still be under way", _WAIT
            if other.access.asynchronous == "wgmma":
                what, advice = "a wgmma may still be reading its operand", _WAIT_FOR_PRODUCT
            elif other.access.asynchronous != "small" and theirs not in history.signalling:
                advice = _WAIT_FOR_GROUP
        else:
            advice = self._advice(touch, position, other, theirs)
        history.findings.add(
            (touch.site.place, other.place),
            f"{describer.name}: {what}; {advice}",
            history.element(touch.region, touch.offsets.item(position)),
            describer.describe(mine),
            f"is not ordered with the {describer.describe(theirs)}",
        )

    def _advice(self, touch: _Touch, position: int, other: Site, theirs: int) -> str:
        apart = (touch.mine.item(position) ^ theirs) & THREAD
        strengths = {touch.site.kind.strength, other.kind.strength}
        lanes, reads = touch.lanes[position : position + 1], not other.kind.writes
        if apart >= 1 << BLOCK_SHIFT and Strength.BLOCK in strengths:
            return "an atomic of block scope is atomic only within its block; use device scope"
        together = self._order.same_cluster(touch.mine[position : position + 1], np.array([theirs]))
        if Strength.CLUSTER in strengths and not together:
            return "an atomic of cluster scope is atomic only within its cluster; use device scope"
        if not len(
            self._order.unacquired(np.array([theirs]), lanes, reads=reads, copies=False, fresh=True)
        ):
            return "the flag was seen but not acquired; put __threadfence() after reading it"
        if other.access.asynchronous:
            return "put __syncthreads() after the wait for the copy, not before it"
        if Strength.PLAIN in strengths and strengths & {Strength.BLOCK, Strength.DEVICE}:
            return "make both accesses atomic, or put a barrier or another launch between them"
        volatile = " (volatile alone is not enough)" * (Strength.VOLATILE in strengths)
        if apart >= 1 << BLOCK_SHIFT and together and other.place != touch.site.place:
            return "__syncthreads() does not order blocks, so put cluster.sync() between them"
        if apart >= 1 << BLOCK_SHIFT and touch.region.space == "global":
            return (
                f"__syncthreads() does not order blocks, so use atomics{volatile}, a separate "
                "output or a second launch, or a flag with __threadfence() on both sides"
            )
        if other.place == touch.site.place:  # There is no room for a barrier.
            return f"use atomics{volatile}, or write to elements that no other thread uses"
        barrier = "__syncwarp()" if apart < 32 else "__syncthreads()"
        return f"put {barrier} between them, or use atomics{volatile}"
