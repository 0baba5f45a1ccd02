"""The simulator's captures and replays."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from functools import partial

from .streams import NOTHING, Graph, Node, Streams, moments
from .strict.timeline import Moment
from .tasks import Task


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
        ours = self._graphs[graph]
        if not self._traffic:
            for node in ours.nodes:
                self._run(stream, node.work, "")
            return
        # The nodes run one after another, but are ordered only as the graph says.
        done = [self._run(stream, NOTHING, "", [ours.last])]

        def stamp(node: Node, earlier: list[Task | None]) -> Moment:
            after = [done[0], None if node.after is None else done[node.after + 1]]
            return node.branch.advance(moments(after), node.call)

        chain, before = self._streams[stream], partial(self._before, stream)
        try:
            for node in ours.nodes:
                done.append(self._tasks.add(chain, node.work, before, partial(stamp, node)))
        finally:
            ours.last = self._run(stream, NOTHING, "", done)

    def destroy_graph(self, graph: int) -> None:
        self._graphs.pop(graph, None)
