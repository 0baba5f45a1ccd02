"""A stream's record, and the one door through which work reaches it."""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from .._backend.protocol import DEFAULT_STREAM, FOREVER, HostArray, Marker
from ..errors import CudaError, StreamCaptureImplicitCudaException
from . import callbacks
from .resources import Lease, Resource
from .work import Work


@dataclass(eq=False, slots=True)
class Hold:
    """Keeps `things` alive until its marker is reached, or a wait for its stream has ended."""

    things: object
    marker: Marker | None = None


#: A stream's ticket and its holds, as they were when a wait began.
Progress = tuple[object, Sequence[Hold]]


class Stream(Resource):
    #: Our capture that it is part of.
    capture: Any = None
    #: Pinned memory for the copies queued here, whose steps `staging_lock` keeps together.
    staging: HostArray | None = None
    #: Follows the last work of a stream that was released while busy.
    end: Marker | None = None
    #: Whether another library may destroy the handle before we let go of it.
    may_vanish = False
    #: Whether that can happen at any time, so that only a call that names the stream may use it.
    fleeting = False

    def __init__(self, context: Any, free: Callable[[int], None] | None) -> None:
        super().__init__(context, free, "the stream is closed; create another")
        # Queueing stores a new ticket, and a wait stores the one that it saw when it began.
        # Unlike a flag or a count, that stays right while other threads do either.
        self.finished: object = None
        self.queued = self.cache = self.place = None
        self.fast, self.staging_lock = False, threading.RLock()
        self.holds: deque[Hold] = deque()
        assert self.lease
        #: Returns the lease while anyone holds it, even after `close`.
        self.lingering: Callable[[], Lease | None] = weakref.ref(self.lease)

    def register(self, place: Stream | None = None) -> None:
        """Count this among the device's streams, now that it has a handle.

        With a `place`, its work keeps its order with all that is given no stream; see line.py.
        """
        self.place = place
        self.context.streams[self] = None
        self.allow_shortcuts()

    @property
    def busy(self) -> bool:
        return self.queued is not self.finished

    def allow_shortcuts(self) -> None:
        """Set the flag that lets compiled code use this stream, if nothing stands against it."""
        # One statement without a call, so that no other thread comes between test and store.
        callbacks.FAST_STREAMS[self] = self.fast = (
            self.lease is not None
            and self.backend.alive
            and not (callbacks.RUNNING or self.context.captures)
        )

    def graph(self) -> Any:
        """Return the capture, ours or another library's, that takes this stream's work, or None."""
        if self.capture:
            return self.capture
        if self.handle == DEFAULT_STREAM:
            self.context.refuse_default_stream("work on the default stream")
        elif self.backend.is_capturing(self.handle):
            return self.context.foreign_graph(self)
        return None

    def submit(self, work: Work) -> Any:
        """Queue or capture `work`, and return what its function does."""
        leases = [self.acquire(), *map(Resource.acquire, work.uses)]
        place, line = self.place, self.context.line
        try:
            graph = self.graph()
            if graph and place is not self:  # A captured stream is not tied to the default one.
                place = None
            if place is not None and line.head is not place:
                line.join(place)
            if graph:
                return graph.add(self, work, leases[1:])
            for resource in work.uses:
                if resource.streams is not None and self not in resource.streams:
                    self._admit(resource)
            if not self.fast:
                self.allow_shortcuts()
            if work.held is not None or work.borrowed is not None:
                with self.context.exit_gate:
                    return self._submit_holding(work)
            try:
                return work.function(*work.arguments, self.handle)
            finally:  # Part of the work may have been queued.
                self.queued = []  # Unlike `object()`, this is no call for Ctrl-C to follow.
        finally:
            if place is not None and line.head is not place:  # Another thread came between.
                line.head, line.pending[place] = None, []
            del leases  # A traceback would otherwise hold them.

    def keep_place(self) -> None:
        """Follow the work without a stream that has gone elsewhere, unless in a capture."""
        line = self.context.line
        if self.place is not None and line.head is not self.place:
            with self.acquire() as handle:
                if not self.backend.is_capturing(handle):
                    line.join(self.place)

    def _submit_holding(self, work: Work) -> Any:
        hold = Hold((work.held, work.borrowed))
        try:
            result = work.function(*work.arguments, self.handle)
        finally:
            self.queued = self.context.releases.holders[self] = []
            self.holds.append(hold)
        self._watch(hold, self.backend.mark(self.handle))
        return result

    def _watch(self, hold: Hold, marker: Marker | None) -> None:
        hold.marker, releases = marker, self.context.releases
        releases.holders[self] = None  # Again, as another thread may have dropped it.
        if len(releases.holders) > 2:  # Otherwise it is among the two.
            self.drop_finished()
        releases.poll(2)

    def _admit(self, memory: Resource) -> None:
        """Order this stream after the one on which `memory` becomes ready."""
        streams, memory.recyclable = memory.streams, False
        assert streams is not None
        if not self.follow(memory.home):
            self.context.wait()
        if len(streams).bit_count() == 1:  # Rarely enough to take linear time in all.
            for gone in [each for each in list(streams) if each not in self.context.streams]:
                if gone.busy:
                    streams[self.context.untracked] = None
                streams.pop(gone, None)
        streams[self] = None

    def marker(self) -> Marker | None:
        """Return a marker behind the work so far, even if this is closed, or else None."""
        lease = self.lingering()
        return self.backend.mark(self.handle) if lease and not self.capture else self.end

    def follow(self, other: Stream) -> bool:
        """Make later work wait for `other`'s so far, or return False if that cannot be."""
        if other.busy:
            if not (marker := other.marker()):
                return False
            self.queued = []
            self.backend.wait_for_event(marker.event, self.handle)
        return True

    def hold(self, things: object) -> bool:
        """Keep `things` until the work so far is done, or return False if that cannot be."""
        self.holds.append(hold := Hold(things))  # First, so that markers stay in order.
        if not (marker := self.marker()):
            hold.things = None
        self._watch(hold, marker)
        return bool(marker)

    def drop_finished(self) -> None:
        """Drop the holds whose work is done, oldest first."""
        holds, holders = self.holds, self.context.releases.holders
        with contextlib.suppress(IndexError, ValueError):  # None is left, or another thread leads.
            while True:
                oldest = holds[0]
                if oldest.things is not None:
                    # One that Ctrl-C left without a marker goes by a later one's.
                    marker = oldest.marker = oldest.marker or holds[-1].marker
                    if not marker or self.backend.query_event(marker.event) == CudaError.NotReady:
                        return
                    self.backend.let_go(oldest, "things")
                holds.remove(oldest)
                if self.end and oldest.marker is self.end:
                    self.finished = self.queued
                    self.context.streams.pop(self, None)
        holders.pop(self, None)
        if holds:
            holders[self] = None

    def progress(self) -> Progress:
        return self.queued, self.holds.copy() if self.holds else ()

    def reached(self, progress: Progress) -> None:
        """Note that all that had been queued at `progress` is done."""
        self.finished, holds = progress
        for hold in holds:
            self.backend.let_go(hold, "things")
        if holds:
            self.drop_finished()

    def catch_up(self) -> bool:
        """Wait for the work so far, even if this is closed, or return False if that cannot be."""
        progress, lease = self.progress(), self.lingering()
        try:
            if self.capture:  # After taking the lease: a capture waits for those who have it.
                return not self.busy
            if lease:
                self.backend.synchronize(self.handle, FOREVER)
            elif self.end:
                self.backend.synchronize_event(self.end.event, FOREVER, spin=True)
            else:
                return False
        except StreamCaptureImplicitCudaException:
            return False
        finally:
            del lease
        self.reached(progress)
        return True

    def prepare_release(self) -> bool:
        if not self.borrowed and self.backend.is_capturing(self.handle):
            self.release_after(lease := Lease())  # Destroying it would ruin their capture.
            self.context.foreign_graph(self).kept[lease] = None
            return False
        if self.cache:
            self.cache.clear()
        if self.busy and not (self.end or self.may_vanish):
            self.end = self.backend.mark(self.handle)
        if self.end:
            self.hold(True)  # So that it leaves the device's streams even if nobody waits.
        return True

    def release(self) -> None:
        untracked = self.context.untracked
        if self.busy and not self.end:
            untracked.queued = []
            for hold in [each for each in self.holds.copy() if not each.marker]:
                self.context.releases.holders[untracked] = None
                untracked.holds.append(Hold(hold.things))
                hold.things = None
        if not self.end:
            self.context.streams.pop(self, None)
        self.staging = self.cache = None
        callbacks.FAST_STREAMS.pop(self, None)
        super().release()
