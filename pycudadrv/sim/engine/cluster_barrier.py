"""The barrier of a cluster. Threads arrive and wait apart; those that have exited count as come."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ...errors import IllegalInstructionCudaException, LaunchFailedCudaException
from ..ir.code import Block
from ..ir.datatypes import Array
from .faults import Fault
from .frame import Frame
from .wave import Wave


class ClusterBarriers:
    """That of each cluster in a wave."""

    def __init__(self, wave: Wave) -> None:
        self._width: int = wave.block_stride * wave.launch.clusters.size
        self.waiting: list[tuple[Frame, Block]] = []
        wave.cluster_phases = np.zeros((2, wave.size), np.int64)
        self.arrivals, self.waits = wave.cluster_phases
        self._phases = np.zeros(wave.size // self._width, np.int64)

    def arrive(self, frame: Frame, releases: bool) -> None:
        wave, lanes = frame.wave, frame.lanes
        if self._is_early(lanes).any():
            self._settle(wave)  # The threads that it lacked may have exited since.
        if (early := self._is_early(lanes)).any():
            what = "a thread arrives twice in one phase of the cluster's barrier"
            advice = "put barrier.cluster.wait between the arrivals"
            raise Fault(IllegalInstructionCudaException, lanes[early.argmax()], what, advice)
        self.arrivals[frame.where] += 1
        wave.observer.arrive_in_cluster(lanes, releases)
        self._settle(wave)

    def _is_early(self, lanes: Array) -> Array:
        return np.asarray(self.arrivals[lanes] > self._phases[lanes // self._width])

    def _settle(self, wave: Wave) -> None:
        """End the phases that no thread is missing from."""
        alive = wave.alive.reshape(-1, self._width)
        arrived = self.arrivals.reshape(alive.shape) > self._phases[:, None]
        ended = (arrived | ~alive).all(1) & arrived.any(1)
        self._phases += ended
        if ended.any():
            wave.observer.end_cluster_phase(np.flatnonzero(ended.repeat(self._width)))

    def wait(self, frame: Frame, block: Block) -> None:
        if self._passes(frame).all():
            self._pass(frame, block)
        else:
            self.waiting.append((frame, block))

    def _passes(self, frame: Frame) -> Array:
        awaited = np.maximum(self.arrivals[frame.where], self.waits[frame.where] + 1)
        return np.asarray(awaited <= self._phases[frame.lanes // self._width])

    def _pass(self, frame: Frame, block: Block) -> None:
        self.waits[frame.where] = self._phases[frame.lanes // self._width]
        frame.wave.observer.pass_cluster_barrier(frame.lanes)
        frame.wave.send(frame.lanes, block.successors[0])

    def release(self, wave: Wave) -> None:
        if not self.waiting:
            return
        self._settle(wave)
        waiting, self.waiting = self.waiting, []
        for frame, block in waiting:
            going, staying = frame.split(self._passes(frame))
            if staying is not None:
                self.waiting.append((staying, block))
            if going is not None:
                self._pass(going, block)

    def report(self, doing: Callable[[int], str]) -> None:
        if not self.waiting:
            return
        frame, block = self.waiting[0]
        wave, lane = frame.wave, frame.lanes.item(0)
        lanes = np.arange(self._width) + lane // self._width * self._width
        lanes = lanes[wave.alive[lanes]]
        absent = lanes[~self._is_early(lanes)].tolist()
        fault = Fault(
            LaunchFailedCudaException,
            lane,
            "the cluster's barrier can never complete",
            "make all the threads of all its blocks arrive",
            f"{len(lanes) - len(absent)} of the {len(lanes)} threads that it needs have arrived",
            *(f"in block {wave.block_index(each)}, {doing(each)}" for each in absent[:1]),
        )
        raise fault.report(wave, block.instruction)
