"""The simulator's captures and replays."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from functools import partial

from ..._backend.protocol import Condition
from ..checks.timeline import Moment
from ..checks.traffic import Check
from .streams import NOTHING, Graph, Node, Streams, moments
from .tasks import Task, Work


class Graphs(Streams):
    def __init__(self, strict: bool) -> None:
        super().__init__(strict)
        self._graphs: dict[int, Graph] = {}

    def begin_capture(self, stream: int) -> None:
        self._streams[stream].graph = Graph(next(self._handles))

    def _graph(self, stream: int) -> Graph:
        graph = self._streams[stream].graph
        assert graph
        return graph

    def capture_id(self, stream: int) -> int:
        return self._graph(stream).number

    def watch_capture(self, stream: int) -> Callable[[], bool]:
        graph = weakref.ref(self._graph(stream))
        return lambda: not graph()

    def last_node(self, stream: int) -> int:
        graph = self._graph(stream)
        graph.launches.append(graph.newest)
        return len(graph.launches) - 1

    def enable_launch(self, graph: int, node: int, enabled: bool) -> None:
        self._graphs[graph].launches[node].enabled = enabled

    def begin_conditional(self, condition: Condition, stream: int) -> None:
        graph = self._graph(stream)
        self._queue(stream, NOTHING)
        graph.newest.condition = condition
        graph.bodies.append(graph.newest.body)

    def end_conditional(self, stream: int) -> None:
        self._graph(stream).bodies.pop()

    def _is_set(self, condition: Condition, check: Check | None) -> bool:
        raise NotImplementedError

    def _as_it_stands(self, node: Node) -> Work:
        """Return a node's work, which later changes to the graph do not reach."""
        if not (condition := node.condition):
            return node.work if node.enabled else NOTHING
        body, answers = [self._as_it_stands(each) for each in node.body], list[bool]()
        test = self._work(lambda check: answers.append(self._is_set(condition, check)))

        def run(moment: Moment | None) -> None:
            # The whole block has one moment, so its branches are not checked against each other.
            test.action(moment)
            while answers and answers.pop():
                for work in body:
                    work.action(moment)
                if condition.repeats:
                    test.action(moment)

        return Work(run)

    def cancel_capture(self, stream: int) -> None:
        if not (graph := self._streams[stream].graph):
            return
        for each in self._all():
            if each.graph is graph and each is not self._streams[stream]:
                each.graph = None
        self._streams[stream].graph = None  # Last, so that an interrupted call is repeated.

    def end_capture(self, stream: int, by_priority: bool) -> int:
        graph = self._graph(stream)
        self.cancel_capture(stream)
        self._graphs[graph.number] = graph
        return graph.number

    def replay(self, graph: int, stream: int) -> None:
        ours = self._graphs[graph]
        if not self._traffic:
            for node in ours.nodes:
                self._run(stream, self._as_it_stands(node), "")
            return
        # The nodes run one after another, but are ordered only as the graph says.
        done = [self._run(stream, NOTHING, "", [ours.last])]

        def stamp(node: Node, earlier: list[Task | None]) -> Moment:
            after = [done[0], None if node.after is None else done[node.after + 1]]
            return node.branch.advance(moments(after), node.call)

        chain, before = self._streams[stream], partial(self._before, stream)
        try:
            for node in ours.nodes:
                work = self._as_it_stands(node)
                done.append(self._tasks.add(chain, work, before, partial(stamp, node)))
        finally:
            ours.last = self._run(stream, NOTHING, "", done)

    def destroy_graph(self, graph: int) -> None:
        self._graphs.pop(graph, None)
