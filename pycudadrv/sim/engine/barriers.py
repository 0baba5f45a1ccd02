"""Threads that wait at a block's barrier, where the loop cannot let them through at once.

Threads that have exited hold nobody up, as on a GPU.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ...errors import IllegalInstructionCudaException, LaunchFailedCudaException
from ..ir.code import Barrier, Block
from ..ir.datatypes import Array
from ..ir.operations import Register
from ._loop import BARRIERS
from .assemble import OFFERS
from .faults import Fault
from .frame import Frame, warp_bits
from .wave import Wave


class _Gate:
    """The state of one barrier number, in all blocks."""

    def __init__(self, wave: Wave) -> None:
        self.arrived = np.zeros(wave.size, bool)
        self.warps_needed = np.zeros(wave.block_count, np.int64)  # 0 for the whole block

    def open(self, wave: Wave) -> Array:
        """Return a flag for each lane that the barrier now lets go."""
        arrived = warp_bits(self.arrived).reshape(wave.block_count, -1)
        complete = warp_bits(wave.alive).reshape(arrived.shape) & ~arrived == 0
        present, needed = complete & (arrived != 0), self.warps_needed
        whole = complete.all(1) & (needed <= arrived.shape[1])
        quota = np.where(needed, present.sum(1) // np.maximum(needed, 1) * needed, 0)
        freed = present & (whole[:, None] | (present.cumsum(1) <= quota[:, None]))
        lanes = self.arrived & freed.ravel().repeat(32)
        self.arrived &= ~lanes
        return lanes


class BlockBarriers:
    def __init__(self) -> None:
        self.waiting: list[tuple[Frame, Block, Barrier, int]] = []
        self._gates: dict[int, _Gate] = {}

    @property
    def is_pending(self) -> bool:
        return bool(self.waiting) or any(gate.arrived.any() for gate in self._gates.values())

    def arrive(self, frame: Frame, block: Block, barrier: Barrier) -> None:
        wave, numbers = frame.wave, frame[barrier.number].astype(np.int64)
        if numbers.max() >= BARRIERS:
            lane = frame.lanes[numbers.argmax()]
            what = f"there is no barrier {numbers.max()}"
            raise Fault(IllegalInstructionCudaException, lane, what, "use 0 to 15")
        for number, part in frame.partition(numbers):
            gate = self._gates[number] = self._gates.get(number) or _Gate(wave)
            gate.arrived[part.where] = True
            if barrier.tally:
                part[OFFERS] = part[barrier.tally[1]]
            gate.warps_needed[part.lanes // wave.block_stride] = _warps(part, barrier.count)
            wave.observer.arrive(part.lanes, block, number)
            if barrier.waits:
                self.waiting.append((part, block, barrier, number))
            else:
                wave.send(part.lanes, block.successors[0])

    def release(self, wave: Wave) -> None:
        gates = {number: gate for number, gate in self._gates.items() if gate.arrived.any()}
        freed = {number: gate.open(wave) for number, gate in gates.items()}
        waiting, self.waiting = self.waiting, []
        for number, lanes in freed.items():
            waiters = np.zeros_like(lanes)
            for frame, *_ in (each for each in waiting if each[-1] == number):
                waiters[frame.where] = True
            wave.observer.open_barrier(number, lanes, waiters, gates[number].warps_needed != 0)
        for frame, block, barrier, number in waiting:
            going, staying = frame.split(freed[number][frame.where])
            if staying:
                self.waiting.append((staying, block, barrier, number))
            if not going:
                continue
            if barrier.tally:
                wave.machine.count_votes(going.lanes, np.flatnonzero(freed[number]), block.rank)
            wave.send(going.lanes, block.successors[0])

    def report(self, doing: Callable[[int], str]) -> None:
        if not self.waiting:
            return
        frame, block, _, number = self.waiting[0]
        wave, lane, gate = frame.wave, frame.lanes.item(0), self._gates[number]
        own = lane // wave.block_stride
        threads = slice(own * wave.block_stride, (own + 1) * wave.block_stride)
        arrived, alive = gate.arrived[threads], wave.alive[threads]
        needed = gate.warps_needed[own] * 32 or alive.sum()
        details = [f"{arrived.sum()} of the {needed} threads that it needs have arrived"]
        for absent in np.flatnonzero(alive & ~arrived)[:1].tolist():
            details.append(doing(threads.start + absent))
        what = f"barrier {number} can never complete"
        advice = "make all the threads that it counts reach it"
        if number < 0:
            what, advice = "a warpgroup's wait can never complete", "make all its 4 warps reach it"
        fault = Fault(LaunchFailedCudaException, lane, what, advice, *details)
        raise fault.report(wave, block.instruction)


def _warps(frame: Frame, count: Register | None) -> Array | int:
    if count is None:
        return 0
    threads = frame[count]
    if (odd := (threads % 32 != 0) | (threads == 0)).any():
        what = f"a barrier cannot count {threads[odd.argmax()]} threads"
        lane = frame.lanes[odd.argmax()]
        raise Fault(IllegalInstructionCudaException, lane, what, "use a multiple of 32")
    return threads // 32
