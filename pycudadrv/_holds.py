"""Objects that must outlive queued work, and that go soon after it, without anyone waiting."""

from __future__ import annotations

import itertools

from ._backend.protocol import FOREVER, Backend
from ._resources import Resource
from .errors import CudaError


class Holds(dict[int, tuple[int, object]]):
    """Each entry is a marker event, and what is held until the event is done."""

    def __init__(self, backend: Backend) -> None:
        self._backend, self._keys = backend, itertools.count()
        #: What is held until it has a marker, and for good if Ctrl-C or an error comes between.
        self.unmarked: dict[object, object] = {}

    def add(self, stream: int | None, thing: object) -> bool:
        """Hold `thing` for a stream's work or the device's; returns False if that cannot be."""
        marker = self._backend.mark(stream)
        if marker is not None:
            self[next(self._keys)] = marker, thing
            self.reap(thorough=False)
        return marker is not None

    def reap(self, thorough: bool) -> None:
        """Let go of what is done: unless `thorough`, only up to the first that is not."""
        for key, (marker, thing) in self.copy().items():
            if self._backend.query_event(marker) == CudaError.NotReady:
                if not thorough:
                    return
            elif self.pop(key, None):  # Another thread may have been first.
                self._backend.unmark(marker)
                if isinstance(thing, Resource):
                    thing.context.quietly(thing.release)

    def wait(self) -> None:
        if self.unmarked:
            self._backend.synchronize(None, FOREVER)
        for marker, _ in self.copy().values():
            self._backend.synchronize_event(marker, FOREVER, False)
