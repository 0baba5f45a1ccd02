"""Copies and fills that behave as in a sequential program."""

from __future__ import annotations

import numpy as np

from ..._backend.protocol import HostBytes
from ..._runtime import callbacks
from ..._runtime.resources import Resource
from ...errors import InvalidValueCudaException
from .. import pinned
from ..host import DOWNLOAD, UPLOAD, Array, Direction, Range, exchange
from . import staging, steps

# From this size, the compiled workers beat the driver's own copy of ordinary memory.
PUMPED_BYTES = 4 << 20
_GATHER_BYTES = 4 << 20
_RELAY_BYTES = 64 << 20


def direct(direction: Direction, memory: Resource, address: int, host: Array) -> None:
    """Copy a contiguous array that is not empty."""
    lease = memory.acquire()  # Not in a `with`, whose two calls a small copy would feel.
    try:
        memory.context.before_copy(memory)
        if host.nbytes >= PUMPED_BYTES and _on_threads(direction, memory, address, host):
            return
        if direction is UPLOAD:
            memory.backend.upload(address, host, None)
        else:
            memory.backend.download(address, host, None)
    except InvalidValueCudaException:
        # The driver refuses an array that begins in registered memory and leaves it.
        if not memory.backend.map_host(host.ctypes.data, 1):
            raise
        _in_pieces(direction, memory, address, Range(host, 0, host.size))
    finally:
        del lease


def _on_threads(direction: Direction, memory: Resource, address: int, host: Array) -> bool:
    """Do the copy and return True, unless the driver's own is as good."""
    return not pinned.holder_of(host) and staging.pump(
        direction, memory.context, address, HostBytes(host, 0, host.nbytes), fewest_threads=2
    )


def move(direction: Direction, memory: Resource, address: int, host: Range) -> None:
    callbacks.forbid()
    plain, size = host.plain(), host.nbytes
    if plain is not None and size:
        direct(direction, memory, address, plain)
        return
    with memory.acquire():
        memory.context.before_copy(memory)
        data = size >= PUMPED_BYTES and staging.bytes_of(host)
        if not (data and staging.pump(direction, memory.context, address, data, fewest_threads=1)):
            _in_pieces(direction, memory, address, host)


def _in_pieces(direction: Direction, memory: Resource, address: int, host: Range) -> None:
    for offset, piece in host.pieces(_GATHER_BYTES):
        block = np.zeros(piece.nbytes, np.uint8)
        if direction is UPLOAD:
            exchange(direction, piece, block)
        steps.send(memory.backend, direction, address + offset, block, None)
        if direction is DOWNLOAD:
            exchange(direction, piece, block)


def copy(target: Resource, to: int, source: Resource, start: int, length: int) -> None:
    """Copy `length` bytes from the address `start` to the address `to`, as memmove does."""
    context = target.context
    with target.acquire(), source.acquire():
        target.context.before_copy(target)
        if source.shared or source.context is not context:
            source.context.before_copy(source)
        if length and context.reaches(source) and abs(to - start) >= length:
            context.backend.copy(to, start, length, None)
        elif length:
            block = np.empty(min(length, _RELAY_BYTES), np.uint8)
            steps.relay(context.backend, to, source.backend, start, length, block, None)


def fill(memory: Resource, address: int, pattern: bytes, count: int) -> None:
    with memory.acquire():
        memory.context.before_copy(memory)
        steps.fill(memory.backend, address, pattern, count, None)
