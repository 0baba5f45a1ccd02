"""Finds uses of values that nothing has set: fresh memory, or a shuffle from an absent lane.

Reading one is no fault, since compilers hoist loads and copy padding, and idle lanes work on
whatever they find. It is followed bit by bit, and reported when it decides a branch, forms an
address, or reaches global memory as anything but padding.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from ..._image.ptx_body import Instruction
from ...errors import IllegalAddressCudaException
from ..engine.faults import Fault, whereabouts
from ..engine.frame import Frame
from ..engine.wave import Wave
from ..ir.code import Block, Step
from ..ir.datatypes import Array, spread
from ..ir.operations import Access
from ..memory.regions import SET, Part, Region
from .history import History
from .order import Order
from .taint import COMPUTED, FATAL, LANE_SHIFT, LOCAL, MIXED, SOURCE_SHIFT, Taint, Taints

# A run of unset bytes this long is no padding.
_LONGEST_PADDING = 128


class _Source(NamedTuple):
    instruction: Instruction | None
    #: None for a shuffle.
    access: Access | None
    space: str


def _words(access: Access, part: Part, written: Array) -> tuple[list[Array], Array]:
    """Return a view of the marks for each word of an access, and the index into them."""
    width = min(access.size, 8)
    words = written.view(f"u{width}")
    index = part.offsets >> width.bit_length() - 1
    return [words[word:] for word in range(access.size // width)], index


class Unset:
    def __init__(self, wave: Wave, history: History, order: Order) -> None:
        self._wave, self._history, self._order = wave, history, order
        self.taints = Taints(wave.size, wave.watch)
        self._sources: dict[_Source, int] = {}
        #: Where the unset bytes in each word of shared and local memory came from.
        self._origins: dict[Region, Array] = {}
        self._cargo: Taints | None = None

    @contextmanager
    def carrying(self, count: int) -> Iterator[None]:
        """Surround the accesses of a frame of so many pieces, each with registers of its own."""
        self._cargo = Taints(count)
        try:
            yield
        finally:
            self._cargo = None

    def _holders(self, lanes: Array, part: Part) -> tuple[Taints, Array]:
        """Return where the registers of an access are, and whose they are."""
        if self._cargo is None:
            return self.taints, lanes[part.chosen]
        return self._cargo, np.arange(len(lanes))[part.chosen]

    def run(self, lanes: Array, step: Step, run: Callable[[], None]) -> None:
        taints = self.taints
        inputs = {
            register: taint
            for register in taints.held.keys() & step.reads
            if (taint := taints.get(lanes, register))
        }
        opcode = step.instruction.opcode if step.instruction else "st"
        if not inputs or step.accesses or step.reports_moves or opcode == "call":
            for register, taint in inputs.items():
                if register in step.addresses:
                    self._report(lanes, taint, step.instruction, "forms an address")
                elif opcode != "st" and not step.reports_moves:
                    self._report(lanes, taint, step.instruction, "is an operand")
            if not step.reports_moves:
                taints.clear(lanes, step.writes)
            run()
        else:
            taints.run(Frame(self._wave, lanes), step, run, inputs)
        taints.clear(lanes, step.dead)

    def before_ending(self, lanes: Array, block: Block) -> None:
        for register in self.taints.held.keys() & block.decides:
            if taint := self.taints.get(lanes, register):
                self._report(lanes, taint, block.instruction, "decides a branch")
                self.taints.clear(lanes, [register])

    def _origin(self, source: _Source, lanes: Array, addresses: Array, flags: Array | int) -> Array:
        number = self._sources.setdefault(source, len(self._sources) + 1)
        return np.stack([addresses, number << SOURCE_SHIFT | lanes << LANE_SHIFT | flags])

    def absent(self, instruction: Instruction | None, lanes: Array, sources: Array) -> Array:
        """Return the origins of what `lanes` got from the lanes of their warp in `sources`."""
        return self._origin(_Source(instruction, None, ""), lanes, sources, COMPUTED)

    def forget(self, region: Region, lanes: Array) -> None:
        """Start some threads' local variable afresh."""
        if region.written is not None:
            region.written.reshape(-1, region.stride)[lanes] = 0
        if region in self._origins:
            self._origins[region].reshape(2, -1, region.stride // 4)[:, lanes] = 0

    def read(self, everyone: Array, step: Step, access: Access, part: Part) -> None:
        region = part.region
        if region.written is None:
            return
        views, index = _words(access, part, region.written)
        if not any((~view.take(index)).any() for view in views):
            return
        lanes, width = everyone[part.chosen], access.dtype.itemsize
        offsets, places = spread(part.offsets, len(lanes)), np.arange(access.size)
        bits = ~region.written[offsets[:, None] + places]
        # The bytes that the compiler marks as padding are left out.
        used = (step.instruction.used_bytes if step.instruction else -1) >> places & 1 != 0
        bits[:, ~used] = 0
        flags = _is_fatal(bits, used, min(width, 8), region.space) * FATAL
        flags |= LOCAL * (region.space == "local")
        source = _Source(step.instruction, access, region.space)
        fresh = self._origin(source, lanes, region.base + offsets % region.stride, flags)
        for element, register in enumerate(access.registers or [None] * access.count):
            own, origins = bits[:, element * width :][:, :width], fresh
            if region in self._origins:
                first = offsets + element * width + (own != 0).argmax(1)
                inherited = self._origins[region][:, first >> 2]
                origins = np.where(inherited[1] != 0, inherited, fresh)
            taint = Taint(own, origins * own.any(1))
            if access.registers:
                taints, holders = self._holders(everyone, part)
                taints.put(holders, register, taint)
            else:  # An atomic, a barrier or printf uses it at once; perhaps only a part of it.
                taint = taint.excused() if access.verb == "read" else taint
                counts = np.flatnonzero(taint.flags & (FATAL | COMPUTED) | (own == SET).all(1))
                self._report(lanes[counts], taint.take(counts), step.instruction, "is used")

    def write(self, everyone: Array, step: Step, access: Access, part: Part) -> None:
        region = part.region
        if region.written is not None:
            views, index = _words(access, part, region.written)
            for view in views:
                view[index] = ~view.dtype.type(0)
        if (self._cargo or self.taints).held.keys().isdisjoint(access.registers):
            return
        taints, holders = self._holders(everyone, part)
        lanes, width = everyone[part.chosen], access.dtype.itemsize
        bits, pieces = np.zeros((len(lanes), access.size), np.uint8), {}
        for start, register in zip(range(0, access.size, width), access.registers, strict=True):
            if taint := taints.get(holders, register):
                own = bits[:, start : start + width] = taint.bits[:, access.skip :][:, :width]
                taint = Taint(own, taint.origins * own.any(1))
                # One element of a vector may be padding.
                pieces[start] = taint.excused() if access.count > 1 else taint
        for start, taint in pieces.items():
            offsets = part.offsets + start
            if region.space == "global":
                counts = np.flatnonzero(self._is_no_padding(access, part, bits, taint))
                self._report(lanes[counts], taint.take(counts), step.instruction, "is stored")
                # Another launch cannot tell where these came from, and would take all as fatal.
                taint = Taint(taint.bits * (taint.flags & FATAL != 0)[:, None], taint.origins)
            else:
                self._keep_origins(region, offsets, taint)
            if region.written is not None:
                region.written[offsets[:, None] + np.arange(width)] = ~taint.bits

    def _keep_origins(self, region: Region, offsets: Array, taint: Taint) -> None:
        if region not in self._origins:
            self._origins[region] = np.zeros((2, region.data.size // 4), np.int64)
        unset = np.flatnonzero(taint.flags)
        origins = taint.origins[:, unset]
        if region.space != "local":
            origins[1] &= ~LOCAL
        for word in range(0, taint.bits.shape[1], 4):
            self._origins[region][:, offsets[unset] + word >> 2] = origins

    def _is_no_padding(self, access: Access, part: Part, bits: Array, taint: Taint) -> Array:
        """Flag the unset values in a store to global memory that cannot be padding."""
        region, offsets, whole = part.region, part.offsets, (bits == SET).all(1)
        counts = (taint.flags & COMPUTED != 0) | (offsets == 0) & (bits[:, 0] == SET)
        for view in self._history.views_of(region):
            if view.holds_numbers:
                inside = (region.base + offsets - view.address).view(np.uint64) < view.length
                partly = view.declared and access.count == 1
                counts |= inside & (whole | partly | (taint.flags & MIXED != 0))
        starts, run = np.unique(offsets[whole]), -(-_LONGEST_PADDING // access.size)
        if (starts[run - 1 :] - starts[: max(len(starts) - run + 1, 0)] < _LONGEST_PADDING).any():
            counts |= whole
        return counts & (taint.flags != 0)

    def _report(self, lanes: Array, taint: Taint, user: Instruction | None, use: str) -> None:
        """Raise for the first fatal value, or else warn of each source."""
        describer, sources, numbers = (
            self._history.describer,
            [*self._sources],
            taint.flags >> SOURCE_SHIFT,
        )
        fatal = np.flatnonzero(taint.flags & FATAL)[:1]
        found, firsts = np.unique(numbers, return_index=True)
        for position in (*fatal.tolist(), *firsts[found != 0].tolist()):
            address, flags = taint.origins[:, position].tolist()
            instruction, access, space = sources[(flags >> SOURCE_SHIFT) - 1]
            lane, threads = flags % (1 << SOURCE_SHIFT) >> LANE_SHIFT, self._order.threads
            used = f"its value {use} in {describer.thread(threads.item(lanes[position]))}"
            used += f", at {describer.where(user)}"
            if access:
                what = f"uninitialised {access} in {space} memory"
                advice = "write it first" + ", with a barrier between" * (space == "shared")
                detail = whereabouts(self._wave, lane, address, access.size)
            else:
                what = "a shuffle read a lane that takes no part"
                advice = "launch whole warps and keep all lanes in the mask, or ignore that value"
                detail = f"lane {address} is not in the mask, has exited, or does not exist"
            if flags & FATAL:
                fault = Fault(IllegalAddressCudaException, lane, what, advice, detail)
                raise fault.report(self._wave, instruction, used)
            self._history.findings.add(
                (describer.place(instruction), "unset " + describer.place(user)),
                f"{describer.name}: {what}; {advice}",
                detail,
                f"{describer.thread(threads.item(lane))}, at {describer.where(instruction)}",
                used,
            )


def _is_fatal(bits: Array, used: Array, width: int, space: str) -> Array:
    """Flag the reads that raise when used.

    Compilers leave padding unmarked in shared and local memory, so there a read that is partly set
    only warns.
    """
    if space == "global":
        return np.asarray(bits.any(1))
    needed = used.reshape(-1, width)
    words = ((bits == SET).reshape(len(bits), -1, width) | ~needed).all(2)[:, needed.any(1)]
    return words.all(1) if space == "local" else words.any(1)
