"""Keeps the work that is given no stream in order, although it goes to several streams.

Such work goes to the default stream, unless another library's array takes it to that library's
current stream. Each of those streams is a place in one order. Blocking streams share the default
stream's place, since the driver orders them with it.
"""

from __future__ import annotations

from typing import Any

from .._native import ImplicitOrderState


class ImplicitStreamOrder(ImplicitOrderState):
    def __init__(self, context: Any) -> None:
        self._context = context
        self.head, self.pending = context.default_stream, {context.default_stream: None}

    def join(self, place: Any) -> None:
        """Make later work at `place` follow the work that was queued at the others."""
        pending = self.pending
        self.head, pending[place] = None, []
        for other, ticket in pending.copy().items():
            followed = other is not place and self._order(other, place)
            # Neither this nor the last statement has a call, so no thread can add work unseen.
            if followed and other in pending and pending[other] is ticket:
                del pending[other]
        places, alone = pending.keys(), {place}
        self.head = place if places == alone else None

    def _order(self, earlier: Any, later: Any) -> bool:
        """Return False if `earlier` has work in a graph, which only that graph can follow."""
        context, backend = self._context, self._context.backend
        is_captured = backend.is_capturing(later.handle)
        if busy := [each for each in context.busy() if each.place is earlier]:
            if not is_captured and (marker := earlier.marker()):
                later.queued = []
                backend.wait_for_event(marker.event, later.handle)
            else:  # A graph cannot wait for work outside itself, so the host does.
                context.catch_up(busy)
        lease = earlier is not context.default_stream and earlier.lingering()
        if not (lease and backend.is_capturing(earlier.handle)):
            return True
        if not is_captured or later is context.default_stream:
            return False
        if backend.capture_id(earlier.handle) == backend.capture_id(later.handle):
            backend.follow(earlier.handle, later.handle)
        return True
