"""Copies and fills that are only queued."""

from __future__ import annotations

from functools import partial

import numpy as np

from ..._backend.locks import locked
from ..._backend.protocol import FOREVER
from ..._native import INLINE_BYTES, Region
from ..._runtime import host_work
from ..._runtime.context import Context
from ..._runtime.streams import Stream
from ..._runtime.work import Work
from ...errors import IllegalArgumentException
from .. import host as host_data
from .. import mapped, pinned
from ..allocation import open_memory
from ..host import DOWNLOAD, UPLOAD, Array, Direction, Range, ends, exchange
from . import steps

_BLOCK_BYTES = 2 << 20
#: The most that a busy stream's uploads copy aside. The next then waits for the stream.
SNAPSHOT_BYTES = 256 << 20
_SNAPSHOT_BYTES_A_SECOND = 2e9


def _block(stream: Stream) -> Array:
    """Return the stream's pinned block. Work that uses it must hold it, and `staging_lock`."""
    stream.check()
    block = stream.staging
    if block is None:
        block = stream.staging = pinned.allocate(stream.context, _BLOCK_BYTES)
    return block


def _no_staging() -> IllegalArgumentException:
    return IllegalArgumentException(
        "another library is capturing the stream, and its graph cannot hold the memory that this "
        "copy needs; use contiguous pinned memory, and ranges that do not overlap"
    )


def move(direction: Direction, stream: Stream, region: Region, host: Range) -> None:
    if not host.nbytes:
        stream.check()
    elif (plain := host.plain()) is not None and stream.backend.is_pinned(plain):
        uses = [region.memory, *mapped.registrations(plain, stream.context)]
        arguments = stream.backend, direction, region.address, plain
        stream.submit(Work(steps.send, arguments, uses, region, held=plain))
    elif plain is None and host.array.itemsize > _BLOCK_BYTES:
        raise IllegalArgumentException(
            f"elements of {host.array.itemsize} bytes can be queued only if they are contiguous "
            "and in native byte order; make them so, or leave out stream="
        )
    else:
        _move_ordinary(direction, stream, region, host)


def _move_ordinary(direction: Direction, stream: Stream, region: Region, host: Range) -> None:
    if direction is UPLOAD:
        with stream.acquire():
            # A graph reads the array at each replay.
            if not (stream.graph() or awaits_download(stream.context, host)):
                if _left_to_driver(stream, region, host):
                    return
                host = _snapshot(host)
    block = _block(stream)
    held: list[object] = [host, block]
    stream.context.exit_gate.arm()
    staged = (
        stream.staging_lock,
        _move_in_steps,
        direction,
        stream,
        region.address,
        host,
        block,
        held,
    )
    work = Work(locked, staged, [region.memory], region, held, _no_staging, calls_host=True)
    work.targets = [_covered(host)] if direction is DOWNLOAD else []
    stream.submit(work)


def _covered(host: Range) -> Array:
    return host.array if (plain := host.plain()) is None else plain


def awaits_download(context: Context, host: Range) -> bool:
    """Return whether a queued copy may have yet to write the array, so that it is read in turn."""

    def overlaps() -> bool:
        targets = (each() for each in context.downloads.valuerefs())
        return any(each is not None and np.shares_memory(each, source) for each in targets)

    if not context.downloads:
        return False
    source = _covered(host)
    if overlaps():
        context.releases.poll(len(context.releases.holders))
        return overlaps()
    return False


def _left_to_driver(stream: Stream, region: Region, host: Range) -> bool:
    """Have the driver take an ordinary array now, unless it would wait long for the stream."""
    backend, size = stream.backend, host.nbytes
    if backend.finds_hazards:  # It would take our wait for one that the program may rely on.
        return False
    if size > INLINE_BYTES or not backend.native:
        has_room = stream.snapshot_bytes + size <= SNAPSHOT_BYTES
        # To wait for as long as a snapshot would take loses nothing.
        patience = size / _SNAPSHOT_BYTES_A_SECOND if has_room else FOREVER
        if not backend.synchronize(stream.handle, patience):
            stream.snapshot_bytes += size
            return False
        stream.snapshot_bytes = 0
    if mapped.any_registered():
        return False
    send_now(stream, region, host)
    if not backend.native:  # The simulator reads the array when the copy runs.
        backend.synchronize(stream.handle, FOREVER)
    return True


