"""Finds races that only this run's order of taking a lock has put in order.

A lock is a word that a thread changes by an exchange or a compare-and-swap whose result decides a
branch, and later puts back. Two accesses that it orders are safe in any order of taking if each
lies between an acquire and a release within its section. One outside needs its thread to have
learned its turn: to have read something since, on which a branch or an address depends.
"""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..engine._loop import BLOCK_SHIFT, TIME_SHIFT
from ..ir.code import Step
from ..ir.datatypes import Array
from ..ir.operations import Access
from ..memory.regions import Part, Region
from .history import History
from .order import Order
from .records import THREAD

_NO_ACQUIRE = "a thread takes the lock and does not acquire; put __threadfence() after taking it"
_NO_RELEASE = "a thread does not release before it unlocks; put __threadfence() before the unlock"
_OUTSIDE = "one of the accesses is outside the lock; move it between the taking and the unlock"
_OPEN = 1 << 62
_NEAR = 4  # How many of a thread's holds are searched, on either side of an access.


@dataclass(slots=True)
class _Section:
    """One thread's hold on what may be a lock."""

    lock: tuple[Region, int]
    free: int
    start: int
    #: The nodes that its thread had before.
    known: list[int]
    acquires: bool
    end: int = _OPEN
    releases: bool = False
    #: The last of its accesses that the lock has ordered: an earlier record, that one, and where.
    ordered: tuple[int, int, Callable[[], str]] | None = None


class Locks:
    """One launch's."""

    def __init__(self, history: History) -> None:
        self._history = history
        #: By thread, in their order; and by a block's number, inverted, those that have had
        #: a barrier in them, and so stand for the whole block.
        self._sections: dict[int, list[_Section]] = defaultdict(list)
        self._open: dict[tuple[int, tuple[Region, int]], _Section] = {}
        self._newest: dict[int, _Section] = {}  # By block.
        #: The times of fences: by block, by whether they acquire or release, and by their reach.
        self._fences: dict[tuple[int, bool, bool], list[int]] = defaultdict(list)
        self._taking: set[Step] = set()
        #: When any thread last may have learned its turn, as far as the sites have been read.
        self._steered = self._read_until = 0

    def take(
        self, order: Order, lanes: Array, step: Step, part: Part, found: Array, known: Array
    ) -> None:
        if not self._history.influence.decides(step):
            return
        self._taking.add(step)
        columns = order.threads[lanes], part.offsets, found, known.T
        for thread, offset, free, nodes in zip(*(each.tolist() for each in columns), strict=True):
            lock = part.region, offset
            section = _Section(lock, free, order.now, nodes, step.accesses[0].acquires)
            self._open[thread, lock] = section
            self._sections[thread].append(section)
            self._newest[thread >> BLOCK_SHIFT] = section

    def write(self, order: Order, lanes: Array, access: Access, part: Part) -> None:
        """An atomic or volatile write has happened, which may unlock."""
        if access.size > 8:
            return
        words = part.region.view(np.dtype(f"u{access.size}"))
        for lane, offset in zip(lanes.tolist(), part.offsets.tolist(), strict=True):
            thread = order.threads.item(lane)
            section = self._open.pop((thread, (part.region, offset)), None)
            if section and words.item(offset // access.size) == section.free:
                section.end, section.releases = order.now, access.releases
                if order.last_block_barrier(lane) >= section.start:
                    self._sections[~(thread >> BLOCK_SHIFT)].append(section)
                if section.ordered and not self._is_released(
                    section, section.ordered[1], section.ordered[0]
                ):
                    self._report(_NO_RELEASE, *section.ordered)

    def fence(self, threads: Array, order: str, far: bool) -> None:
        """A fence counts for its whole block, where often one thread fences for all."""
        for block in np.unique(threads >> BLOCK_SHIFT).tolist():
            for acquires in {order != "release", order == "acquire"}:
                for reach in {far, False}:
                    self._fences[block, acquires, reach].append(self._history.now)

    def note_other_order(self) -> None:
        self._steered = self._history.now + 1

    def _has_fence(self, record: int, other: int, acquires: bool, start: int, end: int) -> bool:
        block, far = (record & THREAD) >> BLOCK_SHIFT, (record ^ other) & THREAD >= 1 << BLOCK_SHIFT
        times = self._fences.get((block, acquires, far), [])
        return bisect.bisect_left(times, start) < bisect.bisect_left(times, end)

    def _is_acquired(self, section: _Section, record: int, other: int) -> bool:
        access = self._history.describer.site(record).access
        fresh = section.acquires or access.strong or access.uncached
        return fresh or self._has_fence(record, other, True, section.start, record >> TIME_SHIFT)

    def _is_released(self, section: _Section, record: int, other: int) -> bool:
        time = record >> TIME_SHIFT
        return section.releases or self._has_fence(record, other, False, time, section.end)

    def _has_steered_since(self, time: int) -> bool:
        history = self._history
        start, self._read_until = self._read_until, history.now
        for each in range(start + 1, history.now + 1):
            step = history.describer.site(each << TIME_SHIFT).step
            if step not in self._taking and history.influence.steers(step):
                self._steered = max(self._steered, each)
        return self._steered > time

    def judge(self, order: Order, earlier: int, later: int, element: Callable[[], str]) -> None:
        """Two accesses conflict, and this run's releases and acquires have ordered them."""
        thread, time = later & THREAD, later >> TIME_SHIFT
        if own := self._sections.get(thread):
            second = own[-1]
        else:
            barrier = order.last_block_barrier(order.lanes_of(np.array([thread])).item())
            if not (newest := self._newest.get(thread >> BLOCK_SHIFT)) or barrier < newest.start:
                return
            second = newest
        if not (first := self._section_for(earlier, second.lock)):
            return
        site = self._history.describer.site(earlier)
        covers = partial(self._history.knowledge.covers, read=not site.kind.writes)
        if first is second or site.access.asynchronous or first.free != second.free:
            return
        if any(
            node and covers(node, earlier & THREAD, earlier >> TIME_SHIFT) for node in second.known
        ):
            return
        if first.start < earlier >> TIME_SHIFT < first.end and time < second.end:
            second.ordered = earlier, later, element
            if not self._is_acquired(first, earlier, later):
                self._report(_NO_ACQUIRE, earlier, later, element)
        elif not (site.step in self._taking or self._has_steered_since(second.start)):
            self._report(_OUTSIDE, earlier, later, element)

    def _section_for(self, record: int, lock: tuple[Region, int]) -> _Section | None:
        """Return the first hold on a lock that ended after an access, by its thread or block."""
        thread, time = record & THREAD, record >> TIME_SHIFT
        for owner in thread, ~(thread >> BLOCK_SHIFT):
            sections = self._sections.get(owner, [])
            at = max(bisect.bisect(sections, time, key=lambda each: each.start) - _NEAR, 0)
            for each in sections[at : at + 2 * _NEAR]:
                if each.lock == lock and time < each.end < _OPEN:
                    return each
        return None

    def _report(self, problem: str, earlier: int, later: int, element: Callable[[], str]) -> None:
        describer = self._history.describer
        self._history.findings.add(
            (describer.site(later).place, describer.site(earlier).place),
            f"{describer.name}: race in another order of taking a lock, since {problem}",
            element(),
            describer.describe(later),
            f"only happened to follow the {describer.describe(earlier)}",
        )
