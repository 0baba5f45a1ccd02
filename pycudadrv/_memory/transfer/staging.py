"""Large copies of ordinary memory, through pinned blocks on several threads.

One core copies far less than the link carries, and the driver uses only one.
"""

from __future__ import annotations

import contextlib
import functools
import math
import os
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import numpy as np

from ..._backend.protocol import DEFAULT_STREAM, DISABLE_TIMING, FOREVER, NON_BLOCKING, Backend
from ..._runtime.context import Context
from ..._runtime.resources import Resource
from ...errors import OutOfMemoryCudaException
from .. import pinned
from ..host import DOWNLOAD, UPLOAD, Array, Direction, Range, exchange
from . import steps

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

MOST_THREADS = 12
# Larger blocks fall out of the CPU's cache, and the driver downloads smaller ones at half speed.
BLOCK_BYTES = 2 << 20


class _Stager:
    """What one thread needs: two pinned blocks and their events. Never released."""

    def __init__(self, context: Context) -> None:
        backend = context.backend
        self.blocks = pinned.allocate(context, 2 * BLOCK_BYTES).reshape(2, -1)
        self.events = backend.create_event(DISABLE_TIMING), backend.create_event(DISABLE_TIMING)


class _Stagers:
    """A device's stagers. They share a stream each way, since switching streams slows the GPU."""

    def __init__(self, backend: Backend) -> None:
        self.down, self.up = (backend.create_stream(NON_BLOCKING, 0) for _ in range(2))
        #: The last used is on top. None stands for one that is not yet made.
        self.idle: list[_Stager | None] = [None] * MOST_THREADS


_stagers: WeakKeyDictionary[Context, _Stagers] = WeakKeyDictionary()


@functools.cache
def _threads(process: int) -> ThreadPoolExecutor:
    """By process, because a forked child has none of its parent's threads."""
    from concurrent.futures import ThreadPoolExecutor  # It brings logging, which slows start-up.

    return ThreadPoolExecutor(MOST_THREADS - 1, "pycudadrv-copy")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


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


def move(direction: Direction, memory: Resource, address: int, host: Range) -> bool:
    """Do the copy and return True, or do none of it if there is no pinned block to be had."""
    if host.array.itemsize > BLOCK_BYTES and host.plain() is None:
        return False
    context = memory.context
    # Waking a thread costs about as much as copying a MiB, so the best count is a square root.
    threads = max(1, min(MOST_THREADS, cores(), math.isqrt(host.nbytes >> 20)))
    stagers = _stagers.get(context) or _stagers.setdefault(context, _Stagers(context.backend))
    stream = stagers.up if direction is UPLOAD else stagers.down
    step = _stepper(context.backend, direction, address, host, stream)
    idle, stop = stagers.idle, threading.Event()

    def work() -> bool:
        try:
            stager = idle.pop()
        except IndexError:  # Other copies have them all.
            return False
        try:
            with memory.acquire():
                with contextlib.suppress(OutOfMemoryCudaException):
                    stager = stager or _Stager(context)
                while stager and not stop.is_set() and step(stager):
                    pass
        finally:
            idle.append(stager)
        return stager is not None

    # Like the driver's own copy, this follows other libraries' work on the default stream.
    context.backend.synchronize(DEFAULT_STREAM, FOREVER)
    helpers: list[Future[bool]] = []
    try:
        with contextlib.suppress(RuntimeError):  # No thread can start, as at exit.
            for _ in range(threads - 1):
                helpers.append(_threads(os.getpid()).submit(work))
        done = work()
    except BaseException:
        stop.set()
        raise
    finally:
        outcomes = [helper.result() for helper in helpers if not helper.cancel()]
    return done or any(outcomes)


def _stepper(
    backend: Backend, direction: Direction, address: int, host: Range, stream: int
) -> Callable[[_Stager], bool]:
    """Return a function that copies some of what is left, and tells whether to call it again."""
    plain, pump = host.plain(), backend.pump()
    if pump and plain is not None:
        shared = address, plain, np.zeros(1, np.uint64)
        return lambda stager: pump(
            *shared, stager.blocks, stream, *stager.events, upward=direction is UPLOAD
        )
    pieces, lock = host.pieces(BLOCK_BYTES), threading.Lock()

    def step(stager: _Stager) -> bool:
        with lock:
            offset, piece = next(pieces, (0, None))
        if piece is not None:
            block = stager.blocks[0, : piece.nbytes]
            through(backend, direction, address + offset, piece, block, stream)
        return piece is not None

    return step
