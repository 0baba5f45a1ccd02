"""The pinned blocks that a device's blocking copies borrow."""

from __future__ import annotations

import time
from collections.abc import Callable
from itertools import repeat
from weakref import WeakKeyDictionary

from ..._backend.protocol import DISABLE_TIMING, NON_BLOCKING, Backend
from ..._runtime.context import Context
from ...errors import OutOfMemoryCudaException
from .. import pinned
from ..host import UPLOAD, Direction

#: The link pauses between blocks, so smaller ones are slower. Larger ones make it start later.
BLOCK_BYTES = 2 << 20
MOST_BLOCKS = 24
# A failure to pin costs a garbage collection, which is far longer than the copy.
_RETRY_SECONDS = 10


class PinnedBlock:
    """Pinned memory, and an event for the link's work on it. Never released."""

    def __init__(self, context: Context) -> None:
        self.array = pinned.allocate(context, BLOCK_BYTES)
        self.handles = self.array.ctypes.data, context.backend.create_event(DISABLE_TIMING)


class Stock:
    """A device's blocks. They share a stream each way, since switching streams slows the GPU."""

    def __init__(self, backend: Backend) -> None:
        self._down, self._up = (backend.create_stream(NON_BLOCKING, 0) for _ in range(2))
        # The last used is on top. None stands for one that is not yet made.
        self._idle: list[PinnedBlock | None] = [None] * MOST_BLOCKS
        self._retry_at = 0.0

    def stream(self, direction: Direction) -> int:
        return self._up if direction is UPLOAD else self._down

    def lend(self, context: Context, count: int, use: Callable[[list[PinnedBlock]], bool]) -> bool:
        """Return what `use` makes of up to `count` blocks, or False if there is none to be had."""
        taken: list[PinnedBlock | None] = []
        try:
            try:  # noqa: SIM105
                taken.extend(map(list.pop, repeat(self._idle, count)))  # Ctrl-C cannot lose one.
            except IndexError:  # Other copies have the rest.
                pass
            if None in taken and time.monotonic() >= self._retry_at:
                self._make(context, taken)
            blocks = [block for block in taken if block]
            return bool(blocks) and use(blocks)
        finally:
            self._idle += taken[::-1]

    def _make(self, context: Context, taken: list[PinnedBlock | None]) -> None:
        try:
            for index, block in enumerate(taken):
                taken[index] = block or PinnedBlock(context)
        except OutOfMemoryCudaException:
            self._retry_at = time.monotonic() + _RETRY_SECONDS


_stocks: WeakKeyDictionary[Context, Stock] = WeakKeyDictionary()


def stock_of(context: Context) -> Stock:
    return _stocks.get(context) or _stocks.setdefault(context, Stock(context.backend))
