"""Copies and fills that are only queued. A graph that captures one keeps its `owners` alive."""

from __future__ import annotations

from functools import partial

from .. import _host, _pinned
from .._queue import Queue
from .._resources import Resource
from ..errors import IllegalArgumentException
from . import steps

_BLOCK_BYTES = 2 << 20


def _block(queue: Queue) -> _host.Array:
    """Return the stream's pinned block. Work that uses it must hold it, and `staging_lock`."""
    queue.check()
    if queue.others_capture():
        raise IllegalArgumentException(
            "another library is capturing the stream, and its graph cannot hold the memory that "
            "this copy needs; use contiguous pinned memory, and ranges that do not overlap"
        )
    if queue.staging is None:
        queue.staging = _pinned.allocate(queue.context, _BLOCK_BYTES)
    return queue.staging


def move(
    queue: Queue, owners: object, upward: bool, memory: Resource, address: int, host: _host.Range
) -> None:
    backend, plain = queue.context.backend, host.plain()
    if not host.nbytes:
        queue.check()
    elif plain is not None and backend.is_pinned(plain):
        queue.submit(partial(steps.send, backend, upward, address, plain), [memory], owners, plain)
    elif plain is None and host.array.itemsize > _BLOCK_BYTES:
        raise IllegalArgumentException(
            f"elements of {host.array.itemsize} bytes can be queued only if they are contiguous "
            "and in native byte order; make them so, or leave out stream="
        )
    else:
        _move_in_steps(queue, owners, upward, memory, address, host)


def _move_in_steps(
    queue: Queue, owners: object, upward: bool, memory: Resource, address: int, host: _host.Range
) -> None:
    """The driver would make the caller wait for ordinary memory, so the stream itself stages it."""
    backend, block, is_plain = queue.context.backend, _block(queue), host.plain() is not None
    held: list[object] = [host, block]
    queue.context.exit_gate.arm()

    def on_host(stream: int, piece: _host.Array, part: _host.Array) -> None:
        ends = (part, piece) if upward else (piece, part)
        if order := is_plain and backend.copy_on_host(stream, *ends):
            held.append(order)
        else:
            held.append(call := queue.guard(partial(_host.exchange, upward, piece, part)))
            backend.call_host(stream, call)

    def action(stream: int) -> None:
        with queue.staging_lock:
            for offset, piece in host.pieces(_BLOCK_BYTES):
                part = block[: piece.nbytes]
                if upward:
                    on_host(stream, piece, part)
                steps.send(backend, upward, address + offset, part, stream)
                if not upward:
                    on_host(stream, piece, part)

    queue.submit(action, [memory], owners, held)


def copy(
    queue: Queue,
    owners: object,
    target: Resource,
    to: int,
    source: Resource,
    start: int,
    length: int,
) -> None:
    context, backend = queue.context, queue.context.backend
    if not context.reaches(source):
        raise IllegalArgumentException(
            f"the source is on {source.context}, where a stream of {context} cannot reach it; "
            "leave out stream=, or enable peer access to a buffer that is not pooled or wrapped"
        )
    if not length:
        queue.check()
        return
    block = _block(queue) if abs(to - start) < length else None

    def action(stream: int) -> None:
        if block is None:
            backend.copy(to, start, length, stream)
        else:
            with queue.staging_lock:
                steps.relay(backend, to, backend, start, length, block, stream)
        queue.hand_back(source.producer)

    queue.submit(action, [target, source], owners, block)


def fill(
    queue: Queue, owners: object, memory: Resource, address: int, pattern: bytes, count: int
) -> None:
    action = partial(steps.fill, queue.context.backend, address, pattern, count)
    queue.submit(action, [memory], owners)
