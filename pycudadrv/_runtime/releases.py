"""The queue of deferred releases: what is to go, each under the condition that frees it."""

from __future__ import annotations

import _thread
import contextlib
import signal
import sys
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

from .._backend.protocol import Marker
from ..errors import CudaError, GpuException, GpuWarning, IllegalStateException
from . import callbacks
from .resources import Resource

_Table = dict[Resource, object]
# Even on an idle stream, a new marker takes some microseconds to be reached.
_FIRST_QUERIES = 8


class _Batch(NamedTuple):
    """What is free once markers behind all the work that was queued at one moment are reached."""

    markers: list[Marker]
    resources: list[Resource]


class _InterruptLater:
    """By indexing, because after a call Python would raise at once, still inside the finalizer."""

    __getitem__ = staticmethod(_thread.interrupt_main)


_INTERRUPT_LATER = _InterruptLater()


class Releases:
    """A resource moves down these tables. Each step is one store, so no thread needs a lock."""

    def __init__(self, context: Any) -> None:
        self._context = context
        #: Weak references to each open resource's owner, and to each closed one's lease.
        self.watched: _Table = {}
        #: Those whose owner has been collected.
        self.dropped: _Table = {}
        #: Those whose last lease has gone.
        self.unused: _Table = {}
        #: Those that wait until all the device's streams have caught up.
        self.after_work: _Table = {}
        #: Those that also need a caller who may be made to wait.
        self.after_wait: _Table = {}
        #: Roughly, the memory in those two.
        self.deferred_bytes = 0
        self._batch: _Batch | None = None
        #: The streams that hold things until their work is done.
        self.holders: dict[Any, object] = {}
        self._turns: list[Any] = []

    def finalize(self, _: object = None, exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        """Release what the garbage collector has dropped, as far as that needs no wait."""
        try:
            if not exiting():
                self.sweep(blocking=False)
        except KeyboardInterrupt:  # Python would print it, and carry on.
            _INTERRUPT_LATER[signal.SIGINT]

    def sweep(self, *, blocking: bool) -> None:
        """Release all that is ready. With `blocking`, that may wait for other libraries' work."""
        if callbacks.may_be_running():
            return
        self._take_arrivals()
        while self.after_work or (blocking and self.after_wait):
            if self._context.is_in_use():
                self._advance()
                return
            ready = [*self.after_work, *(self.after_wait if blocking else ())]
            if not self._context.is_in_use():  # Again, now that the list is fixed.
                self.release_finished(ready)

    def defer(self, resource: Resource) -> None:
        """Release `resource` once the work that has been queued so far is done."""
        self.deferred_bytes += resource.capacity
        (self.after_wait if resource.blocks else self.after_work)[resource] = None
        self._context.note_clutter()

    def _advance(self) -> None:
        """Release what earlier work no longer uses, although the device is busy with later work."""
        if (self._batch and not self._finish(self._batch, 1)) or not self.after_work:
            return
        contexts = self._context, *self._context.readers
        if any(each.capture or not each.lingering() for one in contexts for each in one.busy()):
            return  # Only a wait reaches such a stream.
        resources = list(self.after_work)  # First: later arrivals may have later work.
        markers = [each.marker() for one in contexts for each in one.busy()]
        if all(markers):
            self._batch = batch = _Batch(markers, resources)
            self._finish(batch, _FIRST_QUERIES)

    def _finish(self, batch: _Batch, queries: int) -> bool:
        query = self._context.backend.query_event
        for marker in batch.markers[::-1]:
            if all(query(marker.event) == CudaError.NotReady for _ in range(queries)):
                return False
            with contextlib.suppress(ValueError):  # Another thread was quicker.
                batch.markers.remove(marker)
        self._batch = None
        self.release_finished(batch.resources)
        return True

    def _take_arrivals(self) -> None:
        while self.dropped or self.unused:
            for resource in list(self.dropped):
                resource.retire()
                self.dropped.pop(resource, None)
            for resource in list(self.unused):
                self._quietly(self.unused, resource, self._prepare)

    def settle(self, resource: Resource) -> None:
        """Release one retired resource unless it is in use, after waiting for work if it must."""
        if callbacks.may_be_running():
            return
        self._claim(self.unused, resource, self._prepare)
        if not (resource.outlives_work and resource in self.after_wait):
            return
        is_alone = len(self.after_wait) == 1 and not self.after_work
        if is_alone and not (resource.exported or self._context.is_in_use()):
            self._claim(self.after_wait, resource, self._release)
            if self.unused or self.dropped:  # What it kept alive.
                self.sweep(blocking=True)
        else:
            with contextlib.suppress(IllegalStateException):  # This thread is capturing.
                self._context.wait(closing=resource)

    def _prepare(self, resource: Resource) -> None:
        needless = resource.releasing or not (resource.handle and resource.backend.alive)
        if needless or resource.prepare_release():
            self._release(resource)

    def _release(self, resource: Resource) -> None:
        resource.releasing = True
        self.deferred_bytes = max(self.deferred_bytes - resource.capacity, 0)
        self.watched.pop(resource, None)
        resource.release()

    def _claim(self, table: _Table, resource: Resource, step: Callable[[Resource], None]) -> None:
        """Take `step` on one thread only, and leave it to be taken again if it is interrupted."""
        try:
            del table[resource]
        except KeyError:
            return
        try:
            step(resource)
        except GpuException:
            raise
        except BaseException:
            table[resource] = None
            raise

    def count_waiting(self) -> int:
        self._take_arrivals()
        return len(self.after_work) + len(self.after_wait)

    def waiting_for_work(self) -> list[Resource]:
        """Return what a wait for all streams that begins now will set free."""
        self._take_arrivals()
        return [*self.after_work, *self.after_wait]

    def release_finished(self, resources: list[Resource], closing: Resource | None = None) -> None:
        """Release what no work of ours uses any longer. Only the failure of `closing` is raised."""
        if self._context.backend.alive and any(each.exported for each in resources):
            self._context.backend.wait_beside_captures()
        if closing and closing in resources:
            self._claim(self.after_wait, closing, self._release)
        for resource in resources:
            table = self.after_work if resource in self.after_work else self.after_wait
            self._quietly(table, resource, self._release)
        self._take_arrivals()

    def poll(self, most: int) -> None:
        """Have holders drop what they are done with. They take turns if there are over `most`."""
        if len(self.holders) <= most:
            due = list(self.holders)
        else:
            self._turns = turns = self._turns or list(self.holders)
            due = turns[-most:]
            del turns[-most:]
        for holder in due:
            holder.drop_finished()

    def _quietly(self, table: _Table, resource: Resource, step: Callable[[Resource], None]) -> None:
        """As `_claim`, for a release that nobody has asked for."""
        try:
            self._claim(table, resource, step)
        except GpuException as error:
            if self._context.backend.alive:  # A fatal error is for the next real call to report.
                warnings.warn(f"cleaning up on {self._context}: {error}", GpuWarning, stacklevel=1)
