"""A stream's bookkeeping: what its work needs pinned, ordered and kept alive."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from . import _callbacks
from ._backend.protocol import DEFAULT_STREAM, HostArray
from ._callbacks import CAUTION
from ._resources import Resource
from .errors import IllegalStateException

if TYPE_CHECKING:
    from ._capture import Capture
    from ._context import Context


class Queue(Resource):
    """A stream. Counters, unlike a flag, stay right while another thread is waiting on it."""

    #: Whether it is another library's stream.
    borrowed = False
    capture: Capture | None = None
    #: Pinned memory for the copies queued here, whose steps `staging_lock` keeps together.
    staging: HostArray | None = None

    def __init__(self, context: Context, handle: int, free: Callable[[int], None] | None) -> None:
        super().__init__(context, handle, free, "the stream is closed; create another")
        self.queued = self.finished = 0
        self.staging_lock = threading.Lock()

    def submit(
        self,
        action: Callable[[int], object],
        resources: Sequence[Any] = (),
        owners: object = None,
        held: object = None,
    ) -> None:
        """Call `action(handle)` to queue work that uses `resources`.

        A graph that captures the work keeps `owners` alive. `held` lives until the work is done.
        """
        pinned = []
        try:
            for resource in (self, *resources):
                resource.__enter__()
                pinned.append(resource)
            if capture := self.capture:
                capture.keep(resources, owners, held)
                action(self.handle)
                return
            if CAUTION.count and self.handle == DEFAULT_STREAM:
                self.context.refuse_in_capture("work on the default stream")
            for resource in resources:
                if resource.queues is not None and self not in resource.queues:
                    self._admit(resource)
            try:
                action(self.handle)
            finally:  # Part of the work may have been queued.
                self.queued += 1
                if held is not None and self.context.backend.alive and not self.others_capture():
                    self.context.holds.add(self.handle, held)
        finally:
            for resource in pinned:
                resource.__exit__()

    def _admit(self, memory: Any) -> None:
        """Order this stream after the one on which `memory` becomes ready."""
        home = memory.queues[0]
        if home.finished < home.queued and not self.follow(home):
            self.context.wait()
        memory.queues += (self,)

    def follow(self, other: Queue) -> bool:
        """Make later work wait for `other`'s; returns False if that has been closed."""
        if other.finished == other.queued:
            return True
        try:
            with other as handle:
                self.context.backend.follow(self.handle, handle)
        except IllegalStateException:
            return False
        self.queued += 1
        return True

    def hand_back(self, producer: int | None) -> None:
        """Make another library's stream wait for ours, as the array interface asks."""
        if producer not in (None, self.handle) and not self.capture:
            self.context.backend.follow(producer, self.handle)

    def guard(self, function: Callable[[], object]) -> Callable[[], None]:
        """Return `function` as a callback, whose failure the next wait raises."""
        self.context.finish_at_exit()
        failures = self.context.failures
        return _callbacks.guarded(function, lambda error: failures.append((self, error)))

    def add_callback(self, function: Callable[[], object]) -> None:
        call, backend = self.guard(function), self.context.backend
        self.submit(lambda handle: backend.call_host(handle, call), held=call)

    def others_capture(self) -> bool:
        """Return whether another library is capturing this stream into a graph of its own."""
        return self.borrowed and self.context.backend.is_capturing(self.handle)

    def drop_spares(self) -> None:
        """Give the pool back the blocks that the shelf kept. The handle must be valid."""
        while self.shelf and self.shelf.spares and self.context.backend.alive:
            _, spare = self.shelf.spares.popitem()
            spare._free.clear()
            self.context.free_on(spare.handle, self.handle)

    def release(self) -> None:
        self.drop_spares()
        if self.finished < self.queued:
            self.context.elsewhere.queued += 1
        self.context.queues.discard(self)
        self.staging = None
        super().release()
