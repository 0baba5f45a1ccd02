"""The simulator's streams, events and graphs."""

from __future__ import annotations

import itertools
import os
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from .._backend.protocol import DEFAULT_STREAM, FOREVER, NON_BLOCKING, HostArray, Keep, Marker
from ..errors import CudaError, NotReadyCudaException, StreamCaptureImplicitCudaException
from . import limits
from .tasks import Chain, Task, Tasks, Work

_NOTHING = Work(lambda: None)


@dataclass(eq=False)
class _Graph:
    number: int
    work: list[Work] = field(default_factory=list)  # In one valid order.


class _Stream(Chain):
    #: The graph that it records into.
    graph: _Graph | None = None

    def __init__(self, blocking: bool = True, priority: int = 0) -> None:
        super().__init__()
        self.blocking, self.priority = blocking, priority


class Streams:
    alive = True

    def __init__(self) -> None:
        self._handles = itertools.count(0x100)
        self._tasks = Tasks()
        self._streams = {DEFAULT_STREAM: _Stream()}
        self._closed: set[_Stream] = set()  # Those that may still be busy.
        self._events: dict[int, Task | _Graph | None] = {}
        self._graphs: dict[int, _Graph] = {}
        os.register_at_fork(after_in_child=self._after_fork)

    def _after_fork(self) -> None:
        self._tasks.after_fork()
        if any(map(_Stream.is_busy, self._all())):
            self.alive, self._tasks.stranded = False, True

    def _all(self) -> list[_Stream]:
        return [*self._streams.values(), *self._closed.copy()]

    def _before(self, stream: int | None) -> list[Task | None]:
        """Return what new work on a stream must follow; for None, all the device's work."""
        if stream is None:
            return [each.last for each in self._all()]
        if stream == DEFAULT_STREAM:
            return [each.last for each in self._all() if each.blocking]
        ours = self._streams[stream]
        return [ours.last, self._streams[DEFAULT_STREAM].last if ours.blocking else None]

    def _queue(self, stream: int, work: Work, after: Task | None = None) -> Task | _Graph:
        ours = self._streams[stream]
        if graph := ours.graph:
            graph.work.append(work)
            return graph
        return self._tasks.add(ours, work, lambda: [*self._before(stream), after])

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
        errors = self._tasks.errors.copy()
        return int(getattr(errors[0], "code", CudaError.Unknown)) if errors else CudaError.Success

    def create_stream(self, flags: int, priority: int) -> int:
        handle, (least, greatest) = next(self._handles), limits.PRIORITIES
        blocking = not flags & NON_BLOCKING
        self._streams[handle] = _Stream(blocking, max(greatest, min(priority, least)))
        return handle

    def destroy_stream(self, stream: int) -> None:
        if ours := self._streams.get(stream):
            self._closed.add(ours)
            del self._streams[stream]
            if len(self._closed).bit_count() == 1:  # Rarely enough to take linear time in all.
                self._closed -= {each for each in self._closed.copy() if not each.is_busy()}

    def stream_priority(self, stream: int) -> int:
        return self._streams[stream].priority

    def query_stream(self, stream: int) -> int:
        return self._status([self._streams[stream].last])

    def synchronize(self, stream: int | None, timeout: float) -> bool:
        if stream and self.is_capturing(stream):
            raise StreamCaptureImplicitCudaException
        return self._tasks.wait(self._before(stream), timeout)

    def wait_beside_captures(self) -> None:
        self.synchronize(None, FOREVER)

    def wait_for_event(self, event: int, stream: int) -> None:
        recorded = self._events[event]
        if isinstance(recorded, _Graph):
            self._streams[stream].graph = recorded
        else:
            self._queue(stream, _NOTHING, recorded)

    def follow(self, other: int, stream: int) -> None:
        self._queue(stream, _NOTHING, self._streams[other].last)

    def call_host(self, function: Callable[[], None], stream: int) -> None:
        # Weak, as the driver's pointer is: a graph must not keep its own callbacks alive.
        self._queue(stream, Work(weakref.proxy(function), is_callback=True))

    def copy_on_host(self, target: HostArray, source: HostArray, keep: Keep, stream: int) -> bool:
        self._submit(stream, lambda: np.copyto(target, source))
        return True

    def create_event(self, flags: int) -> int:
        handle = next(self._handles)
        self._events[handle] = None
        return handle

    def destroy_event(self, event: int) -> None:
        self._events.pop(event, None)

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

    def mark(self, stream: int) -> Marker | None:
        if self.is_capturing(stream):
            return None
        self._events[event := next(self._handles)] = None
        marker = Marker(event, self._events.pop)
        self.record_event(marker.event, stream)
        return None if self.is_capturing(stream) else marker

    def begin_capture(self, stream: int) -> None:
        self._streams[stream].graph = _Graph(next(self._handles))

    def is_capturing(self, stream: int) -> bool:
        if stream == DEFAULT_STREAM:
            return any(each.graph and each.blocking for each in self._all())
        return self._streams[stream].graph is not None

    def _graph(self, stream: int) -> _Graph:
        graph = self._streams[stream].graph
        assert graph
        return graph

    def capture_id(self, stream: int) -> int:
        return self._graph(stream).number

    def watch_capture(self, stream: int) -> Callable[[], bool]:
        graph = weakref.ref(self._graph(stream))
        return lambda: not graph()

    def cancel_capture(self, stream: int) -> None:
        graph = self._graph(stream)
        for each in self._all():
            if each.graph is graph and each is not self._streams[stream]:
                each.graph = None
        self._streams[stream].graph = None  # Last, so that an interrupted call is repeated.

    def end_capture(self, stream: int) -> int:
        graph = self._graph(stream)
        self.cancel_capture(stream)
        self._graphs[graph.number] = graph
        return graph.number

    def replay(self, graph: int, stream: int) -> None:
        for work in self._graphs[graph].work:
            self._queue(stream, work)

    def destroy_graph(self, graph: int) -> None:
        self._graphs.pop(graph, None)
