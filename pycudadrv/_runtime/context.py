"""The state that all equal `CudaDevice`s share, and the waits that concern several streams."""

from __future__ import annotations

import contextlib
import gc
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from .._backend.protocol import DEFAULT_STREAM, FOREVER, Backend
from ..errors import (
    CallbackException,
    IllegalArgumentException,
    IllegalStateException,
    OutOfMemoryCudaException,
    StreamCaptureImplicitCudaException,
    TimeoutCudaException,
)
from . import callbacks, settings
from .adopted import Adopted
from .capture import Capture, ForeignGraph
from .line import Line
from .releases import Releases
from .resources import Lease, Resource
from .shutdown import ExitGate
from .streams import Stream

T = TypeVar("T")
_MOST_WAITING = 64
_POLLED_AFTER_A_WAIT = 16


def timed_out(what: object, timeout: float) -> TimeoutCudaException:
    return TimeoutCudaException(
        f"{what} is still busy after {timeout:g} s. The work goes on; synchronize again to wait "
        "longer"
    )


def _not_in_capture(what: object) -> IllegalStateException:
    return IllegalStateException(
        f"{what} cannot be waited for while a graph is being captured; wait until the `with` block "
        "has ended"
    )


class Context:
    def __init__(self, backend: Backend, label: str, ordinal: int | None) -> None:
        """`ordinal` is None for the simulator."""
        self.backend, self._label, self.ordinal = backend, label, ordinal
        self.launches_wait = settings.launches_wait()
        self.releases, self.exit_gate = Releases(self), ExitGate(self)
        self.streams: dict[Stream, None] = {}
        self.captures: dict[Capture, None] = {}
        #: By their capture's number; and those of them that may not have ended yet.
        self.foreign_graphs: dict[int, ForeignGraph] = {}
        self.foreign_captures: dict[ForeignGraph, None] = {}
        self.failures: list[tuple[Stream, CallbackException]] = []
        #: The devices whose memory ours can reach, and those that can reach ours.
        self.peers: set[Context] = set()
        self.readers: set[Context] = set()
        #: Held by each wait for the whole device, which would ruin a capture that began under it.
        self.device_waits = Lease()
        #: Stands for streams that are gone, and whose work only a wait for the device reaches.
        self.untracked = Stream(self, None)
        self.untracked.lease = None
        self.untracked.register()
        self.default_stream = Stream(self, None)
        self.default_stream.handle = DEFAULT_STREAM
        self.default_stream.register(self.default_stream)
        self.line, self.adopted = Line(self), Adopted(self)
        #: The other libraries that are known to use this device.
        self.libraries: dict[Any, None] = {}

    def __str__(self) -> str:
        return self._label

    def require(self, other: Context, what: str) -> None:
        if other is not self:
            raise IllegalArgumentException(f"{what} is on {other}; create one on {self}")

    def reaches(self, memory: Resource) -> bool:
        """Return whether this device can use `memory`. Peer access covers plain allocations."""
        return memory.context is self or (memory.context in self.peers and memory.streams is None)

    def foreign_graph(self, stream: Stream) -> ForeignGraph:
        """Return the graph into which another library is capturing `stream`."""
        number, graphs = self.backend.capture_id(stream.handle), self.foreign_graphs
        if number not in graphs:
            self._forget_gone_graphs()
        return graphs.get(number) or graphs.setdefault(number, ForeignGraph(stream, number))

    def _forget_gone_graphs(self) -> None:
        for graph in list(self.foreign_graphs.values()):
            if graph.is_gone():
                graph.forget()

    def _foreign_threads(self) -> list[int]:
        """Return the threads that have given work to another library's unfinished capture."""
        graphs = list(self.foreign_captures)
        return [graph.threads[stream] for graph in graphs for stream in graph.open_streams()]

    def refuse_in_capture(self, what: str, *, theirs: bool = False) -> None:
        """Raise if this thread is capturing: with `theirs`, even into another library's graph."""
        threads = [capture.thread for capture in list(self.captures)]
        if threading.get_ident() in (*threads, *(self._foreign_threads() if theirs else ())):
            raise IllegalStateException(
                f"{what} cannot be part of a graph; give the work the captured stream, or move it "
                "out of the `with` block"
            )

    def refuse_default_stream(self, what: str) -> None:
        """As `refuse_in_capture`, and also where it would ruin any other capture."""
        if self.captures:
            self.refuse_in_capture(what)
        if self.backend.is_capturing(DEFAULT_STREAM):
            raise IllegalStateException(
                f"{what} would ruin a graph that is being captured; create the captured stream "
                "with FLAG_NON_BLOCKING, or wait until its `with` block has ended"
            )

    def busy(self) -> list[Stream]:
        return [each for each in list(self.streams) if each.queued is not each.finished]

    def is_in_use(self) -> bool:
        """Return whether work is queued here, or on a device that can reach this one's memory."""
        for context in (self, *self.readers):
            for stream in list(context.streams):
                if stream.queued is not stream.finished:
                    return True
        return False

    def synchronize(self, stream: Stream, timeout: float) -> None:
        if stream.place is not None and self.line.head is not stream.place:
            stream.keep_place()
        # Inlined from progress() and reached(), whose calls add a tenth to a short wait.
        ticket, holds = stream.queued, stream.holds.copy() if stream.holds else ()
        lease = stream.acquire()
        try:
            if stream.capture:
                raise _not_in_capture("the stream")
            if not self.backend.synchronize(stream.handle, timeout):
                raise timed_out("the stream", timeout)
        except StreamCaptureImplicitCudaException:
            if stream.handle == DEFAULT_STREAM:
                self.refuse_default_stream("a wait for the default stream")
            raise _not_in_capture("the stream") from None
        finally:
            del lease
        stream.finished = ticket
        if holds:
            stream.reached((ticket, holds))
        self.after_wait(stream)

    def synchronize_device(self, timeout: float) -> None:
        """Wait for all work, other libraries' too. That ruins a capture that we cannot see."""
        if self.foreign_graphs:
            self._forget_gone_graphs()
        lease, marks = self.device_waits, []
        try:
            if self.captures or (self.foreign_captures and self._foreign_threads()):
                raise _not_in_capture(self)
            for stream in list(self.streams):
                if stream.queued is not stream.finished or stream.holds:
                    marks.append((stream, stream.progress()))
            if not self.backend.synchronize(None, timeout):
                raise timed_out(self, timeout)
        finally:
            del lease
        for stream, progress in marks:
            stream.reached(progress)
        if (releases := self.releases).holders:
            releases.poll(len(releases.holders))
        if releases.after_work or releases.unused or releases.dropped:
            releases.sweep(blocking=True)

    def catch_up(self, streams: list[Stream]) -> None:
        """Wait for streams in any state, without harming a capture."""
        if marks := [(each, each.progress()) for each in streams if not each.catch_up()]:
            self.backend.wait_beside_captures()
            for stream, progress in marks:
                stream.reached(progress)

    def after_wait(self, stream: Stream | None = None, *, report: bool = True) -> None:
        """Release what needs no further wait, and report a callback of `stream` that failed."""
        releases, launches = self.releases, self.backend.recent_launches
        if launches and not self.is_in_use():
            launches.clear()
        if releases.holders:
            releases.poll(_POLLED_AFTER_A_WAIT)
        if releases.after_work or releases.unused or releases.dropped:
            releases.sweep(blocking=False)
        if self.failures and report:
            self.report(stream)

    def report(self, stream: Stream | None = None) -> None:
        """Raise the oldest failure of a callback, of one stream's or of any."""
        for failure in list(self.failures):
            if stream in (None, failure[0]):
                try:
                    self.failures.remove(failure)
                except ValueError:  # Another thread is raising it.
                    continue
                raise failure[1]

    def wait(self, *, everyone: bool = False, closing: Resource | None = None) -> None:
        """Wait for all that this library has queued, or all work, then release what was dropped."""
        if callbacks.RUNNING or self.captures or self.foreign_captures:
            callbacks.forbid()
            self.refuse_in_capture("a call that waits for the device", theirs=True)
        finished = self.releases.waiting_for_work()  # First: later arrivals may have later work.
        if everyone:
            self.synchronize_device(FOREVER)
        if self.is_in_use():
            for context in (self, *self.readers):
                context.catch_up(context.busy())
        if finished:
            self.releases.release_finished(finished, closing)
            self.releases.sweep(blocking=True)  # What those kept alive.
        self.after_wait(report=False)

    def before_copy(self, memory: Resource) -> None:
        """Wait as a blocking copy must, which then runs on the default stream."""
        releases = self.releases
        unusual = memory.shared or self.captures or self.foreign_captures or self.readers
        if unusual or releases.after_work or releases.unused:
            self.wait(everyone=memory.shared)
        else:
            for stream in list(self.streams):  # Inlined from busy(), which would add a twentieth.
                if stream.queued is not stream.finished:
                    self.wait()
                    break
        if self.backend.is_capturing(DEFAULT_STREAM):
            self.refuse_default_stream("a copy or fill without stream=")
        if self.failures:
            self.report()

    def outwait_holds(self) -> None:
        """Wait until no queued work needs host memory or code."""
        for stream in list(self.releases.holders):
            for hold in list(stream.holds.copy())[-1:]:
                if hold.marker:
                    self.backend.synchronize_event(hold.marker.event, FOREVER, spin=False)
                else:
                    self.catch_up([stream])

    def collect(self, *, only_if_cluttered: bool = False) -> None:
        """Release what was dropped while work was queued, which may take a wait."""
        releases = self.releases
        if self.foreign_graphs:
            self._forget_gone_graphs()
        if not (releases.holders or releases.after_work or releases.unused or releases.dropped):
            return
        releases.poll(_POLLED_AFTER_A_WAIT)
        if len(releases.waiting_for_work()) > _MOST_WAITING * only_if_cluttered:
            with contextlib.suppress(IllegalStateException):  # This thread is capturing.
                self.wait()

    def collect_unasked(self) -> None:
        """The strict simulator would take a wait of ours for one that the program may rely on."""
        self.collect(only_if_cluttered=self.backend.finds_hazards)

    def retrying(self, create: Callable[[], T], action: str) -> T:
        """Call `create`; if memory is short, give back all that is unused and try once more."""
        try:
            return create()
        except OutOfMemoryCudaException:
            self._make_room()
        try:
            return create()
        except OutOfMemoryCudaException:
            free, total = self.backend.memory_info()
            raise OutOfMemoryCudaException(
                f"{self} cannot {action}: {free} of {total} are free; close buffers that you no "
                "longer need, or ask for less"
            ) from None

    def _make_room(self) -> None:
        gc.collect()
        self._forget_gone_graphs()
        self.releases.poll(len(self.releases.holders))
        for stream in list(self.streams):
            with contextlib.suppress(IllegalStateException), stream.acquire():  # It may be closed.
                if stream.cache:
                    stream.cache.clear()
                    stream.queued = []  # The pool gives memory back only after a wait.
        with contextlib.suppress(IllegalStateException):  # This thread is capturing.
            self.wait()
        self.backend.trim_pool()
