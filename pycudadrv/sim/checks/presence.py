"""Finds an access to the shared memory of a block that may not have started, or may have exited."""

from __future__ import annotations

import numpy as np

from ..engine._loop import TIME_SHIFT
from ..engine.wave import Wave
from ..ir.datatypes import Array
from ..ir.operations import Access
from .history import History
from .order import Order
from .records import THREAD

_EARLY = "may not have started; put cluster.sync() before the first such access"
_LATE = "may have exited; put cluster.sync() before the kernel's end"
_COPYING = "may have exited; have that block wait for the copy's mbarrier before it ends"
# The rows of the last accesses: plain ones, atomic ones, and copies.
_PLAIN, _STRONG, _COPY = _ROWS = range(3)


class Presence:
    """For a wave whose clusters have several blocks. Blocks are given by their place in it."""

    def __init__(self, wave: Wave, history: History, order: Order) -> None:
        self._history, self._order = history, order
        self._stride, self._size = wave.block_stride, wave.launch.clusters.size
        #: Each thread's last record in each rank, and the phase of the barrier that follows it.
        self._last, self._phases = np.zeros((2, len(_ROWS), wave.size, self._size), np.int64)
        #: When each block last looked at a flag in its own memory.
        self._polled = np.zeros(wave.block_count, np.int64)

    def access(self, wave: Wave, access: Access, lanes: Array, blocks: Array) -> None:
        """Note an access to shared memory that has just been recorded."""
        now, away = self._history.now, blocks != lanes // self._stride
        if access.strong and access.verb != "write" and access.order != "mbarrier":
            self._polled[blocks[~away]] = now
        if not away.any():
            return
        lanes, blocks = lanes[away], blocks[away]
        records, barrier = self._order.threads[lanes] | now << TIME_SHIFT, wave.cluster_phases
        row = _COPY if access.asynchronous else _STRONG if access.strong else _PLAIN
        self._last[row, lanes, blocks % self._size] = records
        phases = 1 if barrier is None else barrier[0, lanes] + 1
        self._phases[row, lanes, blocks % self._size] = phases
        for at in np.flatnonzero(~self._any(wave.alive)[blocks])[:1]:
            self._report(records[at], blocks[at], _LATE)
        unsure = np.arange(len(lanes))
        if barrier is not None:
            unsure = unsure[~self._any(barrier[1])[lanes // self._stride]]
        for at in unsure[self._order.unheard_of(blocks[unsure], lanes[unsure])][:1]:
            self._report(records[at], blocks[at], _EARLY)

    def _any(self, values: Array) -> Array:
        """Flag the blocks in which any lane has a value."""
        return np.asarray(values.reshape(-1, self._stride).any(1))

    def retire(self, wave: Wave, lanes: Array) -> None:
        """A block lasts as long as its last thread, so any of them may be the one that waited."""
        ended = np.unique(lanes // self._stride)
        for block in ended[~self._any(wave.alive)[ended]].tolist():
            first, rank = (block - block % self._size) * self._stride, block % self._size
            peers = slice(first, first + self._size * self._stride)
            own = np.arange(block * self._stride, (block + 1) * self._stride)
            waited = 0 if wave.cluster_phases is None else wave.cluster_phases[1, own].max()
            for row in _ROWS:
                records = self._last[row, peers, rank]
                if row != _COPY:  # No barrier waits for a copy.
                    records = records[self._phases[row, peers, rank] > waited]
                if row == _STRONG:  # The block may have waited for this very value.
                    records = records[records >> TIME_SHIFT > self._polled[block]]
                records = self._order.unknown_to(own, records[records != 0], copies=row == _COPY)
                for record in records[np.unique(records >> TIME_SHIFT, return_index=True)[1]]:
                    self._report(record, block, _COPYING if row == _COPY else _LATE)

    def _report(self, record: np.int64, block: int, problem: str) -> None:
        describer, owner = (
            self._history.describer,
            self._order.threads.item(block * self._stride) & THREAD,
        )
        self._history.findings.add(
            (describer.site(int(record)).place, problem.partition(";")[0]),
            f"{describer.name}: access to the shared memory of a block that {problem}",
            describer.describe(int(record)),
            f"is in the memory of {describer.block(owner)}",
        )
