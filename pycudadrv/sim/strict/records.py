"""Who last touched each byte of a buffer or variable, and in which way.

A record is one int64: the time of the access, then the block, then the thread within it.
"""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..datatypes import Array

BLOCK_SHIFT, TIME_SHIFT = 10, 36
THREAD = (1 << TIME_SHIFT) - 1
_PAGE_BITS, _WIDEST_GRAIN = 12, 16


class Strength(enum.Enum):
    PLAIN = enum.auto()
    #: An asynchronous copy that its thread has not waited for.
    IN_FLIGHT = enum.auto()
    #: Volatile, and not known to be a flag.
    VOLATILE = enum.auto()
    #: Atomic within a block, and among all threads.
    BLOCK = enum.auto()
    DEVICE = enum.auto()


class Kind(NamedTuple):
    writes: bool
    strength: Strength


WRITE, READ = Kind(True, Strength.PLAIN), Kind(False, Strength.PLAIN)


class Conflict(enum.Enum):
    """Between which threads two kinds of access must be ordered."""

    NEVER = enum.auto()
    ACROSS_BLOCKS = enum.auto()
    ALWAYS = enum.auto()


def conflict(one: Kind, other: Kind) -> Conflict:
    strengths = one.strength, other.strength
    if not (one.writes or other.writes):
        return Conflict.NEVER
    if Strength.PLAIN in strengths or Strength.IN_FLIGHT in strengths:
        return Conflict.ALWAYS
    if Strength.BLOCK in strengths:
        return Conflict.ACROSS_BLOCKS
    return Conflict.NEVER if Strength.DEVICE in strengths else Conflict.ALWAYS


def _distance(records: Array, kept: Array) -> Array:
    """Return 0 for none or the same thread, 1 within a warp, 2 within a block, and else 3."""
    apart = (records ^ kept) & THREAD
    steps = (apart != 0).view(np.int8) + (apart >= 32).view(np.int8)
    return (steps + (apart >= 1 << BLOCK_SHIFT).view(np.int8)) * (records != 0)


class Records:
    """For each kind of access, a cell keeps the newest and the one farthest from that.

    Where barriers alone give order, whoever comes after those two comes after all the others.
    Cells are as wide as the narrowest access, and exist only in the pages that have been touched.
    """

    def __init__(self, size: int) -> None:
        self.grain = _WIDEST_GRAIN
        self.slots: dict[Kind, list[Array]] = {}
        self._page_bits = min(_PAGE_BITS, max(size - 1, _WIDEST_GRAIN - 1).bit_length())
        #: Where each page's cells are. Untouched pages share place 0, which stays empty.
        self._places = np.zeros((size >> self._page_bits) + 1, np.int64)
        self._used = self._capacity = 1

    @property
    def nbytes(self) -> int:
        return sum(slot.nbytes for slots in self.slots.values() for slot in slots)

    def _empty(self) -> Array:
        return np.zeros((self._capacity << self._page_bits) // self.grain, np.int64)

    def _remake(self, change: Callable[[Array], Array]) -> None:
        for slots in self.slots.values():
            slots[:] = map(change, slots)

    def _grown(self, slot: Array) -> Array:
        grown = self._empty()
        grown[: len(slot)] = slot
        return grown

    def cells(self, offsets: Array) -> Array:
        bits = self._page_bits
        within = offsets & (1 << bits) - 1
        return (self._places.take(offsets >> bits) << bits | within) >> self.grain.bit_length() - 1

    def claim(self, offsets: Array, size: int) -> Array:
        """Make room for aligned accesses of `size` bytes, and return the first cell of each."""
        if size < self.grain:
            self._remake(lambda slot: slot.repeat(self.grain // size))
            self.grain = size
        cells = self.cells(offsets)
        if cells.min() * self.grain >> self._page_bits:
            return cells
        pages = offsets >> self._page_bits
        pages = pages[np.diff(pages, prepend=-1) != 0]
        pages = np.unique(pages[self._places.take(pages) == 0])
        self._places[pages] = np.arange(self._used, self._used + len(pages))
        self._used += len(pages)
        if self._used > self._capacity:
            self._capacity = min(2 * self._used, len(self._places) + 1)
            self._remake(self._grown)
        return self.cells(offsets)

    def add(
        self, kind: Kind, cells: Array, mine: Array, outdated: Callable[[Array], Array]
    ) -> Array:
        """Record accesses, given in the order of their threads. Returns each cell's newest.

        `outdated` flags the records that a barrier has put before those of `mine`.
        """
        if kind not in self.slots:
            self.slots[kind] = [self._empty()]
        slots = self.slots[kind]
        before = slots[0].take(cells)
        slots[0][cells] = mine
        kept = slots[0].take(cells)
        if len(slots) == 1:
            if not ((kept != mine).any() or before[(before ^ mine) & THREAD != 0].any()):
                return kept
            slots.append(self._empty())
        best, distance = mine, _distance(mine, kept)
        for older in (before, slots[1].take(cells)):
            if (farther := _distance(older, kept)).any():
                farther = np.where(outdated(older), 0, farther)
                best, distance = (
                    np.where(farther > distance, older, best),
                    np.maximum(farther, distance),
                )
        # Backwards, so that the lowest thread wins: it is the farthest from the highest.
        slots[1][cells[::-1]] = (best * (distance != 0))[::-1]
        return kept

    def forget_readers(self, cells: Array) -> None:
        """After a write, which stands for the reads before it, make room for new far readers."""
        for kind, slots in self.slots.items():
            if not kind.writes and len(slots) > 1:
                slots[1][cells] = 0

    def bounds(self) -> tuple[int, int]:
        """Return offsets between which all accesses lie."""
        first, last = np.flatnonzero(self._places)[[0, -1]].tolist()
        return first << self._page_bits, last + 1 << self._page_bits

    def touched(self, kind: Kind) -> Array:
        """Return the offset of each cell that has such an access, in order."""
        pages, width = np.flatnonzero(self._places), (1 << self._page_bits) // self.grain
        rows, columns = np.nonzero(self.slots[kind][0].reshape(-1, width)[self._places[pages]])
        return (pages[rows] << self._page_bits) + columns * self.grain

    def newest(self, kind: Kind, offsets: Array) -> Array:
        return self.slots[kind][0].take(self.cells(offsets))
