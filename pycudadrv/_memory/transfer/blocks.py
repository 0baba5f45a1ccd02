"""Copies and fills of strided regions, at once or on a stream.

The driver copies evenly spaced rows to and from the host. For all else the device gathers and
scatters, so that the host and other devices see only contiguous memory.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from ..._native import Region
from ..._runtime.context import Context
from ..._runtime.streams import Stream
from ..._runtime.work import Work
from .. import allocation, layout, mapped, views
from ..host import DOWNLOAD, UPLOAD, Array, Direction, Range
from . import blocking, queued

#: A larger view goes to or from the host in slabs, so that it needs little spare memory.
SLAB_BYTES = 256 << 20
# The driver spends nanoseconds on each row, so many short ones are quicker to gather.
_FEW_ROWS, _WIDE_BYTES = 8192, 256
_PITCH_LIMIT = 1 << 31
# From this size, packing an ordinary array's rows for the copy workers beats the driver's 2D copy.
_STAGED_BYTES = 24 << 20


def _run(
    on: Stream | None, function: Callable[..., None], *args: Any, regions: tuple[Region, ...]
) -> None:
    memories = [region.memory for region in regions]
    if on:
        on.submit(Work(function, args, memories, regions))
        return
    with memories[0].acquire(), memories[-1].acquire():
        for memory in memories:
            memory.context.before_copy(memory)
        function(*args, None)


def _scratch(context: Context, length: int, on: Stream | None) -> Region:
    """Return memory that goes when it is dropped, unless a graph has taken it."""
    if not on:
        context.refuse_default_stream("a copy without stream=")
    return allocation.allocate(context, length, on or context.default_stream)


def _copy(target: Region, source: Region, on: Stream | None) -> None:
    arguments = target.address, source.address, layout.block(target, source)
    _run(on, target.memory.backend.copy_block, *arguments, regions=(target, source))


def gathered(region: Region, on: Stream | None) -> Region:
    """Return the region's bytes in C order, in memory of their own."""
    _copy(packed := _scratch(region.memory.context, region.length, on), region, on)
    return packed


def copy(target: Region, source: Region, on: Stream | None) -> None:
    context, length = target.memory.context, target.length
    (low, high), (start, end) = layout.span(target), layout.span(source)
    if on:
        queued.require_reach(context, source)
    if not context.reaches(source.memory):
        theirs, source = gathered(source, None), _scratch(context, length, None)
        blocking.copy(source.memory, source.address, theirs.memory, theirs.address, length)
    elif low < end and start < high:
        ours = _scratch(context, length, on)
        _copy(ours, source, on)
        source = ours
    _copy(target, source, on)


def move_rows(direction: Direction, region: Region, plain: Array, on: Stream | None) -> bool:
    """Leave the copy of contiguous host data to the driver and return True, if that is better."""
    block, memory = layout.block(region, region), region.memory
    if len(block.axes) != 1:
        return False
    (rows, pitch, _), backend = block.axes[0], memory.backend
    if not block.width <= pitch < _PITCH_LIMIT or (rows > _FEW_ROWS and block.width < _WIDE_BYTES):
        return False
    suits_driver = not on and plain.nbytes < _STAGED_BYTES and not mapped.any_registered()
    if not (suits_driver or backend.is_pinned(plain)):
        return False
    send = partial(backend.copy_rows, region.address, block, plain, upward=direction is UPLOAD)
    if on:
        on.submit(Work(send, (), [memory, *mapped.registrations(plain, on.context)], region, plain))
    else:
        with memory.acquire():
            memory.context.before_copy(memory)
            send(None)
    return True


def move(direction: Direction, region: Region, host: Range, on: Stream | None) -> None:
    if (plain := host.plain()) is not None and move_rows(direction, region, plain, on):
        return
    packed, start, size = None, host.start, host.array.itemsize
    # Bare bytes and a slab can both be cut anywhere, and other host elements are the view's own.
    for slab in _slabs(region):
        packed = packed or _scratch(region.memory.context, slab.length, on)
        part = host._replace(start=start, end=(start := start + slab.length // size))
        if direction is DOWNLOAD:
            _copy(views.of_bytes(packed, 0, slab.length), slab, on)
        if on:
            queued.move(direction, on, packed, part)
        else:
            blocking.move(direction, packed.memory, packed.address, part)
        if direction is UPLOAD:
            _copy(slab, packed, on)


def _slabs(region: Region) -> Iterator[Region]:
    """Yield views that cover the region in C order. None is larger than the first."""
    if region.length <= SLAB_BYTES or not region.shape:
        yield region
        return
    count = region.shape[0]
    rows = SLAB_BYTES // (region.length // count)
    for row in range(0, count, rows or 1):
        yield from _slabs(views.indexed(region, slice(row, row + rows) if rows else row))


def fill(region: Region, pattern: bytes, on: Stream | None) -> None:
    arguments = region.address, pattern, layout.block(region, region)
    _run(on, region.memory.backend.fill_block, *arguments, regions=(region,))
