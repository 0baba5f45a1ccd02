"""Per device: which streams have unfinished work, and when a handle may be released."""

from __future__ import annotations

import gc
import warnings
import weakref
from collections import deque
from collections.abc import Callable
from typing import NoReturn, TypeVar

from ._backend.protocol import DEFAULT_STREAM, Backend
from ._launch.bases import Pinnable
from .errors import (
    GpuException,
    GpuWarning,
    IllegalArgumentException,
    IllegalStateException,
    OutOfMemoryCudaException,
)

T = TypeVar("T")


class Resource(Pinnable):
    """A handle. `with resource as handle` keeps it valid against a close in another thread.

    There are no locks, so that a finalizer can run anywhere: the counters change between the
    points where the interpreter switches threads.
    """

    #: Whether queued work must finish before the handle is released.
    waits = False

    def __init__(
        self, context: Context, handle: int, free: Callable[[int], None] | None, gone: str
    ) -> None:
        self.context, self.handle, self.gone = context, handle, gone
        self.closed, self.users = False, 0
        self._free = [free] if free else []  # Whoever pops it releases the handle.
        self._finalizer: Callable[[], object] | None = None

    def owned_by(self, owner: object) -> None:
        """Release the handle when `owner` is collected, but not at exit."""
        finalizer = weakref.finalize(owner, self.release_later)
        finalizer.atexit = False
        self._finalizer = finalizer.detach

    def __enter__(self) -> int:
        self.users += 1
        if self.closed:
            self.__exit__()
            raise IllegalStateException(self.gone)
        return self.handle

    def __exit__(self, *_: object) -> None:
        self.users -= 1
        if self.closed and not self.users:
            self.release_later()

    def check(self) -> None:
        if self.closed:
            raise IllegalStateException(self.gone)

    def close(self) -> None:
        self.closed = True
        if self.users or not self._free:
            return
        # The finalizer stays in place until here, in case Ctrl-C ends the wait.
        if self.waits and self.context.backend.alive:
            self.context.wait()
        self.release()
        if self._finalizer:
            self._finalizer()

    def release_later(self) -> None:
        self.closed = True
        if self._free and not self.users:
            self.context.discard(self)

    def release(self) -> None:
        try:
            free = self._free.pop()
        except IndexError:
            return
        if self.context.backend.alive:
            free(self.handle)


class Memory(Resource):
    """An allocation or a module, which queued kernels may be using."""

    waits = True


class Queue(Resource):
    """A stream. Counters, unlike a flag, stay right while another thread is waiting on it."""

    def __init__(self, context: Context, handle: int, free: Callable[[int], None] | None) -> None:
        super().__init__(context, handle, free, "the stream is closed; create another")
        self.queued = self.finished = 0

    def release(self) -> None:
        if self.finished < self.queued:
            self.context.closed_queues.queued += 1
        self.context.queues.discard(self)
        super().release()


class Context:
    """The state that all equal `CudaDevice`s share."""

    def __init__(self, backend: Backend, label: str) -> None:
        self.backend, self._label = backend, label
        self.default_queue = Queue(self, DEFAULT_STREAM, None)
        self.queues = {self.default_queue}
        # Stands for the work of streams that were closed while busy.
        self.closed_queues = Queue(self, 0, None)
        self._garbage: deque[Resource] = deque()

    def __str__(self) -> str:
        return self._label

    def require(self, other: Context, what: str) -> None:
        if other is not self:
            raise IllegalArgumentException(f"{what} is on {other}; create one on {self}")

    def _busy(self) -> list[Queue]:
        return [q for q in (*self.queues, self.closed_queues) if q.finished < q.queued]

    def synchronize(self, queue: Queue | None = None) -> None:
        """Wait for one stream, or for the whole device."""
        self._finish(queue)
        if self._garbage and not self._busy():
            self.collect()

    def _finish(self, queue: Queue | None) -> None:
        tickets = [(each, each.queued) for each in ([queue] if queue else self._busy())]
        if queue is None:
            self.backend.synchronize()
        else:
            with queue as handle:
                self.backend.synchronize_stream(handle)
        for each, ticket in tickets:
            each.finished = max(each.finished, ticket)
        if not self._busy():
            self.backend.recent_launches.clear()

    def wait(self) -> None:
        """Wait for all that this library has queued, then release what was dropped."""
        garbage = self._take_garbage()  # First: later arrivals may have later work.
        try:
            for queue in self._busy():
                try:
                    self._finish(None if queue is self.closed_queues else queue)
                except IllegalStateException:  # It has just been closed.
                    self._finish(None)
        except BaseException:
            self._garbage.extend(garbage)
            raise
        self._release(garbage)

    def collect(self) -> None:
        """Release what was dropped while work was queued."""
        if self._garbage:
            self.wait()

    def discard(self, resource: Resource) -> None:
        """Release a resource now if that needs no wait, or else at the next one."""
        if resource.waits and self.backend.alive and self._busy():
            self._garbage.append(resource)
        else:
            self._release([resource])

    def acquire(self, create: Callable[[], T]) -> T:
        """Call `create`; if memory is short, collect garbage and try once more."""
        self.collect()
        try:
            return create()
        except OutOfMemoryCudaException:
            gc.collect()
            self.collect()
        return create()

    def _take_garbage(self) -> list[Resource]:
        taken = []
        try:
            while self._garbage:
                taken.append(self._garbage.popleft())
        except IndexError:  # Another thread took the last.
            pass
        return taken

    def _release(self, garbage: list[Resource]) -> None:
        for resource in garbage:
            try:
                resource.release()
            except GpuException as error:
                if self.backend.alive:  # A fatal error is for the next real call to report.
                    warnings.warn(f"cleaning up on {self}: {error}", GpuWarning, stacklevel=1)


class Unique:
    """Refuses copying and pickling, which would leave two owners of one handle."""

    __slots__ = ()

    def __reduce__(self) -> NoReturn:
        raise IllegalArgumentException(
            f"a {type(self).__name__} cannot be copied or pickled; create another"
        )
