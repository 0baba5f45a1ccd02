"""Per device: which streams have unfinished work, and what has to wait for it."""

from __future__ import annotations

import contextlib
import gc
import threading
import warnings
from collections import deque
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

from . import _callbacks
from ._backend.protocol import DEFAULT_STREAM, FOREVER, Backend
from ._callbacks import CAUTION
from ._exit import ExitGate
from ._holds import Holds
from ._queue import Queue
from ._resources import Resource
from .errors import (
    CallbackException,
    GpuException,
    GpuWarning,
    IllegalArgumentException,
    IllegalStateException,
    OutOfMemoryCudaException,
    TimeoutCudaException,
)

if TYPE_CHECKING:
    from ._capture import Capture

T = TypeVar("T")
_MOST_GARBAGE = 64


def timed_out(what: object, timeout: float) -> TimeoutCudaException:
    return TimeoutCudaException(
        f"{what} is still busy after {timeout:g} s. The work goes on; synchronize again to wait "
        "longer"
    )


class Context:
    """The state that all equal `CudaDevice`s share."""

    caution = CAUTION
    #: Returns pooled memory; set once `allocate_on` has been read.
    free_on: Callable[[int, int], None]

    def __init__(self, backend: Backend, label: str, launches_wait: bool) -> None:
        self.backend, self._label, self.launches_wait = backend, label, launches_wait
        self.default_queue = Queue(self, DEFAULT_STREAM, None)
        # Stands for the work that only a wait for the whole device reaches: that of streams that
        # were closed while busy, and other libraries' on memory that we share. A call that
        # concerns the whole device counts among its users, whom a new capture lets finish.
        self.elsewhere = Queue(self, 0, None)
        self.queues = {self.default_queue, self.elsewhere}
        self.holds = Holds(backend)
        self.captures: list[Capture] = []
        self.failures: list[tuple[Queue, CallbackException]] = []
        #: The devices whose memory ours can reach, and those that can reach ours.
        self.peers: set[Context] = set()
        self.readers: set[Context] = set()
        self._garbage: deque[Resource] = deque()
        self.exit_gate = ExitGate(self)

    def __str__(self) -> str:
        return self._label

    def require(self, other: Context, what: str) -> None:
        if other is not self:
            raise IllegalArgumentException(f"{what} is on {other}; create one on {self}")

    def reaches(self, memory: Resource) -> bool:
        """Return whether this device can use `memory`. Peer access covers plain allocations."""
        return memory.context is self or (memory.context in self.peers and memory.queues is None)

    @cached_property
    def allocate_on(self) -> Callable[[int, int], int] | None:
        """Takes memory from the stream-ordered pool, or is None if the device has none."""
        pool = self.backend.pool()
        if pool:
            self.free_on = pool[1]
        return pool[0] if pool else None

    def is_restricted(self) -> bool:
        """Return whether releasing a handle now could deadlock, or ruin a capture."""
        return bool(self.captures) or _callbacks.is_running()

    def refuse_in_capture(self, what: str) -> None:
        if any(capture.thread == threading.get_ident() for capture in tuple(self.captures)):
            raise IllegalStateException(
                f"{what} cannot be part of a graph; give the work the captured stream, or move it "
                "out of the `with` block"
            )

    def refuse_default_stream(self, what: str) -> None:
        """As `refuse_in_capture`, and also where it would ruin another thread's capture."""
        self.refuse_in_capture(what)
        if self._captures_blocking_stream():
            raise IllegalStateException(
                f"{what} would ruin the graph that another thread is capturing; create the "
                "captured stream with FLAG_NON_BLOCKING, or wait until its `with` block has ended"
            )

    def _captures_blocking_stream(self) -> bool:
        return any(queue.blocking for each in tuple(self.captures) for queue in each.members)

    def busy(self) -> list[Queue]:
        return [queue for queue in tuple(self.queues) if queue.finished < queue.queued]

    def synchronize(self, queue: Queue | None, timeout: float) -> None:
        """Wait for one stream, or for the whole device."""
        self.finish(queue, timeout)
        self.tidy()
        if self.failures:
            self.report(queue)

    def tidy(self) -> None:
        """After a wait, release what needs no further one."""
        if self.holds:
            self.holds.reap(thorough=True)
        if self._garbage and not (self.captures or self._in_use()):
            self.collect()

    def report(self, queue: Queue | None = None) -> None:
        """Raise the oldest failure of a callback, of one stream's or of any."""
        for failure in tuple(self.failures):
            if queue in (None, failure[0]):
                try:
                    self.failures.remove(failure)
                except ValueError:  # Another thread is raising it.
                    continue
                raise failure[1]

    def finish(self, queue: Queue | None, timeout: float = FOREVER) -> None:
        # The pin comes first: a capture that begins after the check waits until it has gone.
        with queue or self.elsewhere as handle:
            if self.captures:
                if queue is None or queue.capture:
                    raise IllegalStateException(
                        f"{'the stream' if queue else self} cannot be waited for while a graph is "
                        "being captured; wait until the `with` block has ended"
                    )
                if queue is self.default_queue and self._captures_blocking_stream():
                    self.refuse_default_stream("a wait for the default stream")
            if queue is None:
                tickets = [(each, each.queued) for each in self.busy()]
            else:
                tickets = [(queue, queue.queued)]
            done = self.backend.synchronize(handle if queue else None, timeout)
        if not done:
            raise timed_out("the stream" if queue else self, timeout)
        for each, ticket in tickets:
            if each.finished < ticket:
                each.finished = ticket
        if self.backend.recent_launches and not self.busy():
            self.backend.recent_launches.clear()

    def wait(self, everyone: bool = False) -> None:
        """Wait for all that this library has queued, or all work, then release what was dropped."""
        if CAUTION.count:
            _callbacks.forbid()
            self.refuse_in_capture("a call that waits for the device")
        if everyone:
            self.elsewhere.queued += 1
        if not (self._garbage or self.readers or self.holds):
            for queue in tuple(self.queues):  # Not `busy`: small copies notice the call.
                if queue.finished < queue.queued:
                    break
            else:
                return
        # First, because later arrivals may have later work.
        garbage = [] if self.captures else self._take_garbage()
        try:
            for context in (self, *self.readers):
                context._drain()
        except BaseException:
            self._garbage.extend(garbage)
            raise
        for resource in garbage:
            self.quietly(resource.release)
        self.holds.reap(thorough=True)

    def before_copy(self, everyone: bool = False) -> None:
        """Wait as a blocking copy must, which then runs on the default stream."""
        self.wait(everyone)
        if self.captures:
            self.refuse_default_stream("a copy or fill without stream=")
        if self.failures:
            self.report()

    def _drain(self) -> None:
        busy = self.busy()
        if self.elsewhere in busy or not all(map(self._try_to_finish, busy)):
            self.finish(None)

    def _try_to_finish(self, queue: Queue) -> bool:
        try:
            self.finish(queue)
        except IllegalStateException:  # It has just been closed, or a capture has begun.
            return queue.finished == queue.queued and not queue.closed
        return True

    def _in_use(self) -> bool:
        return any(context.busy() for context in (self, *self.readers))

    def collect(self) -> None:
        """Release what was dropped while work was queued."""
        if self._garbage and not self.captures:
            with contextlib.suppress(IllegalStateException):  # A capture has just begun.
                self.wait()
        elif self.holds:
            self.holds.reap(thorough=False)

    def discard(self, resource: Resource) -> None:
        """Release a resource now if that needs no wait, or else later."""
        if not self.backend.alive:
            resource.release()
        elif self.captures or _callbacks.may_be_running():
            self.postpone(resource)
        elif not (resource.waits and (resource.exported or self._in_use())):
            self.quietly(resource.release)
        elif resource.prompt and not self.readers:
            self.quietly(lambda: self._release_when_done(resource))
        else:
            self.postpone(resource)

    def _release_when_done(self, resource: Resource) -> None:
        with self.elsewhere:  # Marking the whole device would ruin anyone's capture.
            captured = self.captures or any(map(Queue.others_capture, self.busy()))
            if captured or not self.holds.add(None, resource):
                self.postpone(resource)

    def postpone(self, resource: Resource) -> None:
        self.elsewhere.queued += resource.exported
        self._garbage.append(resource)

    def is_cluttered(self) -> bool:
        """Return whether so much waits to be released that it is worth a wait."""
        return len(self._garbage) > _MOST_GARBAGE

    def acquire(self, create: Callable[[], T], action: str) -> T:
        """Release what was dropped, then call `create` as `retrying` does."""
        self.collect()
        return self.retrying(create, action)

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
        if self.captures:
            return
        for queue in tuple(self.queues):
            with contextlib.suppress(IllegalStateException), queue:  # It may be closing.
                if not (queue.capture or queue.others_capture()):
                    queue.drop_spares()
        with contextlib.suppress(IllegalStateException):  # A capture has just begun.
            self.wait(everyone=True)
        self.backend.trim_pool()

    def _take_garbage(self) -> list[Resource]:
        taken = []
        try:
            while self._garbage:
                taken.append(self._garbage.popleft())
        except IndexError:  # Another thread took the last.
            pass
        return taken

    def quietly(self, release: Callable[[], object]) -> None:
        """Call `release` for a finalizer, which may only warn."""
        try:
            release()
        except GpuException as error:
            if self.backend.alive:  # A fatal error is for the next real call to report.
                warnings.warn(f"cleaning up on {self}: {error}", GpuWarning, stacklevel=1)
