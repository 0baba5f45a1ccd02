"""The simulator's streams and events."""

from __future__ import annotations

import itertools
import os
import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..._backend.protocol import (
    DEFAULT_STREAM,
    FOREVER,
    NON_BLOCKING,
    Condition,
    HostArray,
    Keep,
    Marker,
)
from ...errors import CudaError, NotReadyCudaException, StreamCaptureImplicitCudaException
from ..checks.findings import host_call
from ..checks.timeline import Line, Moment
from ..checks.traffic import Check, Traffic
from ..memory import limits
from .tasks import Chain, Task, Tasks, Work

NOTHING = Work(lambda moment: None)

#: Gets the strict checks' part of it, if they are on and the work is queued.
Action = Callable[[Check | None], object]


@dataclass(eq=False)
class Node:
    work: Work
    branch: Line
    #: The position of the node on another branch that it waits for.
    after: int | None
    call: str
    enabled: bool = True
    #: For a conditional node: its flag, and the nodes that it guards.
    condition: Condition | None = None
    body: list[Node] = field(default_factory=list)


@dataclass(eq=False)
class Graph:
    number: int
    nodes: list[Node] = field(default_factory=list)  # In one valid order.
    branches: dict[_Stream, Line] = field(default_factory=dict)
    #: The end of its last replay, which the next follows on any stream.
    last: Task | None = None
    #: The bodies that are being captured, the outermost first.
    bodies: list[list[Node]] = field(default_factory=list)
    launches: list[Node] = field(default_factory=list)

    @property
    def newest(self) -> Node:
        return (self.bodies[-1] if self.bodies else self.nodes)[-1]


class _Captured(NamedTuple):
    graph: Graph
    position: int


class _Stream(Chain):
    #: The graph that it records into.
    graph: Graph | None = None

    def __init__(self, name: str, blocking: bool = True, priority: int = 0) -> None:
        super().__init__()
        self.line, self.blocking, self.priority = Line(name), blocking, priority

    def is_pending(self) -> bool:
        """Return whether it is busy, or could be on a GPU."""
        moment = self.last and self.last.moment
        return self.is_busy() or bool(moment and not moment.is_waited_for)


def moments(tasks: Iterable[Task | None]) -> list[Moment | None]:
    return [task.moment for task in tasks if task]


