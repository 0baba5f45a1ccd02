"""Large copies of ordinary memory, through pinned blocks.

One core copies far less than the link carries, and the driver uses only one. So the compiled
workers share a contiguous array among several. NumPy gathers other layouts on the caller's thread.
"""

from __future__ import annotations

from ..._backend.protocol import DEFAULT_STREAM, FOREVER, Backend, Pump
from ..._runtime.context import Context
from ..._runtime.resources import Resource
from ..host import DOWNLOAD, UPLOAD, Array, Direction, Range, exchange
from . import cores, steps
from .stock import BLOCK_BYTES, Block, stock_of

MOST_THREADS = 12
# The compiled workers wake in microseconds, and so pay for themselves on little.
_BYTES_PER_WORKER = 512 << 10
_RING_BLOCKS = 8


def through(
    backend: Backend,
    direction: Direction,
    address: int,
    piece: Array,
    block: Array,
    stream: int | None,
) -> None:
    """Copy a piece of any layout by way of a block of its size, which is idle on return."""
    if direction is UPLOAD:
        exchange(direction, piece, block)
    try:
        steps.send(backend, direction, address, block, stream)
    finally:
        if stream and backend.alive:
            backend.synchronize(stream, FOREVER)
    if direction is DOWNLOAD:
        exchange(direction, piece, block)


def _follow_default_stream(backend: Backend) -> None:
    """Like the driver's own copy, ours follow other libraries' work on the default stream."""
    backend.synchronize(DEFAULT_STREAM, FOREVER)


def pump(run: Pump, direction: Direction, context: Context, address: int, host: Array) -> bool:
    """Copy a contiguous array with the compiled workers, or return False if the driver must."""
    stock, size = stock_of(context), host.nbytes
    threads = min(MOST_THREADS, cores.usable(), size // _BYTES_PER_WORKER)

    def use(blocks: list[Block]) -> bool:
        ring, stream = [block.handles for block in blocks], stock.stream(direction)
        job = address, host, ring, BLOCK_BYTES, stream, threads, direction is UPLOAD
        if not (done := run(*job, None)):
            _follow_default_stream(context.backend)
        while done < size and (more := run(*job, done)):
            done += more
        return done == size

    count = min(_RING_BLOCKS, -(-size // BLOCK_BYTES))
    return threads > 1 and stock.lend(context, count, use)


def move(direction: Direction, memory: Resource, address: int, host: Range) -> bool:
    """Copy any layout through one pinned block, or return False if there is no block to be had."""
    if host.array.itemsize > BLOCK_BYTES and host.plain() is None:
        return False
    context, backend = memory.context, memory.backend
    stock = stock_of(context)
    stream = stock.stream(direction)

    def use(blocks: list[Block]) -> bool:
        for offset, piece in host.pieces(BLOCK_BYTES):
            block = blocks[0].array[: piece.nbytes]
            through(backend, direction, address + offset, piece, block, stream)
        return True

    _follow_default_stream(backend)
    return stock.lend(context, 1, use)
