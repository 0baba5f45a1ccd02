"""Threads that wait at a warp's instruction for partners that are elsewhere."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ...errors import IllegalInstructionCudaException, LaunchFailedCudaException
from ..ir.code import Block, Meeting
from ..ir.datatypes import Array
from .faults import Fault
from .frame import Frame, lane_bits, warp_bits
from .wave import Wave


def _meeting(block: Block) -> Meeting:
    assert isinstance(block.ending, Meeting)
    return block.ending


def _members(frame: Frame, block: Block) -> Array:
    """Return each thread's mask, without the threads that have exited."""
    return frame[_meeting(block).mask] & warp_bits(frame.wave.alive).take(frame.lanes >> 5)


class WarpMeetings:
    def __init__(self) -> None:
        self.waiting: list[tuple[Frame, Block]] = []

    def arrive(self, frame: Frame, block: Block) -> None:
        masks = frame[_meeting(block).mask]
        if not (included := masks & lane_bits(frame.lanes)).all():
            first = int(included.argmin())
            what = f"the mask {masks[first]:#010x} leaves out its own thread"
            advice = "name every thread that executes the instruction"
            raise Fault(IllegalInstructionCudaException, frame.lanes[first], what, advice)
        self.waiting.append((frame, block))

    def _complete(self) -> Array:
        """Flag the waiting threads whose partners all wait too, for the same kind and mask."""
        numbers: dict[tuple[str, ...], int] = {}
        lanes = np.concatenate([frame.lanes for frame, _ in self.waiting])
        members = np.concatenate([_members(*each) for each in self.waiting])
        kinds = np.repeat(
            [numbers.setdefault(_meeting(block).kind, len(numbers)) for _, block in self.waiting],
            [len(frame.lanes) for frame, _ in self.waiting],
        )
        _, groups = np.unique(lanes >> 5 << 44 | kinds << 32 | members, return_inverse=True)
        present = np.bincount(groups, lane_bits(lanes)).astype(np.uint32)
        return members & ~present[groups] == 0

    def release(self, wave: Wave) -> None:
        if not self.waiting:
            return
        ready, leaving, start = self._complete(), [], 0
        waiting, self.waiting = self.waiting, []
        for frame, block in waiting:
            going, staying = frame.split(ready[start : start + len(frame.lanes)])
            start += len(frame.lanes)
            if staying:
                self.waiting.append((staying, block))
            if going:
                wave.send(going.lanes, block.successors[0])
                leaving.append((going.lanes, block))
        wave.machine.meet([(lanes, block.rank) for lanes, block in leaving])
        wave.observer.meet(leaving)

    def report(self, doing: Callable[[int], str]) -> None:
        if not self.waiting:
            return
        frame, block = self.waiting[0]
        lane, members = frame.lanes.item(0), _members(frame, block)
        details = [f"its mask is {frame[_meeting(block).mask].item(0):#010x}"]
        named = [lane & ~31 | bit for bit in range(32) if members.item(0) >> bit & 1]
        details += map(doing, np.setdiff1d(named, frame.lanes[members == members[0]])[:1].tolist())
        what = "a warp barrier can never complete"
        advice = "make all the threads in the mask reach the same instruction with the same mask"
        fault = Fault(LaunchFailedCudaException, lane, what, advice, *details)
        raise fault.report(frame.wave, block.instruction)
