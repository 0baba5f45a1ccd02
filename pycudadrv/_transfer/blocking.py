"""Copies and fills that behave as in a sequential program."""

from __future__ import annotations

import numpy as np

from .. import _callbacks, _host
from .._resources import Resource
from . import staging, steps

#: From this size, threads and pinned blocks beat the driver's own copy of ordinary memory.
STAGED_BYTES = 24 << 20
# Other layouts need a block anyway, and gain from threads sooner.
_GATHER_BYTES = 4 << 20
_RELAY_BYTES = 64 << 20


def _wait(memory: Resource) -> None:
    memory.context.before_copy(memory.shared)


def direct(upward: bool, memory: Resource, address: int, host: _host.Array) -> None:
    """Copy a contiguous array that is not empty with one call to the driver."""
    # `with memory` and `_wait`, written out: their calls are a third of a small copy's overhead.
    context = memory.context
    memory.users += 1
    try:
        if memory.closed:
            memory.check()
        context.wait(memory.shared)
        if context.failures or context.captures:
            _wait(memory)
        if upward:
            context.backend.upload(address, host, None)
        else:
            context.backend.download(address, host, None)
    finally:
        memory.users -= 1
        if memory.closed:
            memory.release_later()


def move(upward: bool, memory: Resource, address: int, host: _host.Range) -> None:
    _callbacks.forbid()
    backend, plain, size = memory.context.backend, host.plain(), host.nbytes
    suits_driver = size < STAGED_BYTES or staging.cores() == 1
    if plain is not None and size and (suits_driver or backend.is_pinned(plain)):
        direct(upward, memory, address, plain)
        return
    with memory:
        _wait(memory)
        if size >= _GATHER_BYTES and staging.move(upward, memory, address, host):
            return
        for offset, piece in host.pieces(_GATHER_BYTES):
            block = np.zeros(piece.nbytes, np.uint8)
            staging.through(backend, upward, address + offset, piece, block, None)


def copy(target: Resource, to: int, source: Resource, start: int, length: int) -> None:
    """Copy `length` bytes from the address `start` to the address `to`, as memmove does."""
    context = target.context
    with target, source:
        _wait(target)
        _wait(source)
        if length and context.reaches(source) and abs(to - start) >= length:
            context.backend.copy(to, start, length, None)
        elif length:
            block = np.empty(min(length, _RELAY_BYTES), np.uint8)
            steps.relay(context.backend, to, source.context.backend, start, length, block, None)


def fill(memory: Resource, address: int, pattern: bytes, count: int) -> None:
    with memory:
        _wait(memory)
        steps.fill(memory.context.backend, address, pattern, count, None)
