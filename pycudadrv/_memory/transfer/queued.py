"""Copies and fills that are only queued."""

from __future__ import annotations

from functools import partial

import numpy as np

from ..._backend.locks import locked
from ..._backend.protocol import FOREVER
from ..._native import Region
from ..._runtime import host_work
from ..._runtime.context import Context
from ..._runtime.streams import Stream
from ..._runtime.work import Work
from ...errors import IllegalArgumentException
from .. import mapped, pinned
from ..allocation import open_memory
from ..host import DOWNLOAD, UPLOAD, Array, Direction, Range, ends
from ..interop.foreign import hand_back
from . import steps

_BLOCK_BYTES = 2 << 20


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
    backend, plain, uses = stream.backend, host.plain(), [region.memory]
    if not host.nbytes:
        stream.check()
    elif plain is not None and backend.is_pinned(plain):
        arguments = backend, direction, region.address, plain
        uses += mapped.registrations(plain, stream.context)
        stream.submit(Work(steps.send, arguments, uses, region, held=plain))
    elif plain is None and host.array.itemsize > _BLOCK_BYTES:
        raise IllegalArgumentException(
            f"elements of {host.array.itemsize} bytes can be queued only if they are contiguous "
            "and in native byte order; make them so, or leave out stream="
        )
    else:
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
        stream.submit(
            Work(locked, staged, uses, region, held, refusal=_no_staging, calls_host=True)
        )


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
    block, producer = _block(stream) if abs(to - start) < length else None, source.memory.producer

    def queue(handle: int) -> None:
        if block is None:
            backend.copy(to, start, length, handle)
        else:
            locked(
                stream.staging_lock, steps.relay, backend, to, backend, start, length, block, handle
            )
        hand_back(producer, stream)

    refusal = None if block is None else _no_staging
    stream.submit(Work(queue, (), uses, (target, source), block, refusal=refusal))


def fill(stream: Stream, region: Region, pattern: bytes, count: int) -> None:
    arguments = stream.backend, region.address, pattern, count
    stream.submit(Work(steps.fill, arguments, [region.memory], region))
