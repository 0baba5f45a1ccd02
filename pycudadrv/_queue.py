"""A stream's bookkeeping: what its work needs pinned, ordered and kept alive."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from . import _callbacks
from ._backend.protocol import DEFAULT_STREAM, FOREVER, HostArray
from ._callbacks import CAUTION
from ._resources import Resource
from .errors import IllegalStateException

if TYPE_CHECKING:
    from ._capture import Capture
    from ._context import Context

# Calls that are under way leave a stream far sooner, unless they are waiting for long work.
_PATIENCE_SECONDS = 1.0


class Queue(Resource):
    """A stream. Counters, unlike a flag, stay right while another thread is waiting on it."""

    #: Whether it is another library's stream, and whether another has been given ours.
    borrowed = lent = False
    #: Whether the driver orders it with the default stream.
    blocking = True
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
                self.context.refuse_default_stream("work on the default stream")
            for resource in resources:
                if resource.queues is not None and self not in resource.queues:
                    self._admit(resource)
            if held is not None:
                self._submit_holding(action, held)
                return
            try:
                action(self.handle)
            finally:  # Part of the work may have been queued.
                self.queued += 1
        finally:
            for resource in pinned:
                resource.__exit__()

    def _submit_holding(self, action: Callable[[int], object], held: object) -> None:
        context, key = self.context, object()
        with context.exit_gate:
            context.holds.unmarked[key] = held
            try:
                action(self.handle)
            finally:
                self.queued += 1
                if context.backend.alive and not self.others_capture():
                    context.holds.add(self.handle, held)
                del context.holds.unmarked[key]

    def _admit(self, memory: Any) -> None:
        """Order this stream after the one on which `memory` becomes ready."""
        home = memory.queues[0]
        if home.finished < home.queued and not self.follow(home):
            self.context.wait()
        while True:
            known = memory.queues
            gone = [queue for queue in known[1:] if queue.closed and not queue.users]
            # One that was closed while busy is enough to make the release wait for the device.
            busy = [queue for queue in gone if queue.finished < queue.queued][:1]
            renewed = (*(queue for queue in known if queue not in gone), *busy, self)
            if memory.queues is known:  # No other thread came between.
                memory.queues = renewed
                return

    def follow(self, other: Queue) -> bool:
        """Make later work wait for `other`'s; returns False if that has been closed."""
        if other.finished == other.queued:
            return True
        try:
            with other as handle:
                if other.capture:  # It has just begun, which it does only once the work is done.
                    return True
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
        self.context.exit_gate.arm()
        failures = self.context.failures
        return _callbacks.guarded(function, lambda error: failures.append((self, error)))

    def add_callback(self, function: Callable[[], object]) -> None:
        call, backend = self.guard(function), self.context.backend
        with self:
            if self.others_capture():
                raise IllegalStateException(
                    "another library is capturing the stream, and its graph cannot keep a callback "
                    "alive; add the callback after its capture"
                )
        self.submit(lambda handle: backend.call_host(handle, call), held=call)

    def others_capture(self) -> bool:
        """Return whether another library is capturing this stream into a graph of its own."""
        if not (self.borrowed or self.lent) or self.capture:
            return False
        kept = self._free[:]  # This keeps another library's stream alive.
        return bool(kept) and self.context.backend.is_capturing(self.handle)

    def outwait_users(self, ours: int) -> None:
        """Let other threads finish the calls that they began before they could see a capture."""
        end = time.monotonic() + _PATIENCE_SECONDS
        while self.users > ours and time.monotonic() < end:
            time.sleep(0.0001)

    def wait_for_launch(self, name: str) -> None:
        """For PYCUDADRV_SYNC: wait for what was just launched, unless it was only recorded."""
        backend = self.context.backend
        if not backend.is_capturing(self.handle):
            backend.synchronize(self.handle, FOREVER)
            with contextlib.suppress(ValueError):  # Another thread's wait has cleared them.
                backend.recent_launches.remove(name)

    def drop_spares(self) -> None:
        """Give the pool back the blocks that the shelf kept. The handle must be valid."""
        while self.shelf and self.context.backend.alive:
            try:
                _, spare = self.shelf.spares.popitem()
            except KeyError:
                return
            spare._free.clear()
            self.context.free_on(spare.handle, self.handle)

    def _retire(self) -> None:
        if self.finished < self.queued:
            self.context.elsewhere.queued += 1
        self.context.queues.discard(self)
        self.staging = None
        self.drop_spares()
