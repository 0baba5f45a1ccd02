"""Which bits of which registers are unset, and how an instruction passes that on."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ..._image.ptx_body import Instruction
from ..._image.ptx_operands import Number
from ..engine.frame import Frame
from ..ir.code import Step
from ..ir.datatypes import BITS, INTEGERS, Array
from ..ir.operations import Register

# The flags of an origin. A `FATAL` value raises when it is used, and any other warns. A `LOCAL` one
# is as yet a mere copy from local memory. A `MIXED` one has been masked or shifted.
FATAL, LOCAL, MIXED, COMPUTED = 1, 2, 4, 8
LANE_SHIFT, SOURCE_SHIFT = 4, 24

_MOVES = ("mov", "ld", "st", "selp")
_BIT_MOVES = ("cvt", "and", "or", "not", "shl", "shr", "shf", "prmt", "bfi", "bfe", "brev")
# In these a bit of the result depends on no higher bit of an operand.
_CARRYING = ("add", "sub", "mul", "mad", "neg", "cvta")
_WHOLE_NUMBERS = {*BITS, *INTEGERS, "u8", "s8", "lo", "wide"}


class Taint(NamedTuple):
    #: For each thread, a row of the register's bytes in which the unset bits are 1.
    bits: Array
    #: Two rows. One has the address that was read. The other is 0 where all bits are set, or else
    #: holds the number of the instruction that read it, the lane that did, and the flags.
    origins: Array

    def take(self, positions: Array | slice) -> Taint:
        return Taint(self.bits[positions], self.origins[:, positions])

    @property
    def flags(self) -> Array:
        return self.origins[1]

    def marked(self, flag: int) -> Taint:
        """Return this with a flag added wherever it is unset."""
        flags = self.flags | flag * (self.flags != 0)
        if flag == COMPUTED:
            flags &= ~LOCAL
        return Taint(self.bits, np.stack([self.origins[0], flags]))

    def excused(self) -> Taint:
        """Return this with its copies from local memory no longer fatal."""
        flags = np.where(self.flags & LOCAL, self.flags & ~(LOCAL | FATAL), self.flags)
        return Taint(self.bits, np.stack([self.origins[0], flags]))


class Taints:
    """One wave's. A register that is absent is set in all lanes."""

    def __init__(self, size: int, watch: Callable[[Register, int], None] | None = None) -> None:
        self._size, self._watch = size, watch or (lambda register, change: None)
        self.held: dict[Register, Taint] = {}
        self._stacks: dict[tuple[Register, int], Register] = {}

    def get(self, lanes: Array, register: Register | None) -> Taint | None:
        if register in self.held and self.held[register].flags[lanes].any():
            return self.held[register].take(lanes)
        return None

    def put(self, lanes: Array, register: Register | None, taint: Taint | None) -> None:
        """The bits are cut or extended to the register's width."""
        if register is None:
            return
        width = register.dtype.itemsize
        if taint is None or not (unset := taint.bits[:, :width].any(1)).any():
            self.clear(lanes, [register])
            return
        if register not in self.held:
            bits, origins = np.zeros((self._size, width), np.uint8), np.zeros((2, self._size), "i8")
            self.held[register] = Taint(bits, origins)
            self._watch(register, 1)
        bits, origins = self.held[register]
        bits[lanes] = 0
        bits[lanes, : taint.bits.shape[1]] = taint.bits[:, :width]
        origins[:, lanes] = taint.origins * unset

    def clear(self, lanes: Array, registers: Iterable[Register]) -> None:
        for register in self.held.keys() & registers:
            bits, origins = self.held[register]
            bits[lanes], origins[:, lanes] = 0, 0
            if not origins[1].any():
                del self.held[register]
                self._watch(register, -1)

    def move(self, lanes: Array, moves: Iterable[tuple[Register, Register | None]]) -> None:
        """Pass arguments or results, as pairs of a target and its source."""
        if self.held:
            for target, taint in [(to, self.get(lanes, source)) for to, source in moves]:
                self.put(lanes, target, taint and taint.excused())

    def save(
        self, lanes: Array, depths: Array, registers: Sequence[Register], *, restore: bool
    ) -> None:
        """Keep the registers of a function across its call of itself."""
        for depth in np.unique(depths).tolist() if self.held else ():
            own = lanes[depths == depth]
            for register in registers:
                saved = self._stacks.setdefault((register, depth), Register(register.dtype))
                target, source = (register, saved) if restore else (saved, register)
                self.put(own, target, self.get(own, source))

    def run(
        self, frame: Frame, step: Step, run: Callable[[], None], inputs: dict[Register, Taint]
    ) -> None:
        """Run an instruction that works on registers alone, of which `inputs` are unset."""
        assert step.instruction
        flag, sampled = _effect(step.instruction)
        if _mixes(step.instruction):
            inputs = {register: taint.excused() for register, taint in inputs.items()}
        origins = np.zeros((2, len(frame.lanes)), np.int64)
        for taint in inputs.values():
            origins = np.where(taint.flags != 0, taint.origins, origins)
        if sampled:
            results = _sample(frame, step, run, inputs, origins)
        else:
            results = {
                each: Taint(all_bits(each, origins[1] != 0), origins) for each in step.writes
            }
        run()
        for register, (bits, sources) in results.items():
            if sampled and step.instruction.opcode in _CARRYING:
                words = bits.view(register.dtype)
                bits = (words | -words).view(np.uint8)
            self.put(frame.lanes, register, Taint(bits, sources).marked(flag))


