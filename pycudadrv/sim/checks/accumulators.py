"""Finds uses of a `wgmma`'s sums before the wait for it.

Compilers copy the sums between registers without a care, and the assembler removes those copies.
So a `mov` only hands the state on, and any other reader is reported.
"""

from __future__ import annotations

from collections.abc import Set

import numpy as np

from ..._image.ptx_body import Instruction
from ..engine.program import Program
from ..engine.wave import Wave
from ..ir.code import Block, Step
from ..ir.datatypes import Array
from ..ir.operations import Register
from .history import History

# A register's state is the number of the group that fills it, and below that, of the instruction.
_GROUP_SHIFT = 24


def holders(program: Program) -> set[Register]:
    """Return the registers that may hold such a sum."""
    steps = program.code.step_list
    held = {register for step in steps for register in step.sums}
    moves = [step for step in steps if held and _copies(step)]
    while more := {r for step in moves if held & step.reads for r in step.writes} - held:
        held |= more
    return held


class Accumulators:
    """One wave's."""

    def __init__(self, wave: Wave, history: History, held: set[Register]) -> None:
        self._wave, self._history = wave, history
        self._products: dict[Instruction | None, int] = {}
        self._states = dict(zip(held, np.zeros((len(held), wave.size), np.int64), strict=True))
        self._committed, self._completed = np.zeros((2, wave.size), np.int64)
        for register in held:
            wave.watch(register, 1)

    def commit(self, lanes: Array) -> None:
        self._committed[lanes] += 1

    def wait(self, lanes: Array, pending: int) -> None:
        self._completed[lanes] = np.maximum(
            self._completed[lanes], self._committed[lanes] - pending
        )

    def step(self, lanes: Array, step: Step) -> None:
        state = self._newest(lanes, step.reads - step.sums)  # A product may add to one in flight.
        if not _copies(step):
            self._check(lanes, state, step.instruction)
            state[:] = 0
        if step.sums:
            number = self._products.setdefault(step.instruction, len(self._products))
            state = self._committed[lanes] + 1 << _GROUP_SHIFT | number
        for register in self._states.keys() & step.writes:
            self._states[register][lanes] = state

    def ending(self, lanes: Array, block: Block) -> None:
        self._check(lanes, self._newest(lanes, block.reads), block.instruction)
        for register in self._states.keys() & block.writes:
            self._states[register][lanes] = 0

    def _newest(self, lanes: Array, registers: Set[Register]) -> Array:
        state = np.zeros(len(lanes), np.int64)
        for register in self._states.keys() & registers:
            np.maximum(state, self._states[register][lanes], out=state)
        return state

    def _check(self, lanes: Array, state: Array, user: Instruction | None) -> None:
        wave, describer = self._wave, self._history.describer
        for early in np.flatnonzero(state >> _GROUP_SHIFT > self._completed[lanes])[:1].tolist():
            lane, product = (
                lanes.item(early),
                [*self._products][state.item(early) % (1 << _GROUP_SHIFT)],
            )
            self._history.findings.add(
                (describer.place(product), "accumulator"),
                f"{describer.name}: an accumulator is read while its wgmma may still be under way; "
                "put wgmma.commit_group and a wgmma.wait_group that covers it before the read",
                f"block {wave.block_index(lane)}, thread {wave.thread_index(lane)}, "
                f"at {describer.where(user)}",
                f"the product is at {describer.where(product)}",
            )


def _copies(step: Step) -> bool:
    return bool(step.instruction and step.instruction.opcode == "mov")
