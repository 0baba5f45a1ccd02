"""`CudaGraph`: work that is captured once and replayed with one call."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any, Self, TypeVar, cast

from ._backend import loader
from ._backend.locks import locked
from ._backend.protocol import DEFAULT_STREAM
from ._bases import Unique, stream_of
from ._runtime import adopted, host_work
from ._runtime.capture import Capture
from ._runtime.resources import Asset, Resource
from ._runtime.streams import Stream
from ._runtime.work import Work
from .device import CudaDevice
from .errors import IllegalArgumentException, IllegalStateException
from .stream import CudaStream, StreamLike

F = TypeVar("F", bound=Callable[..., Any])
_GONE = "the graph is closed; capture another"
_NAME = "a graph"  # Among the recent launches.


class _Exit:
    """An `__exit__` whose `with` statement can be watched.

    Ctrl-C can stop a Python function before its first line. But the statement looks `__exit__` up
    before it enters, and holds what it gets until it has left. So that object's end is the block's.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        self._function = function

    def __get__(self, graph: CudaGraph | None, _: object = None) -> Callable[..., None]:
        if graph is None:
            return self._function
        bound = partial(self._function, graph)
        graph._block = weakref.ref(bound)
        return bound


def _watched(function: F) -> F:
    return cast(F, _Exit(function))


def _nested() -> IllegalStateException:
    return IllegalStateException(
        "a graph cannot be replayed into another; repeat its launches in the `with` block"
    )


class CudaGraph(Unique):
    """Comes from `with CudaGraph.capture(stream) as graph`, and keeps alive all that it uses."""

    _stream: CudaStream
    _resource: Asset | None
    _capture: Capture | None
    _uses: tuple[Resource, ...]
    _block: Callable[[], object] | None = None

    def __init__(self) -> None:
        raise IllegalArgumentException("a CudaGraph comes from `with CudaGraph.capture(stream)`")

    @staticmethod
    def capture(stream: StreamLike) -> CudaGraph:
        """Return a graph whose `with` block records, rather than runs, the work given to `stream`.

        A stream that waits for an event recorded in the block is captured too.
        """
        graph = CudaGraph.__new__(CudaGraph)
        if not isinstance(stream, CudaStream):
            handle = adopted.handle_of(stream)
            ordinal = 0 if handle == DEFAULT_STREAM else loader.device_of_stream(handle)
            stream = CudaStream.wrap(CudaDevice._gpu(ordinal), stream)
        graph._stream = stream
        graph._resource = graph._capture = None
        return graph

    @property
    def device(self) -> CudaDevice:
        return self._stream.device

    def __enter__(self) -> Self:
        if self._resource or (self._capture and not self._capture.closed):
            raise IllegalStateException("a graph is captured only once; capture another")
        capture = Capture(self._stream._resource)
        try:
            capture.owned_by((self._block and self._block()) or self)
            self._capture = capture
            capture.begin()
        except BaseException:
            capture.close()
            raise
        return self

    @_watched
    def __exit__(self, failure: object, *_: object) -> None:
        capture = self._capture
        assert capture
        try:
            if not failure:
                self._build(capture)
            capture.close()
        except BaseException:  # Not `finally`: Ctrl-C may have stopped that very call.
            capture.close()
            raise

    def _build(self, capture: Capture) -> None:
        graph = Asset(capture.context, capture.backend.destroy_graph, _GONE)
        graph.owned_by(self)
        self._replaying = threading.RLock()  # The driver does not guard a graph against threads.
        # Not the resource's to keep: a callback that refers to this graph would then be immortal.
        self._work = capture.work
        self._calls_host = any(work.held is not None for work in self._work)
        self._uses = graph, *{each: None for work in self._work for each in work.uses}
        graph.handle = capture.end()
        self._resource = graph

    def replay(self, stream: StreamLike | None = None) -> None:
        """Queue the captured work on `stream`, by default the one that it was captured on."""
        graph = self._resource
        if graph is None:
            raise IllegalStateException(
                "the graph has not been captured; replay it after its `with` block has succeeded"
            )
        # A hold is what makes the interpreter's exit wait for callbacks.
        held = self._work if self._calls_host else None
        on = stream_of(self._stream if stream is None else stream, graph.context)
        if on.capture:
            raise _nested()
        try:
            on.submit(Work(self._replay, (graph, on), self._uses, None, held, None, _nested))
        except IllegalStateException as error:
            if graph.closed or not any(resource.closed for resource in self._uses):
                raise
            raise IllegalStateException(
                f"the graph uses something that has been closed, so capture it again: {error}"
            ) from None

    def _replay(self, graph: Asset, on: Stream, stream: int) -> None:
        locked(self._replaying, graph.backend.replay, graph.handle, stream)
        host_work.note_launch(on, _NAME)

    def close(self) -> None:
        """Release the graph and what it keeps alive, once queued work has finished."""
        if self._resource:
            self._resource.close()
            self._work = []

    def __repr__(self) -> str:
        state = ", closed" * self._resource.closed if self._resource else ", not captured"
        return f"<CudaGraph on {self.device}{state}>"
