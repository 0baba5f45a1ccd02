"""Captures in progress, ours and other libraries', and what their graphs keep."""

from __future__ import annotations

import contextlib
import sys
import threading
import time
from collections.abc import Callable

from .._backend.protocol import DEFAULT_STREAM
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

    def add(self, stream: Stream, work: Work, leases: list[Lease]) -> None:
        self._leases += leases
        self.work.append(work)

    def end(self) -> int:
        """Join the streams that branched off, and return the graph."""
        self._rejoin()
        return self.backend.end_capture(self.origin.handle)

    def _rejoin(self) -> None:
        for member in self.members[1:]:
            if member.capture is self and self.backend.is_capturing(member.handle):
                self.backend.follow(member.handle, self.origin.handle)

    def release(self) -> None:
        if self._has_begun and self.backend.alive:
            with contextlib.suppress(GpuException):  # Whatever caused this says more.
                self._rejoin()
            with contextlib.suppress(GpuException):
                if self.backend.is_capturing(self.origin.handle):
                    self.backend.cancel_capture(self.origin.handle)
        self._has_begun = False
        for member in self.members:
            if member.capture is self:
                member.capture = member.staging = None
        self.context.captures.pop(self, None)
        self._leases, self.work = [], []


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

    def add(self, stream: Stream, work: Work, leases: list[Lease]) -> None:
        if work.refusal:
            raise work.refusal()
        if not stream.fleeting:
            self.threads[stream] = threading.get_ident()
            self._context.foreign_captures[self] = None
        self.kept[id(work.held)] = work.held
        for resource, lease in zip(work.uses, leases, strict=True):
            if resource.home and resource.home.busy:  # A replay cannot be ordered after it.
                self._context.catch_up([resource.home])
            if not resource.borrowed:
                self.kept[lease], resource.shared, resource.recyclable = None, True, False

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
