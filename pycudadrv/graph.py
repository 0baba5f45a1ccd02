"""`CudaGraph`: work that is captured once and replayed with one call."""

from __future__ import annotations

import contextlib
import threading
from typing import Self

from . import _checks
from ._capture import Capture
from ._resources import Memory, Resource, Unique
from .device import CudaDevice
from .errors import GpuException, IllegalArgumentException, IllegalStateException
from .stream import CudaStream, _queue_of

_GONE = "the graph is closed; capture another"
_NAME = "a graph"  # Among the recent launches.


class CudaGraph(Unique):
    """Comes from `with CudaGraph.capture(stream) as graph`, and keeps alive all that it uses."""

    _stream: CudaStream
    _resource: Memory | None
    _capture: Capture | None
    _uses: tuple[Resource, ...]

    def __init__(self) -> None:
        raise IllegalArgumentException("a CudaGraph comes from `with CudaGraph.capture(stream)`")

    @staticmethod
    def capture(stream: CudaStream) -> CudaGraph:
        """Return a graph whose `with` block records, rather than runs, the work given to `stream`.

        A stream that waits for an event recorded in the block is captured too.
        """
        graph = CudaGraph.__new__(CudaGraph)
        graph._stream = _checks.instance(stream, CudaStream, "stream")
        graph._resource = graph._capture = None
        return graph

    @property
    def device(self) -> CudaDevice:
        return self._stream.device

    def __enter__(self) -> Self:
        if self._resource or self._capture:
            raise IllegalStateException("a graph is captured only once; capture another")
        self._capture = Capture(self._stream._resource)
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        capture, self._capture = self._capture, None
        assert capture
        context = capture.origin.context
        if failure:
            with contextlib.suppress(GpuException):  # The block's own error says more.
                context.backend.destroy_graph(capture.end())
            return
        self._replaying = threading.Lock()  # The driver does not guard a graph against threads.
        # Not the resource's to hold: a callback that refers to this graph would then be immortal.
        self._owners: list[object] | None = capture.owners
        self._calls_host = capture.calls_host
        graph = Memory(context, capture.end(), context.backend.destroy_graph, _GONE)
        graph.owned_by(self)
        self._uses, self._resource = (graph, *capture.resources), graph

    def replay(self, stream: CudaStream | None = None) -> None:
        """Queue the captured work on `stream`, by default the one that it was captured on."""
        graph = self._resource
        if graph is None:
            raise IllegalStateException(
                "the graph has not been captured; replay it after its `with` block has succeeded"
            )
        # A hold is what makes the interpreter's exit wait for callbacks.
        held = self._owners if self._calls_host else None
        graph.check()
        queue = _queue_of(self._stream if stream is None else stream, graph.context)
        if queue.capture or queue.others_capture():
            raise IllegalStateException(
                "a graph cannot be replayed into another; repeat its launches in the `with` block"
            )
        backend = graph.context.backend

        def replay(stream: int) -> None:
            with self._replaying:
                backend.replay(graph.handle, stream)
            backend.recent_launches.append(_NAME)
            if queue.context.launches_wait:
                queue.wait_for_launch(_NAME)

        try:
            queue.submit(replay, self._uses, held=held)
        except IllegalStateException as error:
            if graph.closed or not any(resource.closed for resource in self._uses):
                raise
            raise IllegalStateException(
                f"the graph uses something that has been closed, so capture it again: {error}"
            ) from None

    def close(self) -> None:
        """Release the graph and what it keeps alive, once queued work has finished."""
        if self._resource:
            self._resource.close()
            self._owners = None

    def __repr__(self) -> str:
        state = ", closed" * self._resource.closed if self._resource else ", not captured"
        return f"<CudaGraph on {self.device}{state}>"
