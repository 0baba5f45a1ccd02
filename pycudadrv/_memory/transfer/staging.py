"""Large copies of ordinary memory, through pinned blocks.

One core copies far less than the link carries, and the driver uses only one. So the compiled
workers share an array among several.
"""

from __future__ import annotations

from ..._backend.protocol import DEFAULT_STREAM, FOREVER, HostBytes
from ..._runtime.context import Context
from ..host import UPLOAD, Direction, Range
from . import cores
from .stock import BLOCK_BYTES, PinnedBlock, stock_of

MOST_THREADS = 12
# The compiled workers wake in microseconds, and so pay for themselves on little.
_BYTES_PER_WORKER = 512 << 10
# More blocks keep the link busy in a download where the host's cores are few or slow. And a thread
# takes a whole block of a transposed array, so it takes more to keep all of those busy.
_RING_BLOCKS, _PLAIN_UPLOAD_RING_BLOCKS = 16, 8


def bytes_of(host: Range) -> HostBytes | None:
    """Describe a range for the workers, or return None if only NumPy can copy its elements."""
    dtype, swapped = host.array.dtype, 0
    if dtype.names:
        if dtype != dtype.newbyteorder("=") or host.keeps_gaps:
            return None
    elif not dtype.isnative:
        swapped = dtype.itemsize // (2 if dtype.kind == "c" else 1)
        if dtype.kind not in "iufc" or swapped > 8:
            return None
    return HostBytes(host.array, host.start * dtype.itemsize, host.nbytes, swapped)


def pump(
    direction: Direction,
    context: Context,
    address: int,
    host: HostBytes,
    fewest_threads: int,
    *,
    is_new: bool = False,
) -> bool:
    """Copy with the compiled workers, or return False if they cannot.

    No earlier work can concern memory that `is_new`.
    """
    threads = min(MOST_THREADS, cores.usable(), host.size // _BYTES_PER_WORKER)
    if threads < fewest_threads or not (run := context.backend.pump()):
        return False
    stock = stock_of(context)

    def use(blocks: list[PinnedBlock]) -> bool:
        ring, stream = [block.handles for block in blocks], stock.stream(direction)
        job = address, host, ring, BLOCK_BYTES, stream, threads, direction is UPLOAD
        done = 0 if is_new else run(*job, None)
        if not (done or is_new):
            # Like the driver's own copy, ours follow other libraries' work on the default stream.
            context.backend.synchronize(DEFAULT_STREAM, FOREVER)
        while done < host.size and (more := run(*job, done)):
            done += more
        return done == host.size

    is_plain_upload = direction is UPLOAD and host.array.flags.c_contiguous
    most = _PLAIN_UPLOAD_RING_BLOCKS if is_plain_upload else _RING_BLOCKS
    return stock.lend(context, min(most, -(-host.size // BLOCK_BYTES)), use)
