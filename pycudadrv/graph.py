"""`CudaGraph`: work that is captured once and replayed with one call."""

from __future__ import annotations

import contextlib
from functools import partial
from typing import Self

from . import _checks
from ._capture import Capture
from ._resources import Memory, Resource, Unique, keeping
from .device import CudaDevice
from .errors import GpuException, IllegalArgumentException, IllegalStateException
from .stream import CudaStream, _queue_of

_GONE = "the graph is closed; capture another"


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
        free = keeping(capture.owners, context.backend.destroy_graph)
        self._resource = Memory(context, capture.end(), free, _GONE)
        self._resource.owned_by(self)
        self._uses = (self._resource, *capture.resources)
        self._calls_host = capture.calls_host

    def replay(self, stream: CudaStream | None = None) -> None:
        """Queue the captured work on `stream`, by default the one that it was captured on."""
        graph = self._resource
        if graph is None:
            raise IllegalStateException(
                "the graph has not been captured; replay it after its `with` block has succeeded"
            )
        graph.check()
        queue = _queue_of(self._stream if stream is None else stream, graph.context)
        if queue.capture:
            raise IllegalStateException(
                "a graph cannot be replayed into another; repeat its launches in the `with` block"
            )
        backend = graph.context.backend
        try:
            # A hold is what makes the interpreter's exit wait for callbacks.
            held = self if self._calls_host else None
            queue.submit(partial(backend.replay, graph.handle), self._uses, held=held)
        except IllegalStateException as error:
            if queue.closed or not backend.alive:
                raise
            raise IllegalStateException(
                f"the graph uses something that has been closed, so capture it again: {error}"
            ) from None
        backend.recent_launches.append("a graph")

    def close(self) -> None:
        """Release the graph and what it keeps alive, once queued work has finished."""
        if self._resource:
            self._resource.close()

    def __repr__(self) -> str:
        state = ", closed" * self._resource.closed if self._resource else ", not captured"
        return f"<CudaGraph on {self.device}{state}>"
