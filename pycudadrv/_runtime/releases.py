"""The queue of deferred releases: what is to go, each under the condition that frees it."""

from __future__ import annotations

import _thread
import contextlib
import signal
import sys
import warnings
from collections.abc import Callable
from typing import Any

from ..errors import GpuException, GpuWarning, IllegalStateException
from . import callbacks
from .resources import Resource

_Table = dict[Resource, object]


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
        while self.after_work and not self._context.is_in_use():
            ready = [each for each in list(self.after_work) if blocking or not each.blocks]
            if not ready or self._context.is_in_use():  # Again, now that the list is fixed.
                return
            self.release_finished(ready)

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
        if not (resource.outlives_work and resource in self.after_work):
            return
        if len(self.after_work) == 1 and not (resource.exported or self._context.is_in_use()):
            self._claim(self.after_work, resource, self._release)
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

    def waiting_for_work(self) -> list[Resource]:
        """Return what a wait for all streams that begins now will set free."""
        self._take_arrivals()
        return list(self.after_work)

    def release_finished(self, resources: list[Resource], closing: Resource | None = None) -> None:
        """Release what no work of ours uses any longer. Only the failure of `closing` is raised."""
        if self._context.backend.alive and any(each.exported for each in resources):
            self._context.backend.wait_beside_captures()
        if closing and closing in resources:
            self._claim(self.after_work, closing, self._release)
        for resource in resources:
            self._quietly(self.after_work, resource, self._release)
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