def send_now(stream: Stream, region: Region, host: Range) -> None:
    """Upload an ordinary array by the driver, which has taken its bytes when it returns."""
    array, upload, uses = host.array, stream.backend.upload, [region.memory]
    if array.nbytes == host.nbytes and array.flags.c_contiguous and array.dtype is region.dtype:
        stream.submit(Work(upload, (region.address, array), uses, None, None, _no_staging))
        return
    for offset, piece in host.pieces(_BLOCK_BYTES):
        part = np.ascontiguousarray(piece, host_data.element_type(piece.dtype))
        stream.submit(Work(upload, (region.address + offset, part), uses, refusal=_no_staging))


def _snapshot(host: Range) -> Range:
    block = np.zeros(host.nbytes, np.uint8)
    for offset, piece in host.pieces(host.nbytes):
        exchange(UPLOAD, piece, block[offset : offset + piece.nbytes])
    return Range(block, 0, block.size)


def _move_in_steps(
    direction: Direction,
    stream: Stream,
    address: int,
    host: Range,
    block: Array,
    held: list[object],
    handle: int,
) -> None:
    """The driver would make the caller wait for ordinary memory, so the stream itself stages it."""
    backend = stream.backend
    takes_it = backend.finds_hazards or host.plain() is not None

    def on_host(piece: Array, part: Array) -> None:
        target, source = ends(direction, piece, part)
        if takes_it:
            backend.copy_on_host(target, source, held.append, handle)
        else:
            held.append(call := host_work.guard(stream, partial(np.copyto, target, source)))
            backend.call_host(call, handle)

    for offset, piece in host.pieces(_BLOCK_BYTES):
        part = block[: piece.nbytes]
        if direction is UPLOAD:
            on_host(piece, part)
        steps.send(backend, direction, address + offset, part, handle)
        if direction is DOWNLOAD:
            on_host(piece, part)


def download_and_wait(stream: Stream, region: Region, array: Array) -> None:
    """Fill a new array. A staged copy would share a thread with other streams' callbacks."""
    context, memory = stream.context, open_memory(region)
    context.synchronize(stream, FOREVER)  # First: the driver's own wait would not heed Ctrl-C.
    if array.nbytes:
        flat = array.reshape(-1).view("u1")
        stream.submit(Work(stream.backend.download, (region.address, flat), [memory], held=flat))
        context.synchronize(stream, FOREVER)


def require_reach(context: Context, source: Region) -> None:
    if not context.reaches(source.memory):
        raise IllegalArgumentException(
            f"the source is on {source.memory.context}, where a stream of {context} cannot reach "
            "it; leave out stream=, or enable peer access to a buffer that is not pooled or wrapped"
        )


def copy(stream: Stream, target: Region, source: Region, offset: int, length: int) -> None:
    context, backend = stream.context, stream.backend
    to, start, uses = target.address, source.address + offset, [target.memory, source.memory]
    require_reach(context, source)
    if not length:
        stream.check()
        return
    if abs(to - start) >= length:
        stream.submit(Work(backend.copy, (to, start, length), uses, (target, source)))
        return
    block = _block(stream)
    relay = stream.staging_lock, steps.relay, backend, to, backend, start, length, block
    stream.submit(Work(locked, relay, uses, (target, source), block, _no_staging))


def fill(stream: Stream, region: Region, pattern: bytes, count: int) -> None:
    arguments = stream.backend, region.address, pattern, count
    stream.submit(Work(steps.fill, arguments, [region.memory], region))