class Streams:
    alive = True

    def __init__(self, strict: bool) -> None:
        self._traffic = Traffic() if strict else None
        self._handles = itertools.count(0x100)
        self._tasks = Tasks()
        self._streams = {DEFAULT_STREAM: _Stream("the default stream")}
        self._closed: set[_Stream] = set()  # Those that may still be busy.
        self._events: dict[int, Task | _Captured | None] = {}
        os.register_at_fork(after_in_child=self._after_fork)

    def _after_fork(self) -> None:
        self._tasks.after_fork()
        if self._traffic:
            self._traffic.host.after_fork()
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

    def _queue(self, stream: int, work: Work, after: int | None = None) -> Task | _Captured:
        """In a capture, `after` is the position of a node to wait for."""
        ours, call = self._streams[stream], host_call() if self._traffic else ""
        if not (graph := ours.graph):
            return self._run(stream, work, call)
        branch = graph.branches.setdefault(ours, Line(f"a graph's branch from {ours.line.name}"))
        (graph.bodies[-1] if graph.bodies else graph.nodes).append(Node(work, branch, after, call))
        return _Captured(graph, len(graph.nodes) - 1)

    def _run(self, stream: int, work: Work, call: str, after: Sequence[Task | None] = ()) -> Task:
        def stamp(earlier: list[Task | None]) -> Moment:
            return ours.line.advance(moments(earlier), call)

        ours, strict = self._streams[stream], stamp if self._traffic else None
        return self._tasks.add(ours, work, lambda: [*self._before(stream), *after], strict)

    def _work(self, action: Action) -> Work:
        def run(moment: Moment | None) -> None:
            if self._traffic and moment:
                check = Check(self._traffic, moment)
                with check.findings.reported():
                    action(check)
            else:
                action(None)

        return Work(run)

    def _submit(self, stream: int | None, action: Action) -> None:
        if stream is None:  # The caller has waited for all else.
            self._tasks.check()
            action(None)
        else:
            self._queue(stream, self._work(action))

    def _waited_for(self, tasks: Iterable[Task | None]) -> None:
        if self._traffic:
            self._traffic.waited_for(moments(tasks))

    def _wait(self, tasks: list[Task | None], timeout: float) -> bool:
        if done := self._tasks.wait(tasks, timeout):
            self._waited_for(tasks)
        return done

    def _query(self, task: Task | None) -> int:
        """To learn that work is done is as good as a wait."""
        if (status := self._status([task])) == CudaError.Success:
            self._waited_for([task])
        return status

    def _status(self, tasks: list[Task | None]) -> int:
        self._tasks.check()
        if not all(task.done for task in tasks if task):
            return CudaError.NotReady
        errors = self._tasks.errors.copy()
        return int(getattr(errors[0], "code", CudaError.Unknown)) if errors else CudaError.Success

    def create_stream(self, flags: int, priority: int) -> int:
        handle, (least, greatest) = next(self._handles), limits.PRIORITIES
        blocking = not flags & NON_BLOCKING
        self._streams[handle] = _Stream(
            f"stream {handle:#x}", blocking, max(greatest, min(priority, least))
        )
        return handle

    def destroy_stream(self, stream: int) -> None:
        if ours := self._streams.get(stream):
            self._closed.add(ours)
            del self._streams[stream]
            if len(self._closed).bit_count() == 1:  # Rarely enough to take linear time in all.
                self._closed -= {each for each in self._closed.copy() if not each.is_pending()}

    def stream_priority(self, stream: int) -> int:
        return self._streams[stream].priority

    def query_stream(self, stream: int) -> int:
        return self._query(self._streams[stream].last)

    def synchronize(self, stream: int | None, timeout: float) -> bool:
        if stream and self.is_capturing(stream):
            raise StreamCaptureImplicitCudaException
        return self._wait(self._before(stream), timeout)

    def wait_beside_captures(self) -> None:
        self.synchronize(None, FOREVER)

    def wait_for_event(self, event: int, stream: int) -> None:
        self._follow(self._events[event], stream)

    def follow(self, other: int, stream: int) -> None:
        theirs = self._streams[other]
        self._follow(self._queue(other, NOTHING) if theirs.graph else theirs.last, stream)

    def _follow(self, earlier: Task | _Captured | None, stream: int) -> None:
        if isinstance(earlier, _Captured):
            self._streams[stream].graph = earlier.graph
            self._queue(stream, NOTHING, earlier.position)
        elif not self._streams[stream].graph:
            self._run(stream, NOTHING, "", [earlier])

    def call_host(self, function: Callable[[], None], stream: int) -> None:
        # Weak, as the driver's pointer is: a graph must not keep its own callbacks alive.
        call = weakref.proxy(function)

        def run(moment: Moment | None) -> None:
            try:
                if self._traffic:  # It may read a download, or tell a thread that all is done.
                    self._traffic.waited_for([moment])
            finally:
                call()

        self._queue(stream, Work(run, is_callback=True))

    def copy_on_host(self, target: HostArray, source: HostArray, keep: Keep, stream: int) -> None:
        def run(check: Check | None) -> None:
            if check:
                check.read_host(source)
                check.write_host(target, source)
            else:
                np.copyto(target, source)

        self._submit(stream, run)

    def create_event(self, flags: int) -> int:
        handle = next(self._handles)
        self._events[handle] = None
        return handle

    def destroy_event(self, event: int) -> None:
        self._events.pop(event, None)

    def record_event(self, event: int, stream: int) -> None:
        self._events[event] = self._queue(stream, NOTHING)

    def _task(self, event: int) -> Task | None:
        recorded = self._events.get(event)
        return recorded if isinstance(recorded, Task) else None

    def query_event(self, event: int) -> int:
        task = self._task(event)
        if event > 0:
            return self._query(task)
        # A marker is the binding's own look at a stream. It must not pass for the user's wait.
        pending = task and task.moment and not task.moment.is_waited_for
        return CudaError.NotReady if pending else self._status([task])

    def synchronize_event(self, event: int, timeout: float, spin: bool) -> bool:
        return self._wait([self._task(event)], timeout)

    def elapsed_time(self, start: int, end: int) -> float:
        first, last = self._task(start), self._task(end)
        if not (first and last and first.done and last.done):
            raise NotReadyCudaException
        return (last.time - first.time) * 1000

    def mark(self, stream: int) -> Marker | None:
        if self.is_capturing(stream):
            return None
        self._events[event := -next(self._handles)] = None
        marker = Marker(event, self._events.pop)
        self.record_event(marker.event, stream)
        return None if self.is_capturing(stream) else marker

    def is_capturing(self, stream: int) -> bool:
        if stream == DEFAULT_STREAM:
            return any(each.graph and each.blocking for each in self._all())
        return self._streams[stream].graph is not None
