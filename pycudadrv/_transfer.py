"""Copies and fills that behave as in a sequential program, on ranges that are already checked."""

from __future__ import annotations

import numpy as np

from . import _host
from ._context import Resource

_STAGING_BYTES = 1 << 26


def upload(memory: Resource, address: int, source: _host.Array) -> None:
    with memory:
        memory.context.wait()
        if source.size:
            memory.context.backend.upload(address, _host.memory(source))


def download(memory: Resource, address: int, target: _host.Array) -> None:
    with memory:
        memory.context.wait()
        if target.size:
            memory.context.backend.download(address, _host.memory(target))


def copy(target: Resource, to: int, source: Resource, start: int, length: int) -> None:
    """Copy `length` bytes from the address `start` to the address `to`, as memmove does."""
    context = target.context
    with target, source:
        context.wait()
        if length and source.context is context and abs(to - start) >= length:
            context.backend.copy(to, start, length)
            return
        # Through the host, which suits two devices as well as ranges that overlap.
        offsets = range(0, length, _STAGING_BYTES)
        for offset in reversed(offsets) if to > start else offsets:
            chunk = np.empty(min(_STAGING_BYTES, length - offset), np.uint8)
            download(source, start + offset, chunk)
            upload(target, to + offset, chunk)


def fill(memory: Resource, address: int, pattern: bytes, count: int) -> None:
    with memory:
        memory.context.wait()
        if count == 0:
            return
        backend, width = memory.context.backend, len(pattern)
        skew = -address % width
        if not skew:
            backend.fill(address, pattern, count)
            return
        # The driver wants alignment: fill the middle with the pattern rotated, then both ends.
        if count > 1:
            backend.fill(address + skew, pattern[skew:] + pattern[:skew], count - 1)
        for element in (0, count - 1):
            backend.upload(address + element * width, memoryview(pattern))
