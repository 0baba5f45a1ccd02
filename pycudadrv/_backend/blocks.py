"""Strided copies and fills, as launches of the kernels in ptx.py."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

from . import ptx
from .kernels import Kernels
from .protocol import DEFAULT_STREAM, Block, HostArray, Shape

_THREADS, _MOST_BLOCKS = 256, 1 << 16


class Job(NamedTuple):
    kernel: str
    shape: Shape
    arguments: bytes


@functools.lru_cache(maxsize=256)
def copy_job(target: int, source: int, block: Block) -> Job:
    unit = _unit(block, target, source)
    return _job(target, source, b"", unit, [(block.width // unit, unit, unit), *block.axes])


@functools.lru_cache(maxsize=256)
def fill_jobs(address: int, pattern: bytes, block: Block) -> list[Job]:
    """A pattern that one thread cannot store at once takes a launch for each of its parts."""
    unit = _unit(block, address)
    if unit % len(pattern):
        unit = math.gcd(unit, len(pattern))
    else:
        pattern *= unit // len(pattern)
    axes = [(block.width // len(pattern), len(pattern), 0), *block.axes]
    offsets = range(0, len(pattern), unit)
    return [_job(address + at, 0, pattern[at : at + unit], unit, axes) for at in offsets]


def _unit(block: Block, *addresses: int) -> int:
    strides = (stride for _, *both in block.axes for stride in both)
    return math.gcd(ptx.UNITS[0], block.width, *addresses, *strides)


def _job(
    target: int, source: int, value: bytes, unit: int, axes: list[tuple[int, int, int]]
) -> Job:
    axes = [axis for axis in axes if axis[0] > 1] or axes[:1]
    count = math.prod(extent for extent, _, _ in axes)
    parts = (
        ptx.JOB.pack(target, source, count, len(axes), value),
        *(ptx.AXIS.pack(*a) for a in axes),
    )
    shape = Shape((min(-(-count // _THREADS), _MOST_BLOCKS), 1, 1), (_THREADS, 1, 1), 0)
    return Job(f"move_{unit}", shape, b"".join(parts).ljust(ptx.JOB_BYTES, b"\0"))


class Blocks(Kernels):
    def copy_block(self, target: int, source: int, block: Block, stream: int | None) -> None:
        self._run([copy_job(target, source, block)], stream)

    def copy_rows(
        self, address: int, block: Block, host: HostArray, stream: int | None, *, upward: bool
    ) -> None:
        ((rows, pitch, _),) = block.axes
        self.native.copy_rows(address, pitch, block.width, rows, host, stream or 0, upward)

    def fill_block(self, address: int, pattern: bytes, block: Block, stream: int | None) -> None:
        self._run(fill_jobs(address, pattern, block), stream)

    def _run(self, jobs: list[Job], stream: int | None) -> None:
        for kernel, shape, arguments in jobs:
            function, on = self._own(ptx.MOVES, kernel), stream or DEFAULT_STREAM
            self.native.launch_own(function, shape.grid[0], _THREADS, arguments, on)
        if stream is None:
            self._call("moving a block", self._cu.cuStreamSynchronize, DEFAULT_STREAM)
