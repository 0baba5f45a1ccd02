"""Cuts a launch's grid into waves, and runs them."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from .launch import Launch
from .observer import Observer
from .scheduler import Scheduler
from .wave import NOBODY, Wave

# A narrow wave's registers stay in the CPU's cache. A wide one hides what a call of Python costs.
_NARROW, _WIDE = 1 << 8, 1 << 12
# Threads take a lock one at a time while all retry, and recursion has a stack for each.
_MOST_CONTENDING = 1 << 11
_WAVE_BYTES = 1 << 25
_STRICT_OVERHEAD = 8
_WORKSPACE_BYTES = 8
#: Attaches an observer to a wave whose blocks have not begun.
Observing = Callable[[Wave], Observer]


def _blocks_per_wave(launch: Launch, wide: bool) -> int:
    program, stride, size = launch.program, launch.block_stride, launch.clusters.size
    shared, local = (sum(size for _, size in launch.variables[s]) for s in ("shared", "local"))
    each = (shared + local * stride) * (_STRICT_OVERHEAD if launch.memory.strict else 1)
    lanes = (
        _NARROW if not wide else _MOST_CONTENDING if program.locks or program.recursive else _WIDE
    )
    blocks = min(lanes // stride, _WAVE_BYTES // (each + 8 * program.code.row_count * stride))
    return max(1, blocks // size) * size  # A cluster's blocks share one wave.


def run(launch: Launch, observing: Observing | None) -> None:
    if launch.shape.cooperative:
        region = launch.memory.allocate(_WORKSPACE_BYTES, "the grid's barrier")
        region.overwrite(region.base, region.size).fill(0)
        launch.workspace = region.base
    grid = _Grid(launch, observing)
    try:
        with np.errstate(all="ignore"):
            grid.run()
    finally:
        grid.close()
        for address in (launch.workspace, *(each.address for each in launch.allocations)):
            launch.memory.free(address)


class _Grid:
    def __init__(self, launch: Launch, observing: Observing | None) -> None:
        self._launch, self._observing = launch, observing
        self._total, self._started = math.prod(launch.grid), 0
        self._resident: list[Scheduler] = []
        #: The wave that finished last, whose registers serve the next.
        self._spare: Scheduler | None = None

        self._wide = launch.program.needs_numpy or launch.shape.cooperative

    def close(self) -> None:
        """A wave and its observer refer to each other."""
        for each in filter(None, (*self._resident, self._spare)):
            each.wave.observer = NOBODY

    def _start(self) -> Scheduler:
        first, spare, self._spare = self._started, self._spare, None
        count = min(_blocks_per_wave(self._launch, self._wide), self._total - first)
        if spare:
            spare.wave.observer = NOBODY
        wave = (
            spare.wave if spare and spare.wave.block_count == count else Wave(self._launch, count)
        )
        self._started += count
        wave.begin(first, count if self._wide else self._total - first)
        if self._observing:
            wave.observer = self._observing(wave)
        return Scheduler(wave)

    def run(self) -> None:
        """Run waves one by one; side by side only while they wait, as far as a GPU would."""
        launch, resident, last_counts, last_state = self._launch, self._resident, None, None
        room = launch.model.multiprocessors * launch.model.threads
        while resident or self._started < self._total:
            if not resident:
                resident.append(self._start())
                wave = resident[0].wave
                calls, finished = wave.machine.calls, resident[0].advance(goes_on=True)
                self._started = wave.first_block + wave.block_count
                if finished:
                    self._spare, self._wide = resident.pop(), wave.machine.calls != calls
                continue
            if self._started < self._total and sum(each.wave.size for each in resident) < room:
                self._wide = True
                resident.append(self._start())
            elif any(each.has_waiters for each in resident):
                counts = launch.clock.progress, launch.clock.effects
                # Registers are compared only once nothing else changes.
                state = [each.fingerprint() for each in resident] if counts == last_counts else None
                if state and state == last_state:
                    for each in resident:
                        each.report_waiters()
                last_counts, last_state = counts, state
            for each in list(resident):
                each.notice_frees()
                if each.advance():
                    resident.remove(each)
                    each.wave.observer = NOBODY
