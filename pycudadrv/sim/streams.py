"""The simulator's streams, events and graphs."""

from __future__ import annotations

import itertools
import os
import weakref
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from .._backend.protocol import DEFAULT_STREAM, NON_BLOCKING, HostArray
from ..errors import CudaError, NotReadyCudaException
from . import limits
from .tasks import Task, Tasks, Work

_NOTHING = Work(lambda: None)


@dataclass(eq=False)
class _Stream:
    blocking: bool = True
    priority: int = 0
    last: Task | None = None
    #: The graph that it records into, which is its work in one valid order.
    graph: list[Work] | None = None

    def is_busy(self) -> bool:
        return bool(self.last and not self.last.done)


class Streams:
    """No method takes a lock, because finalizers call them."""

    alive = True

    def __init__(self) -> None:
        self._handles = itertools.count(0x100)
        self._tasks = Tasks()
        self._streams = {DEFAULT_STREAM: _Stream()}
        self._closed: set[_Stream] = set()  # Those that may still be busy.
        self._events: dict[int, Task | list[Work] | None] = {}
        self._graphs: dict[int, list[Work]] = {}
        os.register_at_fork(after_in_child=self._after_fork)

    def _after_fork(self) -> None:
        if any(map(_Stream.is_busy, self._all())):
            self.alive, self._tasks.stranded = False, True

    def _all(self) -> list[_Stream]:
        return [*tuple(self._streams.values()), *self._closed.copy()]

    def _before(self, stream: int | None) -> list[Task | None]:
        """Return what new work on a stream must follow; for None, all the device's work."""
        if stream is None:
            return [each.last for each in self._all()]
        if stream == DEFAULT_STREAM:
            return [each.last for each in self._all() if each.blocking]
        ours = self._streams[stream]
        return [ours.last, self._streams[DEFAULT_STREAM].last if ours.blocking else None]

    def _queue(self, stream: int, work: Work, after: Task | None = None) -> Task | list[Work]:
        ours = self._streams[stream]
        if ours.graph is not None:
            ours.graph.append(work)
            return ours.graph
        while True:
            last = ours.last
            task = Task(work, [*self._before(stream), after])
            if ours.last is last:  # Neither another thread nor a finalizer came between.
                ours.last = task
                break
        self._tasks.start(task)
        return task

    def _submit(self, stream: int | None, action: Callable[[], object]) -> None:
        if stream is None:
            self._tasks.check()
            action()
        else:
            self._queue(stream, Work(action))

    def _status(self, tasks: list[Task | None]) -> int:
        self._tasks.check()
        if not all(task.done for task in tasks if task):
            return CudaError.NotReady
        errors = tuple(self._tasks.errors)
        return int(getattr(errors[0], "code", CudaError.Unknown)) if errors else CudaError.Success

    def create_stream(self, flags: int, priority: int) -> int:
        handle, (least, greatest) = next(self._handles), limits.PRIORITIES
        blocking = not flags & NON_BLOCKING
        self._streams[handle] = _Stream(blocking, max(greatest, min(priority, least)))
        return handle

    def destroy_stream(self, stream: int) -> None:
        self._closed.add(self._streams[stream])
        del self._streams[stream]
        self._closed -= {each for each in self._closed.copy() if not each.is_busy()}

    def stream_priority(self, stream: int) -> int:
        return self._streams[stream].priority

    def query_stream(self, stream: int) -> int:
        return self._status([self._streams[stream].last])

    def synchronize(self, stream: int | None, timeout: float) -> bool:
        return self._tasks.wait(self._before(stream), timeout)

    def wait_for_event(self, stream: int, event: int) -> None:
        recorded = self._events[event]
        if isinstance(recorded, list):
            self._streams[stream].graph = recorded
        else:
            self._queue(stream, _NOTHING, recorded)

    def follow(self, stream: int, other: int) -> None:
        self._queue(stream, _NOTHING, self._streams[other].last)

    def call_host(self, stream: int, function: Callable[[], None]) -> None:
        # Weak, as the driver's pointer is: a graph must not keep its own callbacks alive.
        self._queue(stream, Work(weakref.proxy(function), is_callback=True))

    def copy_on_host(self, stream: int, target: HostArray, source: HostArray) -> object:
        self._submit(stream, lambda: np.copyto(target, source))
        return True

    def create_event(self, flags: int) -> int:
        handle = next(self._handles)
        self._events[handle] = None
        return handle

    def destroy_event(self, event: int) -> None:
        del self._events[event]

    def record_event(self, event: int, stream: int) -> None:
        self._events[event] = self._queue(stream, _NOTHING)

    def _task(self, event: int) -> Task | None:
        recorded = self._events.get(event)
        return recorded if isinstance(recorded, Task) else None

    def query_event(self, event: int) -> int:
        return self._status([self._task(event)])

    def synchronize_event(self, event: int, timeout: float, spin: bool) -> bool:
        return self._tasks.wait([self._task(event)], timeout)

    def elapsed_time(self, start: int, end: int) -> float:
        first, last = self._task(start), self._task(end)
        if not (first and last and first.done and last.done):
            raise NotReadyCudaException
        return (last.time - first.time) * 1000

    def mark(self, stream: int | None) -> int:
        marker = next(self._handles)
        task = self._events[marker] = Task(_NOTHING, self._before(stream))
        self._tasks.start(task)
        return marker

    def unmark(self, marker: int) -> None:
        del self._events[marker]

    def begin_capture(self, stream: int) -> None:
        self._streams[stream].graph = []

    def is_capturing(self, stream: int) -> bool:
        return self._streams[stream].graph is not None

    def end_capture(self, stream: int) -> int:
        handle, graph = next(self._handles), self._streams[stream].graph
        for each in self._all():
            if each.graph is graph:
                each.graph = None
        self._graphs[handle] = graph or []
        return handle

    def replay(self, graph: int, stream: int) -> None:
        for work in self._graphs[graph]:
            self._queue(stream, work)

    def destroy_graph(self, graph: int) -> None:
        del self._graphs[graph]
