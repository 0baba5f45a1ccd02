"""Threads that are at the same instruction, as Python sees them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ..ir.datatypes import Array, DType
from ..ir.operations import Address, Register
from .wave import Wave


class Frame:
    """`lanes` are the sorted numbers of some of a wave's threads.

    A register reads as a new array with one element for each. It may be given a single one for all.
    """

    __slots__ = ("lanes", "wave", "where")

    def __init__(self, wave: Wave, lanes: Array) -> None:
        self.wave, self.lanes = wave, lanes
        first, last = lanes.item(0), lanes.item(-1)
        self.where = slice(first, last + 1) if last - first + 1 == len(lanes) else lanes

    def __getitem__(self, register: Register) -> Array:
        if register.dtype.itemsize > 8:
            words = [self.wave.row(register, word)[self.where] for word in range(2)]
            return np.stack(words, 1).view(register.dtype).ravel()
        return self.wave.row(register)[self.where].astype(register.dtype)

    def __setitem__(self, register: Register, value: Array) -> None:
        """The value has no sign, and is no wider than the register."""
        if register.dtype.itemsize > 8:
            for word, values in enumerate(np.ascontiguousarray(value).view("(2,)u8").T):
                self.wave.row(register, word)[self.where] = values
        else:
            self.wave.row(register)[self.where] = value

    def read_all(self, registers: Sequence[Register], dtype: DType) -> Array:
        """Return a row for each thread, with those registers side by side."""
        rows = np.empty((len(self.lanes), len(registers)), dtype)
        for column, register in zip(rows.T, registers, strict=True):
            column[:] = self.wave.row(register)[self.where]
        return rows

    def write_all(self, registers: Sequence[Register | None], rows: Array) -> None:
        for register, column in zip(registers, rows.T, strict=True):
            if register:
                self.wave.row(register)[self.where] = column

    def address(self, address: Address) -> Array:
        """Return generic addresses, as int64."""
        register, offset, wraps, bias = address
        total = (self.wave.row(register)[self.where] + offset % (1 << 64)).view(np.int64)
        return (total & 0xFFFFFFFF if wraps else total) + bias

    def select(self, chosen: Array) -> Frame:
        """Return a frame of some of the threads. Positions may repeat, for the pieces of a copy."""
        return Frame(self.wave, self.lanes[chosen])

    def split(self, flags: Array) -> tuple[Frame | None, Frame | None]:
        """Return the threads that are flagged, and the others."""
        if flags.all():
            return self, None
        return (self.select(flags), self.select(~flags)) if flags.any() else (None, self)

    def partition(self, keys: Array) -> Iterator[tuple[int, Frame]]:
        """Yield each distinct key with the threads that have it."""
        if keys.min() == keys.max():
            yield keys.item(0), self
        else:
            for key in np.unique(keys).tolist():
                yield key, self.select(keys == key)


Reader = Callable[[Frame], Array]
Writer = Callable[[Frame, Array], None]
Action = Callable[[Frame], None]


def warp_bits(flags: Array) -> Array:
    """Return a uint32 for each warp, from a flag for each lane."""
    return np.packbits(flags, bitorder="little").view(np.uint32)


def lane_bits(lanes: Array) -> Array:
    return (1 << (lanes & 31)).astype(np.uint32)


def lowest_lane(masks: Array) -> Array:
    """Return the lowest lane in each mask, or -1 if it has none."""
    return np.frexp(masks & ~masks + 1)[1] - 1
