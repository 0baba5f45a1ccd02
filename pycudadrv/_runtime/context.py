"""The state that all equal `CudaDevice`s share, and the waits that concern several streams."""

from __future__ import annotations

import contextlib
import gc
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

from .._backend.locks import locked
from .._backend.protocol import DEFAULT_STREAM, FOREVER, NON_BLOCKING, Backend, HostArray
from .._native import DeviceState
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
from .implicit_order import ImplicitStreamOrder
from .limits import DeviceLimits
from .overruns import Overruns
from .releases import Releases
from .resources import Lease, Resource
from .shutdown import ExitGate
from .streams import Stream

T = TypeVar("T")
# Before a call waits for dropped things to go: how many may pile up, or for an allocation, how many
# and which share of the device's memory.
_MOST_WAITING, _MOST_BEFORE_ALLOCATING, _WAITING_SHARE = 64, 4096, 16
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


class Context(DeviceState):
    backend: Backend
    default_stream: Stream
    setup_stream: Stream | None
    implicit_order: ImplicitStreamOrder
    releases: Releases

    def __init__(self, backend: Backend, label: str, ordinal: int | None) -> None:
        """`ordinal` is None for the simulator."""
        super().__init__(backend, ordinal)
        self._label = label
        self.launches_wait = settings.launches_wait()
        self.limits = DeviceLimits(backend)
        self.releases, self.exit_gate = Releases(self), ExitGate(self)
        self.captures: dict[Capture, None] = {}
        #: By their capture's number; and those of them that may not have ended yet.
        self.foreign_graphs: dict[int, ForeignGraph] = {}
        self.foreign_captures = {}
        self.failures: list[tuple[Stream, CallbackException]] = []
        #: Once a kernel with bounds checks has been made.
        self.overruns: Overruns | None = None
        self._overruns_lock = threading.RLock()
        #: The devices whose memory ours can reach, and whether it was we who enabled that.
        self.peers: dict[Context, bool] = {}
        #: Those that can reach ours.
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
        self.implicit_order, self.adopted = ImplicitStreamOrder(self), Adopted(self)
        self.spare_events: defaultdict[int, list[int]] = defaultdict(list)  # By their flags.
        self.idle_guards: list[tuple[int, Any]] = []  # See `Stream.guard`.
        #: Views of the ordinary arrays that queued work writes. Each lives as long as its hold.
        self.downloads: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

    def __str__(self) -> str:
        return self._label

    @cached_property
    def total_bytes(self) -> int:
        return self.backend.memory_info()[1] if self.backend.alive else 0

    def setup(self) -> Stream:
        """Return the stream that fills new buffers. It waits for none, and all others follow it."""
        if self.setup_stream is None:
            stream = Stream(self, self.backend.destroy_stream)
            stream.owned_by(owner := Lease())
            priority = self.backend.stream_priority_range()[1]
            stream.handle = self.backend.create_stream(NON_BLOCKING, priority)
            stream.register()
            if self.setup_stream is None:  # Two threads may have got here.
                self.setup_stream, self._setup_owner = stream, owner
        return self.setup_stream

    def finish_setup(self) -> None:
        """Wait until new buffers have their contents, for a reader that follows no stream."""
        if self.setup_stream and self.setup_stream.busy and self.backend.alive:
            self.catch_up([self.setup_stream])

    def copy_aside(self, copy: Callable[..., None], address: int, array: HostArray) -> None:
        """Upload or download memory of our own. It waits for none of the program's work."""
        stream = self.setup().handle if self.backend.native else None
        copy(address, array.view("u1"), stream)
        if stream:
            self.backend.synchronize(stream, FOREVER)

    def watch_overruns(self) -> Overruns:
        def start() -> Overruns:
            self.overruns = self.overruns or Overruns(self)
            return self.overruns

        return self.overruns or locked(self._overruns_lock, start)

    def report_overruns(self) -> None:
        if self.overruns and self.backend.alive and self.overruns.alarm[0]:
            self.overruns.report()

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
        threads += self._foreign_threads() if theirs else ()
        if threading.get_ident() in threads or (theirs and self.capturing_stream()):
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

    def is_in_use(self) -> bool:
        """Return whether work is queued here, or on a device that can reach this one's memory."""
        return bool(self.busy()) or any(each.busy() for each in list(self.readers))

    def synchronize(self, stream: Stream, timeout: float) -> None:
        if stream.place is not None and self.implicit_order.head is not stream.place:
            stream.keep_place()
        # Inlined from progress() and reached(), whose calls add a tenth to a short wait.
        stream.seal()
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
            is_theirs = self.foreign_captures and self._foreign_threads()
            if self.captures or is_theirs or self.capturing_stream():
                raise _not_in_capture(self)
            for stream in (*self.busy(), *self.releases.holders):
                marks.append((stream, stream.progress()))
            if not self.backend.synchronize(None, timeout):
                raise timed_out(self, timeout)
        finally:
            del lease
        for stream, progress in marks:
            stream.reached(progress)
        if (releases := self.releases).holders:
            releases.poll(len(releases.holders))
        if releases.after_work or releases.after_wait or releases.unused or releases.dropped:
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
        if self.overruns and report:
            self.report_overruns()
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

    def wait_unless_capturing(self) -> None:
        with contextlib.suppress(IllegalStateException):
            self.wait()

    def before_copy(self, memory: Resource) -> None:
        """Wait as a blocking copy must, which then runs on the default stream."""
        releases = self.releases
        if self.capturing_stream():
            self.refuse_in_capture("a copy or fill without stream=", theirs=True)
        unusual = memory.shared or self.captures or self.foreign_captures or self.readers
        if unusual or self.busy() or releases.after_work or releases.after_wait or releases.unused:
            self.wait(everyone=memory.shared)
        if self.backend.is_capturing(DEFAULT_STREAM):
            self.refuse_default_stream("a copy or fill without stream=")
        if self.overruns:
            self.report_overruns()
        if self.failures:
            self.report()

    def collect(self, *, only_if_cluttered: bool = False) -> None:
        """Release what was dropped while work was queued, which may take a wait."""
        if self.backend.finds_hazards:  # It would take that wait for one of the program's own.
            self.before_allocating()
        else:
            self.release_dropped(_MOST_WAITING * only_if_cluttered)

    def release_dropped(self, most_left: int = 0) -> None:
        releases = self.releases
        if self.foreign_graphs:
            self._forget_gone_graphs()
        if releases.holders:
            releases.poll(_POLLED_AFTER_A_WAIT)
        if releases.count_waiting() > most_left:
            self.wait_unless_capturing()

    def before_allocating(self, *, pooled: bool = False) -> None:
        """Release what needs no wait. Wait only if dropped memory would otherwise pile up."""
        if self.foreign_graphs:
            self._forget_gone_graphs()
        self.after_wait(report=False)
        # A pooled allocation waits only for what nothing but a wait would release.
        if self.note_clutter() and (self.releases.after_wait or not pooled):
            self.wait_unless_capturing()

    def note_clutter(self) -> bool:
        releases = self.releases
        count = len(releases.after_work) + len(releases.after_wait)
        self.is_cluttered = count > _MOST_BEFORE_ALLOCATING or bool(
            count
            and releases.deferred_bytes
            and releases.deferred_bytes * _WAITING_SHARE > self.total_bytes
        )
        return self.is_cluttered

    def give_back_spares(self) -> None:
        """Destroy the spare events, and leave the cached blocks for the next wait to release."""
        for spares in list(self.spare_events.values()) if self.backend.alive else ():
            with contextlib.suppress(IndexError):
                while True:
                    self.backend.destroy_event(spares.pop())
        if self.cache is not None:
            self.cache.clear()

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
        for _ in range(2):  # The first wait may add to the cache.
            self.give_back_spares()
            self.wait_unless_capturing()
        self.backend.trim_pool()
