"""The races in shared memory that raise: those where nothing at all may order the two threads.

Each word remembers its last writer and two of its readers. Fences, named barriers and warp
barriers are taken to order more than they do. What escapes so, `races.py` warns of. Users' tests
count on which races raise, so this rule stays as it is.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ..._image.ptx_body import Instruction
from ...errors import IllegalAddressCudaException
from ..access import Access, Part
from ..datatypes import Array, spread
from ..faults import Fault, whereabouts
from ..flow import Step
from ..frame import Frame
from ..memory import Region

if TYPE_CHECKING:
    from ..wave import Wave

# A record is one int64: the time, the PTX line, whether the access was strong, and the thread.
_THREAD, _STRONG, _LINE_SHIFT, _LINE, _TIME_SHIFT = 0x3FF, 0x400, 11, 0x1FFFFF, 32
_MOST_UNRECORDED = 32


class _History:
    """The records of one variable, per word until a narrower access calls for more."""

    def __init__(self, size: int) -> None:
        self.grain = 4
        self.records: Array = np.zeros((3, size // 4), np.int64)
        self.last_write = 0
        #: Reads that no write could race with when they were made. Most never need a record,
        #: because a barrier comes before the next write. Each is a stamp, size, lanes and offsets.
        self.unrecorded: list[tuple[int, int, Array, Array]] = []

    def refine(self, grain: int) -> None:
        if grain < self.grain:
            self.records, self.grain = self.records.repeat(self.grain // grain, axis=1), grain


class SharedRaces:
    """When each thread of a wave last took part in each kind of synchronisation."""

    def __init__(self, wave: Wave) -> None:
        self._time = self._all_synced = 0
        self._histories: dict[Region, _History] = {}
        self._instructions: dict[int, Instruction | None] = {}  # By a record's PTX line.
        self.block_synced = np.zeros(wave.block_count, np.int64)
        self.warp_synced = np.zeros(wave.size, np.int64)
        #: Shuffles and votes publish no write, but cooperative groups count on them to end a read.
        self.warp_met = np.zeros(wave.size, np.int64)
        # By warp, because one thread often signals or waits for all of its own.
        self._released, self._acquired = np.zeros((2, wave.size // 32), np.int64)

    def sync_blocks(self, blocks: slice | Array) -> None:
        self.note(self.block_synced, blocks)
        self._all_synced = int(self.block_synced.min())

    def sync_warps(self, lanes: slice | Array) -> None:
        self.note(self.warp_synced, lanes)

    def meet(self, lanes: slice | Array) -> None:
        self.note(self.warp_met, lanes)

    def release(self, lanes: Array) -> None:
        self.note(self._released, lanes >> 5)

    def acquire(self, lanes: Array) -> None:
        self.note(self._acquired, lanes >> 5)

    def note(self, times: Array, where: slice | Array) -> None:
        self._time += 1
        times[where] = self._time

    def check(
        self, frame: Frame, step: Step, access: Access, part: Part, values: Sequence[Array] = ()
    ) -> None:
        """Check and record an access; `values` are what a plain store is about to write."""
        region, lanes = part.region, frame.lanes[part.chosen]
        if access.strong and access.verb != "write":
            self.acquire(lanes)
        if region.space != "shared":
            return
        if region not in self._histories:
            self._histories[region] = _History(region.data.size)
        history, line = self._histories[region], step.instruction.line if step.instruction else 0
        history.refine(access.size)
        self._instructions[line & _LINE] = step.instruction
        self._time += 1
        stamp = self._time << _TIME_SHIFT | (line & _LINE) << _LINE_SHIFT | _STRONG * access.strong
        if access.verb == "read" and history.last_write <= self._all_synced:
            if len(history.unrecorded) == _MOST_UNRECORDED:
                self._record_reads(history, frame.wave)
            history.unrecorded.append((stamp, access.size, lanes, part.offsets))
            return
        self._record_reads(history, frame.wave)
        if access.verb != "read":
            history.last_write = self._time
        mine, offsets = lanes % frame.wave.block_stride | stamp, spread(part.offsets, len(lanes))
        first, word = offsets // history.grain, np.dtype(f"u{history.grain}")
        if values:
            stored = np.stack([spread(value, len(lanes)) for value in values], 1).view(word)
        writer, reader, other_reader = history.records
        for position in range(access.size // history.grain):
            index = first + position
            # Writing the value that is already there is harmless in either order.
            differs = stored[:, position] != region.view(word).take(index) if values else True
            rivals = [("write", writer.take(index) * differs)]
            if access.verb == "read":
                _add_readers(reader, other_reader, index, mine)
            else:
                rivals += [("read", reader.take(index)), ("read", other_reader.take(index))]
                writer[index] = mine
                if values:  # The threads of this very store may collide too.
                    winners = writer.take(index)
                    if (winners != mine).any():
                        outcome = np.empty(len(writer), word)
                        outcome[index] = stored[:, position]
                        lost = outcome.take(index) != stored[:, position]
                        rivals.append(("write", winners * lost))
            for verb, records in rivals:
                racing = self._unordered(frame.wave, records, lanes, access.strong, verb)
                if len(racing):
                    at = racing[0]
                    address = region.base + offsets.item(at) % region.stride
                    other = self._describe(frame.wave, records.item(at))
                    raise _race(frame.wave, access, lanes[at], address, verb, other)

    def _describe(self, wave: Wave, record: int) -> str:
        line = record >> _LINE_SHIFT & _LINE
        text = f"thread {wave.thread_index(record & _THREAD)}, at PTX line {line}"
        instruction = self._instructions[line]
        source = instruction and wave.launch.program.module.source(instruction)
        return f"{text}, {source}" if source else text

    def _record_reads(self, history: _History, wave: Wave) -> None:
        for stamp, size, lanes, offsets in history.unrecorded:
            if stamp >> _TIME_SHIFT > self._all_synced:
                mine, first = (
                    lanes % wave.block_stride | stamp,
                    spread(offsets, len(lanes)) // history.grain,
                )
                for position in range(size // history.grain):
                    _add_readers(history.records[1], history.records[2], first + position, mine)
        history.unrecorded.clear()

    def _unordered(
        self, wave: Wave, records: Array, lanes: Array, strong: bool, verb: str
    ) -> Array:
        """Return the positions whose record is another thread's, and not known to be earlier."""
        blocks, times = lanes // wave.block_stride, records >> _TIME_SHIFT
        recent = np.flatnonzero(times > self.block_synced.take(blocks))
        if not len(recent):
            return recent
        records, times, lanes = records[recent], times[recent], lanes[recent]
        others = blocks[recent] * wave.block_stride + (records & _THREAD)
        ordered = others == lanes
        if strong:
            ordered |= records & _STRONG != 0
        synced = self.warp_met if verb == "read" else self.warp_synced
        both_synced = np.minimum(synced[others], synced[lanes]) > times
        ordered |= both_synced & (others >> 5 == lanes >> 5)
        ordered |= np.minimum(self._released[others >> 5], self._acquired[lanes >> 5]) > times
        return recent[~ordered]


def _add_readers(reader: Array, other_reader: Array, index: Array, mine: Array) -> None:
    """Keep two different threads where there are any, so that one is not the next writer."""
    before, spare = reader.take(index), other_reader.take(index)
    reader[index] = mine
    kept = reader.take(index)
    other_reader[index] = np.where((before ^ kept) & _THREAD != 0, np.maximum(before, spare), spare)
    displaced = kept != mine
    other_reader[index[displaced]] = mine[displaced]


def _race(wave: Wave, access: Access, lane: int, address: int, verb: str, other: str) -> Fault:
    return Fault(
        IllegalAddressCudaException,
        lane,
        f"race in shared memory: this {access} is not ordered with another thread's {verb}",
        "put __syncthreads() or __syncwarp() between them, or use atomics",
        whereabouts(wave, lane, address, access.size),
        f"the other is {other}",
    )
