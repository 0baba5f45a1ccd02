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

from .. import _host, _pinned
from .._backend.protocol import DEFAULT_STREAM, DISABLE_TIMING, FOREVER, NON_BLOCKING, Backend
from .._context import Context
from .._resources import Resource
from ..errors import OutOfMemoryCudaException
from . import steps

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

MOST_THREADS = 12
# Larger blocks fall out of the CPU's cache, and the driver downloads smaller ones at half speed.
BLOCK_BYTES = 2 << 20


class _Lane:
    """What one thread needs: two pinned blocks and their events. Never released."""

    def __init__(self, context: Context) -> None:
        backend = context.backend
        self.blocks = _pinned.allocate(context, 2 * BLOCK_BYTES).reshape(2, -1)
        self.events = backend.create_event(DISABLE_TIMING), backend.create_event(DISABLE_TIMING)


class _Road:
    """A device's lanes. They share a stream each way, since switching streams slows the GPU."""

    def __init__(self, backend: Backend) -> None:
        self.down, self.up = (backend.create_stream(NON_BLOCKING, 0) for _ in range(2))
        #: The last used is on top. None stands for one that is not yet made.
        self.idle: list[_Lane | None] = [None] * MOST_THREADS


_roads: WeakKeyDictionary[Context, _Road] = WeakKeyDictionary()


@functools.cache
def _threads(process: int) -> ThreadPoolExecutor:
    """By process, because a forked child has none of its parent's threads."""
    from concurrent.futures import ThreadPoolExecutor  # It brings logging, which slows start-up.

    return ThreadPoolExecutor(MOST_THREADS - 1, "pycudadrv-copy")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def through(
    backend: Backend,
    upward: bool,
    address: int,
    piece: _host.Array,
    block: _host.Array,
    stream: int | None,
) -> None:
    """Copy a piece of any layout by way of a block of its size, which is idle on return."""
    if upward:
        _host.exchange(upward, piece, block)
    try:
        steps.send(backend, upward, address, block, stream)
    finally:
        if stream and backend.alive:
            backend.synchronize(stream, FOREVER)
    if not upward:
        _host.exchange(upward, piece, block)


def move(upward: bool, memory: Resource, address: int, host: _host.Range) -> bool:
    """Do the copy and return True, or do none of it if there is no pinned block to be had."""
    if host.array.itemsize > BLOCK_BYTES and host.plain() is None:
        return False
    context = memory.context
    # Waking a thread costs about as much as copying a MiB, so the best count is a square root.
    threads = max(1, min(MOST_THREADS, cores(), math.isqrt(host.nbytes >> 20)))
    road = _roads.get(context) or _roads.setdefault(context, _Road(context.backend))
    stream = road.up if upward else road.down
    step = _stepper(context.backend, upward, address, host, stream)
    idle, stop = road.idle, threading.Event()

    def work() -> bool:
        try:
            lane = idle.pop()
        except IndexError:  # Other copies have them all.
            return False
        try:
            with memory:
                with contextlib.suppress(OutOfMemoryCudaException):
                    lane = lane or _Lane(context)
                while lane and not stop.is_set() and step(lane):
                    pass
        finally:
            idle.append(lane)
        return lane is not None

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
    backend: Backend, upward: bool, address: int, host: _host.Range, stream: int
) -> Callable[[_Lane], bool]:
    """Return a function that copies some of what is left, and tells whether to call it again."""
    plain, pump = host.plain(), backend.pump()
    if pump and plain is not None:
        shared = upward, address, plain, np.zeros(1, np.uint64)
        return lambda lane: pump(*shared, lane.blocks, stream, *lane.events)
    pieces, lock = host.pieces(BLOCK_BYTES), threading.Lock()

    def step(lane: _Lane) -> bool:
        with lock:
            offset, piece = next(pieces, (0, None))
        if piece is not None:
            block = lane.blocks[0, : piece.nbytes]
            through(backend, upward, address + offset, piece, block, stream)
        return piece is not None

    return step
