"""Moves many pieces for each thread at once, with the checks of any other access.

A frame of pieces names each thread once for every piece that it moves.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..ir.datatypes import Array, DType, spread
from ..ir.operations import Access, Atomic, Register
from . import access
from .frame import Frame


def cut(counts: Array) -> tuple[Array, Array]:
    """Return, for so many pieces of each thread, each piece's thread and its number there."""
    owners = np.arange(len(counts)).repeat(counts)
    return owners, np.arange(len(owners)) - (counts.cumsum() - counts)[owners]


class Mover:
    """The two ends of one instruction. Each method takes the positions of the pieces' threads."""

    def __init__(self, read: Access, write: Access) -> None:
        self._ends = read, write
        self._sized: dict[tuple[DType, int, bool], tuple[Access, Access]] = {}

    def _accesses(self, dtype: DType, count: int, *, carried: bool) -> tuple[Access, Access]:
        """With `carried`, unset bytes go from the read to the write, and are not used."""
        if (key := (dtype, count, carried)) not in self._sized:
            carriers = [Register(dtype) for _ in range(count * carried)]
            read, write = (
                replace(each, dtype=dtype, count=count, registers=carriers) for each in self._ends
            )
            self._sized[key] = read, write
        return self._sized[key]

    def _words(self, size: int, *, carried: bool) -> tuple[Access, Access]:
        return self._accesses(np.dtype(f"u{min(size, 8)}"), -(-size // 8), carried=carried)

    def copy(
        self,
        frame: Frame,
        owners: Array,
        sources: Array,
        targets: Array,
        size: int,
        convert: Callable[[Array], Array] | None = None,
        *,
        padding: bool = False,
    ) -> None:
        """`convert` takes the data as uint32. `padding` may be unset, wherever it goes."""
        if not len(owners):
            return
        pieces, (read, write) = frame.select(owners), self._words(size, carried=True)
        with frame.wave.observer.carrying(len(owners)):
            data = access.load(pieces, read, sources)
            if convert:
                data = [convert(each.view(np.uint32)).view(each.dtype) for each in data]
            access.store(
                pieces, self._words(size, carried=False)[1] if padding else write, targets, data
            )

    def fill(self, frame: Frame, owners: Array, targets: Array, size: int, pattern: int) -> None:
        """Write a pattern of two bytes."""
        if len(owners):
            write = self._words(size, carried=False)[1]
            word = np.full(4, pattern, np.uint16).view(write.dtype)[:1]
            access.store(frame.select(owners), write, targets, [word] * write.count)

    def reduce(
        self,
        frame: Frame,
        owners: Array,
        sources: Array,
        targets: Array,
        dtype: DType,
        update: Atomic,
        *,
        padding: bool = False,
    ) -> None:
        """Each piece is one element."""
        if not len(owners):
            return
        pieces, read = frame.select(owners), self._accesses(dtype, 1, carried=padding)[0]
        with frame.wave.observer.carrying(len(owners)):
            (terms,) = access.load(pieces, read, sources)
            write = self._accesses(dtype, 1, carried=padding)[1]
            access.modify(pieces, write, targets, [spread(terms, len(owners))], update)
