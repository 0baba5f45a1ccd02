"""A capture in progress: the streams that it has taken over, and what their work uses."""

from __future__ import annotations

import threading
from collections.abc import Iterable
from contextlib import ExitStack, suppress

from ._backend.protocol import DEFAULT_STREAM
from ._callbacks import CAUTION
from ._queue import Queue
from ._resources import Resource
from .errors import GpuException, IllegalArgumentException, IllegalStateException

_TAKEN = "the stream is already being captured; use another"


class Capture:
    def __init__(self, origin: Queue) -> None:
        self.origin, self.thread = origin, threading.get_ident()
        self.members: list[Queue] = []
        self.resources: set[Resource] = set()
        self.owners: list[object] = []
        self.calls_host = False
        context = origin.context
        with ExitStack() as undo:
            self._undo = undo
            self._pin(origin)
            context.wait()  # Afterwards, nothing needs to wait for a stream that is captured.
            CAUTION.count += 1
            context.captures.append(self)
            undo.callback(self._finish)
            self._claim(origin)
            context.elsewhere.outwait_users(0)
            context.backend.begin_capture(origin.handle)
            self._undo = undo.pop_all()

    def join(self, queue: Queue) -> None:
        """Count `queue` among the captured streams, until the end."""
        if queue.capture is not self:
            self._pin(queue)
            self._claim(queue)

    def _pin(self, queue: Queue) -> None:
        if queue.handle == DEFAULT_STREAM:
            raise IllegalArgumentException("the default stream cannot be captured; create a stream")
        self._undo.enter_context(queue)
        if queue.capture or queue.others_capture():
            raise IllegalStateException(_TAKEN)

    def _claim(self, queue: Queue) -> None:
        if queue.finished < queue.queued:
            queue.context.finish(queue)
        if queue.capture:  # Another thread was quicker.
            raise IllegalStateException(_TAKEN)
        # The graph gets pinned memory of its own, as it may be replayed on another stream.
        queue.capture, queue.staging = self, None
        self.members.append(queue)
        self._undo.callback(vars(queue).update, capture=None, staging=None)
        queue.outwait_users(1)

    def keep(self, resources: Iterable[Resource], owners: object, held: object) -> None:
        self.resources.update(resources)
        self.owners.append((owners, held))
        self.calls_host |= held is not None

    def end(self) -> int:
        """Join the streams that branched off, and return the graph."""
        backend, origin = self.origin.context.backend, self.origin.handle
        with self._undo:
            try:
                for member in self.members[1:]:
                    backend.follow(origin, member.handle)
            except BaseException:
                with suppress(GpuException):
                    backend.destroy_graph(backend.end_capture(origin))
                raise
            return backend.end_capture(origin)

    def _finish(self) -> None:
        CAUTION.count -= 1
        self.origin.context.captures.remove(self)
