"""Waits that end on a timeout or on Ctrl-C, which the driver's own do not.

Each polls an event: at first without pause, as the driver does, and then between short sleeps.
"""

from __future__ import annotations

import time
from threading import Thread

from ..errors import CudaError
from . import loader
from .calls import Calls
from .protocol import DISABLE_TIMING

_SPIN_SECONDS = 0.005
# A sleep lasts this share of the wait so far, which bounds how late the end is noticed.
_SLEEP_SHARE, _LONGEST_SLEEP = 0.01, 0.002
# What `Native.wait` records its event on, besides a stream.
_NOTHING, _WHOLE_DEVICE = 0, -1


class Waiting(Calls):
    def __init__(self, ordinal: int) -> None:
        super().__init__(ordinal)
        self._markers: list[int] = []

    def _marker(self) -> int:
        try:
            return self._markers.pop()
        except IndexError:
            pass  # A failure below must not seem to come from this.
        return int(self._call("creating an event", self._cu.cuEventCreate, DISABLE_TIMING))

    def mark(self, stream: int | None) -> int | None:
        if stream is None and self._version < loader.WHOLE_CONTEXT_EVENTS:
            return None
        marker = self._marker()
        self._record(marker, stream or _WHOLE_DEVICE, "recording an event")
        return marker

    def unmark(self, marker: int) -> None:
        self._markers.append(marker)

    def _record(self, event: int, place: int, action: str) -> None:
        if place == _WHOLE_DEVICE:
            self._call(action, self._cu.cuCtxRecordEvent, self._context(), event)
        elif place:
            self._call(action, self._cu.cuEventRecord, event, place)

    def query_event(self, event: int) -> int:
        return int(self._unchecked(self._cu.cuEventQuery, event)[0])

    def synchronize(self, stream: int | None, timeout: float) -> bool:
        if stream is None and self._version < loader.WHOLE_CONTEXT_EVENTS:
            return self._synchronize_elsewhere(timeout)
        action = "waiting for a stream" if stream else "waiting for the device"
        marker = self._marker()
        try:
            return self._wait(marker, stream or _WHOLE_DEVICE, _SPIN_SECONDS, timeout, action)
        finally:
            self._markers.append(marker)

    def synchronize_event(self, event: int, timeout: float, spin: bool) -> bool:
        return self._wait(event, _NOTHING, _SPIN_SECONDS * spin, timeout, "waiting for an event")

    def _wait(self, event: int, place: int, spin: float, timeout: float, action: str) -> bool:
        start = time.monotonic()
        if not self._native:
            self._record(event, place, action)
        elif self._native.wait(event, place, min(spin, timeout), self._flushes, action):
            return True
        while (status := self.query_event(event)) == CudaError.NotReady:
            waited = time.monotonic() - start
            if waited >= timeout:
                return False
            if waited >= spin:
                time.sleep(min(waited * _SLEEP_SHARE, _LONGEST_SLEEP))
        self._check(action, (status,))
        if self._flushes:
            self._call(action, self._cu.cuEventSynchronize, event)
        return True

    def _synchronize_elsewhere(self, timeout: float) -> bool:
        """Driver 12.4 has nothing to poll for a whole device, so another thread blocks."""
        from concurrent.futures import Future, wait  # It brings logging, which slows start-up.

        outcome: Future[None] = Future()

        def block() -> None:
            try:
                outcome.set_result(self._call("waiting for the device", self._cu.cuCtxSynchronize))
            except Exception as error:
                outcome.set_exception(error)

        Thread(target=block, daemon=True).start()
        if not wait([outcome], timeout).done:
            return False
        outcome.result()
        return True
