"""Some of a grid's blocks, run together: their registers and their own memory."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ..._backend.protocol import Dims
from ..._image.ptx_body import Instruction
from ..ir.code import Block, Step
from ..ir.datatypes import Array, unravel
from ..ir.operations import OWN_RANK, PARAMETER, Register
from ..memory.layout import RESERVED
from ..memory.limits import STACK_SIZE
from ..memory.regions import GLOBAL_BASE, SPACE_BASES, WINDOW_BITS, Region
from ._loop import Machine
from .assemble import DEPTH
from .launch import Launch
from .observer import Observer
from .special import PER_BLOCK, PER_LAUNCH, PER_THREAD, parameter, rank_offsets

_LEAST_DEPTH = 1024
_LEAST_FRAME_BYTES = 8  # A return address.
_BLOCKS_AHEAD = 4096  # Their special registers are computed at once.
NOBODY = Observer()


class Wave:
    """Threads are numbered by lane: block after block, each padded to whole warps."""

    #: The instruction that Python is working on.
    step: Step

    def __init__(self, launch: Launch, block_count: int) -> None:
        self.launch, self.block_count, self.block_stride = launch, block_count, launch.block_stride
        self.size = block_count * self.block_stride
        self._code = code = launch.program.code
        self.machine = Machine(code, block_count, self.block_stride, launch.threads, launch.clock)
        if launch.meter:
            self.machine.measure(launch.meter)
        self.rows, self._registers = code.rows, self.machine.registers
        self._views: dict[Register, Array] = {}
        room = launch.limits[STACK_SIZE]
        self.machine.most_depth = max(_LEAST_DEPTH, room // _LEAST_FRAME_BYTES)
        self.machine.most_stack = room
        self._per_block = [each for each in code.specials if each.special in PER_BLOCK]
        for register in code.specials:
            if compute := PER_THREAD.get(register.special):
                values = compute(launch, np.arange(self.block_stride))
                self.row(register).reshape(block_count, -1)[:] = values
            elif register.special in PER_LAUNCH:
                self.row(register).fill(PER_LAUNCH[register.special](launch))
            elif register.special == OWN_RANK:
                self.row(register)[:] = rank_offsets(launch, self.size) + (register.constant or 0)
            elif register.special.startswith(PARAMETER):
                self.row(register).fill(parameter(launch, register))

    @property
    def first_block(self) -> int:
        return self.machine.first_block

    def begin(self, first: int, most: int) -> None:
        """Start afresh with the blocks from `first`. The loop may go on to `most` in all."""
        self.observer = NOBODY
        self._regions = {region.base >> WINDOW_BITS: region for region in self.launch.parameters}
        self._stalls: list[tuple[Instruction, Array, Callable[[int], str]]] = []
        self._stalls_round = 0
        #: By lane, once a thread comes to its cluster's barrier: the phases that it has arrived
        #: in, and those that it has seen end.
        self.cluster_phases: Array | None = None
        self.machine.unbind()
        if self.machine.watching:
            self.machine.watched[:] = self.machine.watching = 0

        end = first + max(self.block_count, min(most, _BLOCKS_AHEAD))
        blocks = np.arange(first, end)
        table = np.array([PER_BLOCK[each.special](self.launch, blocks) for each in self._per_block])
        self.machine.number(first, end, [self.rows[each] for each in self._per_block], table)

    def row(self, register: Register, word: int = 0) -> Array:
        """Return a register for all lanes, as uint64 and in place."""
        if word:
            return self._registers[self.rows[register] + word]
        if (row := self._views.get(register)) is None:
            row = self._views[register] = self._registers[self.rows[register]]
        return row

    @property
    def alive(self) -> Array:
        return self.machine.alive

    @property
    def stalls(self) -> list[tuple[Instruction, Array, Callable[[int], str]]]:
        """The tests of an mbarrier that failed in this round: where, in which lanes, and why."""
        if self._stalls_round != self.machine.round:
            self._stalls, self._stalls_round = [], self.machine.round
        return self._stalls

    def watch(self, register: Register, change: int) -> None:
        """Add 1 to the reasons to show the observer the steps that name a register, or -1."""
        self.machine.watching += change
        if (number := self._code.numbers.get(register)) is not None:
            self.machine.watched[number] = self.machine.watched.item(number) + change

    def region(self, address: int) -> Region | None:
        """Return the buffer or variable in whose window a generic address lies."""
        if address >= GLOBAL_BASE:
            return self.launch.memory.find(address)
        return self._regions.get(address >> WINDOW_BITS) or self._new_region(address)

    def _new_region(self, address: int) -> Region | None:
        space = "local" if address >= SPACE_BASES["local"] else "shared"
        layout, declared = self.launch.program.layout, self.launch.variables[space]
        slot = layout.slot_at(space, address)
        # Each depth of recursion has slots of its own.
        depths = int(self.row(DEPTH).max()) + 1 if space == "local" else 1
        if not 0 <= slot < len(declared) * depths:
            return None
        # Packed variables share a window, so they are kept by keys that are no window's.
        key = ~slot if layout.packing and space == "shared" else address >> WINDOW_BITS
        if key in self._regions:
            return self._regions[key]
        label, size = declared[slot % len(declared)]
        base = layout.start(space, slot)
        rows = self.size if space == "local" else self.block_count
        tracked = self.launch.memory.strict and not label.endswith(RESERVED)
        region = Region(label, space, base, size, rows, tracked)
        self._regions[key] = region
        return region

    def variables(self, space: str, lane: int) -> list[tuple[str, int, int]]:
        """Return the label, generic address and size of what a thread has in that space."""
        depths = self.row(DEPTH).item(lane) + 1 if space == "local" else 1
        return [
            (label, self.launch.program.layout.start(space, slot), size)
            for slot, (label, size) in enumerate(self.launch.variables[space] * depths)
        ]

    def block_index(self, lane: int) -> Dims:
        return self.launch.clusters.block_index(self.first_block + lane // self.block_stride)

    def thread_index(self, lane: int) -> Dims:
        return unravel(lane % self.block_stride, self.launch.block)

    def send(self, lanes: Array, block: Block) -> None:
        """Make threads ready to run a block."""
        self.machine.send(lanes, block.rank)
