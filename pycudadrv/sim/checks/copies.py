"""Groups of asynchronous copies and products.

A wait turns the small copies that it covers into its thread's own accesses. The others touch too
much for that: their records stay, and the thread gains the knowledge that they are done.
"""

from __future__ import annotations

import numpy as np

from ..engine._loop import TIME_SHIFT, Records
from ..ir.datatypes import Array
from ..memory.regions import Region
from .history import History
from .order import Order
from .records import THREAD, Kind, Strength

_GROUPS_KEPT = 64
_COPYING = Kind(True, Strength.IN_FLIGHT)


class CopyGroups:
    """One wave's, of the family "small", "bulk" or "wgmma"."""

    def __init__(self, history: History, order: Order, family: str) -> None:
        self._history, self._order, self._family = history, order, family
        size = len(order.threads)
        self._counts = np.zeros(size, np.int64)
        #: The lanes that have begun any. Often all commit and wait, and only one copies.
        self.users = np.full(size, family != "bulk")
        #: When each lane committed its last groups, in a ring.
        self._times = np.zeros((_GROUPS_KEPT, size), np.int32)

    def commit(self, lanes: Array) -> None:
        self._times[self._counts[lanes] % _GROUPS_KEPT, lanes] = self._history.now
        self._counts[lanes] += 1

    def wait(
        self, lanes: Array, pending: int, shared: dict[Region, Records], sources_only: bool
    ) -> None:
        """Complete all but each lane's `pending` newest groups."""
        group = self._counts[lanes] - 1 - min(pending, _GROUPS_KEPT - 1)
        until = np.zeros(len(self._counts), np.int64)
        until[lanes] = self._times[group % _GROUPS_KEPT, lanes] * (group >= 0)
        if self._family != "small":
            if len(lanes := lanes[(until[lanes] > 0) & self.users[lanes]]):
                self._order.complete(lanes, self._family, until[lanes], sources_only=sources_only)
            return
        for records in shared.values():
            for slot in range(2):
                self._complete(records, slot, until)

    def _complete(self, records: Records, slot: int, until: Array) -> None:
        history, order, offsets = self._history, self._order, records.touched(_COPYING, slot)
        found = records.at(_COPYING, offsets, slot)
        times, lanes = found >> TIME_SHIFT, order.lanes_of(found & THREAD)
        done = times <= until[lanes]
        for time in np.unique(times[done]).tolist():
            site = history.describer.site(time << TIME_SHIFT)
            if site.access.asynchronous == self._family:
                at, site = done & (times == time), history.sites.completed(site)
                records.at(_COPYING, offsets[at], slot, erase=True)
                history.begun[now := history.tick(site)] = time
                # Whatever it collides with did so when it began.
                order.recorder.add(records, site.packed, now, records.grain, lanes[at], offsets[at])
