"""Finds a `__syncthreads()` that the threads of a block do not all reach together.

A thread that exits holds nobody up. But one that goes round the barrier to the code after it, and
works on there, leaves the barrier's meaning undefined; and so does a warp that parts for two.
"""

from __future__ import annotations

import numpy as np

from ..engine.program import Program
from ..engine.wave import Wave
from ..ir.code import Block, Switch
from ..ir.datatypes import Array
from .history import History
from .order import Order

_ADVICE = "let all the block's threads reach the same __syncthreads(), outside the branch"


class _Sequels(dict[Block, set[int]]):
    """The ranks of the blocks that may run after each."""

    def __init__(self, program: Program) -> None:
        super().__init__()

    def __missing__(self, start: Block) -> set[int]:
        found, pending = self.setdefault(start, set()), [start]
        while pending:
            block = pending.pop()
            returns = isinstance(block.ending, Switch) and block.ending.kind == "return"
            edges = block.ending.edges if isinstance(block.ending, Switch) and returns else ()
            for following in (*block.successors, *(edge.target for edge in edges)):
                if following.rank not in found:
                    found.add(following.rank)
                    pending.append(following)
        return found


class Divergence:
    """One wave's. It hears only of barriers that a block does not come to all at once."""

    def __init__(self, wave: Wave, history: History, order: Order) -> None:
        self._wave, self._history, self._order = wave, history, order
        #: By lane, as 1 more than a rank: the barrier that it waits at; and one that it was found
        #: beyond, with the time of that.
        self._waiting, self._passed, self._since = np.zeros((3, wave.size), np.int64)

    def arrive(self, lanes: Array, block: Block) -> None:
        wave, sequels = self._wave, self._wave.launch.program.derived(_Sequels)[block]
        self._waiting[lanes], self._passed[lanes] = block.rank + 1, 0
        involved = self._in_blocks_of(lanes)
        for rank, flags in wave.machine.queued():
            if rank in sequels:
                beyond = flags & involved & (self._passed == 0)
                self._passed[beyond], self._since[beyond] = block.rank + 1, self._history.now

    def _in_blocks_of(self, lanes: Array) -> Array:
        flags = np.zeros(self._wave.block_count, bool)
        flags[lanes // self._wave.block_stride] = True
        return flags.repeat(self._wave.block_stride)

    def open(self, freed: Array) -> None:
        places = (self._waiting * freed).reshape(-1, 32)
        last = places.max(1, keepdims=True)
        for lane in np.flatnonzero((places != 0) & (places != last))[:1].tolist():
            other = lane & ~31 | int(places[lane >> 5].argmax())
            detail = f"{self._thread(other)} waits at {self._where(self._waiting.item(other))}"
            self._report("one warp waits at two different barriers", lane, detail)
        involved = self._in_blocks_of(np.flatnonzero(places))
        worked = (self._passed != 0) & (self._order.recorder.worked > self._since)
        for lane in np.flatnonzero(involved & worked & ~self._wave.alive)[:1].tolist():
            waiter = int(np.argmax(self._in_blocks_of(np.array([lane])) & (places.ravel() != 0)))
            detail = f"{self._thread(lane)} goes round it, and works on"
            self._report("only some of a block's threads reach a barrier", waiter, detail)
        self._waiting[freed], self._passed[involved] = 0, 0

    def _thread(self, lane: int) -> str:
        return self._history.describer.thread(self._order.threads.item(lane))

    def _where(self, place: int) -> str:
        return self._history.describer.where(
            self._wave.launch.program.blocks[place - 1].instruction
        )

    def _report(self, what: str, lane: int, detail: str) -> None:
        where = self._where(self._waiting.item(lane))
        self._history.findings.add(
            (where, what),
            f"{self._history.describer.name}: {what}; {_ADVICE}",
            f"{self._thread(lane)} waits at {where}",
            detail,
        )