def all_bits(register: Register, unset: Array) -> Array:
    full = np.uint8(1 if register.dtype.kind == "b" else 0xFF)
    return (unset * full)[:, None].repeat(register.dtype.itemsize, 1)


def _effect(instruction: Instruction) -> tuple[int, bool]:
    """Return the flag that the result gains, and whether some of its bits may be set."""
    opcode, whole_numbers = instruction.opcode, _WHOLE_NUMBERS.issuperset(instruction.modifiers)
    if opcode in _MOVES:
        return 0, True
    if opcode in _BIT_MOVES and (opcode != "cvt" or whole_numbers):
        return MIXED, True
    return COMPUTED, opcode in ("xor", "lop3") or (opcode in _CARRYING and whole_numbers)


def _mixes(instruction: Instruction) -> bool:
    """Whether it may join set and unset bits, as a bit-field or a struct parameter does."""
    masks = instruction.opcode in ("and", "or") and isinstance(instruction.operands[-1], Number)
    return masks or instruction.opcode in ("bfi", "prmt") or "param" in str(instruction)


def _bytes(value: Array) -> Array:
    return value.view(np.uint8).reshape(len(value), -1)


def _sample(
    frame: Frame, step: Step, run: Callable[[], None], inputs: dict[Register, Taint], origins: Array
) -> dict[Register, Taint]:
    """Try the instruction with other values in the unset bits, and see which results change."""
    given = {register: _bytes(frame[register]) for register in step.reads}

    def change(values: dict[Register, Array]) -> None:
        for register, rows in values.items():
            frame[register] = rows.view(register.dtype).ravel()

    def attempt(changed: dict[Register, Array]) -> dict[Register, Array]:
        change(changed)
        run()
        results = {register: _bytes(frame[register]) for register in step.writes}
        change(given)
        return results

    actual = attempt({})
    zeros = attempt({each: given[each] & ~inputs[each].bits for each in inputs})
    ones = attempt({each: given[each] | inputs[each].bits for each in inputs})
    results = {each: Taint(zeros[each] ^ ones[each], origins) for each in step.writes}
    for source, taint in inputs.items():
        for register, flipped in attempt({source: given[source] ^ taint.bits}).items():
            changes, (bits, sources) = flipped ^ actual[register], results[register]
            sources = np.where(changes.any(1), taint.origins, sources)
            results[register] = Taint(bits | changes, sources)
    return results
