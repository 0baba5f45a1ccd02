"""A stream's record: what it has queued and holds. `_native/streams.pxi` gives it its work."""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from .._backend.protocol import DEFAULT_STREAM, FOREVER, HostArray, Marker
from .._native import Hold, StreamState
from ..errors import CudaError, StreamCaptureImplicitCudaException
from . import callbacks
from .resources import Lease, Resource
from .work import Work

#: A stream's ticket and its holds, as they were when a wait began.
Progress = tuple[object, Sequence[Hold]]


class Stream(Resource, StreamState):
    #: Our capture that it is part of.
    capture: Any = None
    #: Pinned memory for the copies queued here, whose steps `staging_lock` keeps together.
    staging: HostArray | None = None
    #: Follows the last work of a stream that was released while busy.
    end: Marker | None = None
    #: Whether another library may destroy the handle before we let go of it.
    may_vanish = False
    #: The bytes of arrays that uploads have copied aside since it was last seen idle.
    snapshot_bytes = 0
    #: A stream that follows this one on PyTorch's behalf, and PyTorch's object for it.
    guard: tuple[int, Any] | None = None

    def __init__(self, context: Any, free: Callable[[int], None] | None) -> None:
        super().__init__(context, free, "the stream is closed; create another")
        self.staging_lock = threading.RLock()
        self.holds = deque()
        assert self.lease
        #: Returns the lease while anyone holds it, even after `close`.
        self.lingering: Callable[[], Lease | None] = weakref.ref(self.lease)

    def register(self, place: Stream | None = None) -> None:
        """Count this among the device's streams, now that it has a handle.

        With a `place`, its work keeps its order with all that is given no stream.
        """
        self.place, self.raw_handle = place, self.handle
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

    def record(self, graph: Any, work: Work, leases: list[Lease], libraries: list[Any]) -> Any:
        """`submit` for a stream that `graph` is capturing."""
        context, order = self.context, self.context.implicit_order
        is_implicit = self.place is self  # A captured stream is not tied to the default one.
        try:
            if is_implicit and order.head is not self:
                order.join(self)
            if not self.capture:  # Our own graph waits at each replay, and theirs cannot.
                context.finish_setup()
                for library in libraries:
                    library.precede(self)
            result = graph.add(self, work, leases)
            for library in libraries if is_implicit else ():
                library.succeed(self)
            return result
        finally:
            if is_implicit and order.head is not self:  # Another thread came between.
                order.head, order.pending[self] = None, []
            del leases  # A traceback would otherwise hold them.

    def follow_peer(self, peer: Any) -> None:
        """Order work without a stream after that of the GPU whose memory it uses."""
        peer.default_stream.keep_place()
        busy = [each for each in peer.busy() if each.place is not None]
        if busy and not self._wait_for(peer.default_stream.marker()):
            peer.catch_up(busy)

    def lead_peer(self, peer: Any) -> None:
        """Order that GPU's later work without a stream after ours."""
        theirs = peer.default_stream
        theirs.keep_place()
        if peer.backend.is_capturing(DEFAULT_STREAM) or not theirs.follow(self):
            self.context.catch_up([self])

    def keep_place(self) -> None:
        """Follow the work without a stream that has gone elsewhere, unless in a capture."""
        order = self.context.implicit_order
        if self.place is not None and order.head is not self.place:
            with self.acquire() as handle:
                if not self.backend.is_capturing(handle):
                    order.join(self.place)

    def queue_holding(self, work: Work) -> Any:
        """The part of `submit` for work that runs on the host, which the exit must wait for."""
        targets = {id(view): view for view in [each.view() for each in work.targets]}
        self.context.downloads.update(targets)
        hold = Hold((work.held, targets))
        with self.context.exit_gate:
            try:
                result = work.function(*work.arguments, self.handle)
            finally:
                self.queued = self.context.releases.holders[self] = []
                self.holds.append(hold)
            self._watch(hold, self.backend.mark(self.handle))
        return result

    def mark_holds(self) -> None:
        """For a stream that only the current call may touch."""
        self.seal()
        for last in list(self.holds.copy())[-1:]:
            self._watch(last, last.marker or self.backend.mark(self.handle))

    def _watch(self, hold: Hold, marker: Marker | None) -> None:
        hold.marker, releases = marker, self.context.releases
        releases.holders[self] = None  # Again, as another thread may have dropped it.
        if len(releases.holders) > 2:  # Otherwise it is among the two.
            self.drop_finished()
        releases.poll(2)

    def admit(self, memory: Resource) -> None:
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
        return not other.busy or self._wait_for(other.marker())

    def _wait_for(self, marker: Marker | None) -> bool:
        if marker:
            self.queued = []
            self.backend.wait_for_event(marker.event, self.handle)
        return bool(marker)

    def hold(self, things: object) -> bool:
        """Keep `things` until the work so far is done, or return False if that cannot be."""
        self.seal()
        self.holds.append(hold := Hold(things))  # First, so that markers stay in order.
        if not (marker := self.marker()):
            hold.things = None
        self._watch(hold, marker)
        return bool(marker)

    def drop_finished(self) -> None:
        """Drop the holds whose work is done, oldest first."""
        holds, holders = self.holds, self.context.releases.holders
        self.seal()
        with contextlib.suppress(IndexError, ValueError):  # None is left, or another thread leads.
            while True:
                oldest = holds[0]
                if oldest.things is not None:
                    if not (oldest.marker or (last := holds[-1]).marker):
                        last.marker = self.marker()
                    # One without a marker of its own goes by a later one's.
                    marker = oldest.marker = oldest.marker or last.marker
                    if not marker or self.backend.query_event(marker.event) == CudaError.NotReady:
                        return
                    self.backend.let_go(oldest, "things")
                holds.remove(oldest)
                if self.end and oldest.marker is self.end:
                    self.finished = self.queued
                    self.context.streams.pop(self, None)
        holders.pop(self, None)
        self.seal()
        if holds:
            holders[self] = None

    def progress(self) -> Progress:
        self.seal()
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
        self.seal()
        if self.busy and not self.end:
            untracked.queued = []
            for hold in [each for each in self.holds.copy() if not each.marker]:
                self.context.releases.holders[untracked] = None
                untracked.holds.append(Hold(hold.things))
                hold.things = None
        if not self.end:
            self.context.streams.pop(self, None)
        if guard := vars(self).pop("guard", None):
            self.context.idle_guards.append(guard)
        self.staging = self.cache = None
        callbacks.FAST_STREAMS.pop(self, None)
        super().release()
