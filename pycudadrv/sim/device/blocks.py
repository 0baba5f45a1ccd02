"""Strided copies and fills."""

from __future__ import annotations

from contextlib import nullcontext
from typing import NamedTuple

import numpy as np

from ..._backend.protocol import Block
from ..checks.traffic import Check
from ..ir.datatypes import Array
from ..memory.regions import SET, GlobalMemory, Region

_TARGET, _SOURCE = 1, 2  # Where an axis has each one's stride.


class _Side(NamedTuple):
    region: Region
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def of(self, data: Array, start: int = 0) -> Array:
        """View its bytes in an array that parallels the region's from the offset `start`."""
        return np.ndarray(self.shape, data.dtype, data, self.offset - start, self.strides)

    def footprint(self) -> tuple[int, int, Array]:
        """Return the address and the length of its span, and which of those bytes it has."""
        ends = [(n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True)]
        low = self.offset + sum(end for end in ends if end < 0)
        mask = np.zeros(sum(map(abs, ends)) + 1, bool)
        self.of(mask, low)[...] = True
        return self.region.base + low, len(mask), mask


def _side(memory: GlobalMemory, address: int, block: Block, which: int) -> _Side:
    region, axes = memory[address], block.axes[::-1]
    shape, strides = (axis[0] for axis in axes), (axis[which] for axis in axes)
    return _Side(region, address - region.base, (*shape, block.width), (*strides, 1))


def _write(
    memory: GlobalMemory, to: _Side, data: Array, marks: Array | int, check: Check | None
) -> None:
    with check.writing_device(memory, *to.footprint()) if check else nullcontext():
        to.of(to.region.data)[...] = data
    if to.region.written is not None:
        to.of(to.region.written)[...] = marks


def copy(memory: GlobalMemory, target: int, source: int, block: Block, check: Check | None) -> None:
    start = _side(memory, source, block, _SOURCE)
    if check:
        check.read_device(memory, *start.footprint())
    marks = SET if start.region.written is None else start.of(start.region.written)
    _write(memory, _side(memory, target, block, _TARGET), start.of(start.region.data), marks, check)


def copy_rows(
    memory: GlobalMemory, address: int, block: Block, host: Array, upward: bool, check: Check | None
) -> None:
    side = _side(memory, address, block, _TARGET)
    rows = host.reshape(side.shape)
    if upward:
        if check:
            check.read_host(host)
        _write(memory, side, rows, SET, check)
    elif check:
        check.read_device(memory, *side.footprint())
        check.write_host(rows, side.of(side.region.data))
    else:
        rows[...] = side.of(side.region.data)


def fill(
    memory: GlobalMemory, address: int, pattern: bytes, block: Block, check: Check | None
) -> None:
    row = np.tile(np.frombuffer(pattern, np.uint8), block.width // len(pattern))
    _write(memory, _side(memory, address, block, _TARGET), row, SET, check)
