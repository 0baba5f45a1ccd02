"""Captures in progress, ours and other libraries', and what their graphs keep."""

from __future__ import annotations

import contextlib
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from .._backend.locks import locked
from .._backend.protocol import DEFAULT_STREAM, Condition
from ..errors import GpuException, IllegalArgumentException, IllegalStateException
from . import callbacks
from .resources import Lease, Resource
from .streams import Stream
from .work import Work

_TAKEN = "the stream is already being captured; use another"
# Calls that are under way end far sooner, unless they are waiting for long work.
_PATIENCE_SECONDS = 1.0


class Capture(Resource):
    """One of ours. Releasing it cancels it, unless it has ended, and gives its streams back."""

    def __init__(self, origin: Stream) -> None:
        super().__init__(origin.context, None, "")
        self.origin, self.thread = origin, threading.get_ident()
        self.members: list[Stream] = []
        self.work: list[Work] = []
        #: Each launch's node and description.
        self.launches: list[tuple[int, Any]] = []
        #: The calls that report what its copies and fills write, for each replay to make.
        self.on_write: list[Callable[[], object]] = []
        #: The conditional blocks that are open; and how often one has begun or ended.
        self.depth = self.stretch = 0
        self.is_broken = False
        # Keeps a launch together with the question for its node, and work out of a block's edges.
        self._lock = threading.RLock()
        self._leases: list[Lease] = []
        self._has_begun = False

    def begin(self) -> None:
        context = self.context
        self._require_free(self.origin)
        context.wait()  # Afterwards, nothing needs to wait for a stream that is captured.
        context.captures[self] = None
        callbacks.clear_fast_flags()
        self.join(self.origin)
        _outwait(lambda: context.device_waits, lasting=1)
        self._has_begun = True
        self.backend.begin_capture(self.origin.handle)

    def _require_free(self, stream: Stream) -> None:
        if stream.handle == DEFAULT_STREAM:
            raise IllegalArgumentException("the default stream cannot be captured; create a stream")
        with stream.acquire() as handle:
            if stream.capture or self.backend.is_capturing(handle):
                raise IllegalStateException(_TAKEN)

    def join(self, stream: Stream) -> None:
        """Count `stream` among the captured ones, until the end."""
        if stream.capture is self:
            return
        self._require_free(stream)
        self._leases.append(stream.acquire())
        if stream.busy:
            stream.catch_up()
        self.members.append(stream)
        if stream.capture:  # Another thread was quicker.
            raise IllegalStateException(_TAKEN)
        # The graph gets pinned memory of its own, as it may be replayed on another stream.
        stream.capture, stream.staging = self, None
        _outwait(stream.lingering, lasting=2)  # The stream's own, and ours.

    def add(self, stream: Stream, work: Work, leases: list[Lease]) -> Any:
        return locked(self._lock, self._add, stream, work, leases)

    def _add(self, stream: Stream, work: Work, leases: list[Lease]) -> Any:
        if self.is_broken:
            raise _broken()
        if work.calls_host and self.depth:
            raise IllegalStateException(
                "a conditional block runs on the device alone, so it cannot take a callback or a "
                "copy of ordinary host memory; move that out of the block, or use pinned memory"
            )
        self._leases += leases
        self.work.append(work)
        result = work.function(*work.arguments, stream.handle)
        if work.launch:
            description, fixed = work.launch
            self.launches.append((self.backend.last_node(stream.handle), description))
            work.uses, work.owners, work.launch = fixed, description.grid, None
        return result

    def cross(self, condition: Condition | None, stream: int) -> None:
        """Begin a conditional block or, given None, end one. All branches meet at that edge."""
        self.is_broken = True  # Until the driver captures again, work would run at once.
        branches = self._rejoin()
        if condition:
            self.backend.begin_conditional(condition, stream)
        else:
            self.backend.end_conditional(stream)
        for branch in branches:
            self.backend.follow(stream, branch.handle)
        self.depth += 1 if condition else -1
        self.stretch, self.is_broken = self.stretch + 1, False

    def end(self, by_priority: bool) -> int:
        """Join the streams that branched off, and return the graph."""
        if self.is_broken or self.depth:
            raise _broken()
        self._rejoin()
        return self.backend.end_capture(self.origin.handle, by_priority)

    def _rejoin(self) -> list[Stream]:
        ours = [member for member in self.members[1:] if member.capture is self]
        branches = [member for member in ours if self.backend.is_capturing(member.handle)]
        for branch in branches:
            self.backend.follow(branch.handle, self.origin.handle)
        return branches

    def release(self) -> None:
        if self._has_begun and self.backend.alive:
            with contextlib.suppress(GpuException):  # Whatever caused this says more.
                self._rejoin()
            with contextlib.suppress(GpuException):
                self.backend.cancel_capture(self.origin.handle)
        self._has_begun = False
        for member in self.members:
            if member.capture is self:
                member.capture = member.staging = None
        self.context.captures.pop(self, None)
        self._leases, self.work, self.launches = [], [], []


def _broken() -> IllegalStateException:
    return IllegalStateException(
        "a conditional block of the graph did not reach its end, so the graph is discarded; "
        "capture it again"
    )


def _outwait(lease: Callable[[], Lease | None], lasting: int) -> None:
    """Let other threads end the calls that they began before they could see a capture."""
    end = time.monotonic() + _PATIENCE_SECONDS
    while sys.getrefcount(lease()) - 1 > lasting and time.monotonic() < end:
        time.sleep(0.0001)


class ForeignGraph:
    """Another library's graph that has taken work of ours. What that uses lives as long as it."""

    def __init__(self, stream: Stream, number: int) -> None:
        self._context, self._number = stream.context, number
        self.is_gone = stream.backend.watch_capture(stream.handle)
        self.kept: dict[object, object] = {}
        #: The thread that last gave work to each of its streams.
        self.threads: dict[Stream, int] = {}

    def add(self, stream: Stream, work: Work, leases: list[Lease]) -> Any:
        if work.refusal:
            raise work.refusal()
        if not stream.is_transient:
            self.threads[stream] = threading.get_ident()
            self._context.foreign_captures[self] = None
        self.kept[id(work.held)] = work.held
        for resource, lease in zip(work.uses, leases, strict=True):
            if resource.home and resource.home.busy:  # A replay cannot be ordered after it.
                self._context.catch_up([resource.home])
            if not resource.borrowed:
                self.kept[lease], resource.shared, resource.recyclable = None, True, False
        return work.function(*work.arguments, stream.handle)

    def open_streams(self) -> list[Stream]:
        """Return the streams that we have given work, and that are still being captured."""
        found = []
        for stream in list(self.threads):
            with contextlib.suppress(IllegalStateException), stream.acquire() as handle:
                backend = stream.backend
                if backend.is_capturing(handle) and backend.capture_id(handle) == self._number:
                    found.append(stream)
        if not found:
            self._context.foreign_captures.pop(self, None)
        return found

    def forget(self) -> None:
        self.kept.clear()
        self._context.foreign_captures.pop(self, None)
        self._context.foreign_graphs.pop(self._number, None)
