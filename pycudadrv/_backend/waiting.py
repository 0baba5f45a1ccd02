"""Waits that end on a timeout or on Ctrl-C, which the driver's own do not.

Each polls an event: at first without pause, as the driver does, and then between short sleeps.
"""

from __future__ import annotations

import _thread
import ctypes
import time
from collections.abc import Callable
from functools import cached_property, partial

from ..errors import CudaError, OutOfMemoryCudaException
from . import loader
from .calls import Calls
from .protocol import DISABLE_TIMING, FOREVER, NON_BLOCKING, Marker

_SPIN_SECONDS = 0.005
# A sleep lasts this share of the wait so far, which bounds how late the end is noticed.
_SLEEP_SHARE, _LONGEST_SLEEP = 0.01, 0.002
_PROBE_SECONDS = 0.25
_TRIAL_MICROSECONDS = 20_000  # Far longer than a free that does not wait.
# What the compiled `wait` records its event on, besides a stream.
_NOTHING, _WHOLE_DEVICE = 0, -1


class Waiting(Calls):
    def __init__(self, ordinal: int) -> None:
        super().__init__(ordinal)
        self._spare_events: list[int] = []

    def _new_event(self) -> int:
        return int(self._call("creating an event", self._cu.cuEventCreate, DISABLE_TIMING))

    def _marker(self) -> Marker:
        try:
            event = self._spare_events.pop()
        except IndexError:
            event = 0  # A failure to make another must not seem to come from this.
        return Marker(event or self._new_event(), self._spare_events.append)

    def is_capturing(self, stream: int) -> bool:
        return self.native.is_capturing(stream)

    def mark(self, stream: int) -> Marker | None:
        marker = self._marker()
        return marker if self._record(marker.event, stream, "recording an event") else None

    def _record(self, event: int, stream: int, action: str) -> bool:
        """Return False, rather than leave an event whose query would ruin a capture."""
        if self.is_capturing(stream):
            return False
        self._call(action, self._cu.cuEventRecord, event, stream)
        return not self.is_capturing(stream)  # Another thread may just have begun.

    def query_event(self, event: int) -> int:
        return int(self._unchecked(self._cu.cuEventQuery, event)[0])

    def synchronize(self, stream: int | None, timeout: float) -> bool:
        if stream is None and self._version < loader.WHOLE_CONTEXT_EVENTS:
            # Driver 12.4 has nothing to poll for a whole device.
            block = partial(self._call, "waiting for the device", self._cu.cuCtxSynchronize)
            return _in_thread(block, timeout)
        action = "waiting for a stream" if stream else "waiting for the device"
        try:  # Inlined from _marker(), which would make a wait for an idle stream a tenth slower.
            event = self._spare_events.pop()
        except IndexError:
            event = 0
        event, place = event or self._new_event(), stream or _WHOLE_DEVICE
        try:
            spin = timeout if timeout < _SPIN_SECONDS else _SPIN_SECONDS
            done = self.native.wait(event, place, spin, self._flushes, action)
            return done or self._poll(event, spin, timeout, action)
        finally:
            self._spare_events.append(event)

    def wait_beside_captures(self) -> None:
        try:
            if self._free_waits:
                _in_thread(self._free_a_byte, FOREVER)
                return
        except OutOfMemoryCudaException:
            pass
        self.synchronize(None, FOREVER)  # Right, although it ends any capture with an error.

    def _free_a_byte(self) -> None:
        """The only wait for the whole device that a capture survives, on a driver that waits."""
        cu, action = self._cu, "waiting for the device"
        self._call(action, cu.cuMemFree, self._call(action, cu.cuMemAlloc, 1))

    @cached_property
    def _free_waits(self) -> bool:
        """NVIDIA says only that a free may wait. See whether one outlasts a sleep on a stream."""
        cu, action = self._cu, "waiting for the device"
        sleep = ctypes.cast(ctypes.CDLL(None).usleep, ctypes.c_void_p).value or 0
        create = cu.cuStreamCreateWithPriority
        stream = self._create(action, cu.cuStreamDestroy, create, NON_BLOCKING, 0)
        try:
            self.native.call_c(stream, sleep, _TRIAL_MICROSECONDS)
            marker = self.mark(stream)
            _in_thread(self._free_a_byte, FOREVER)
            return bool(marker and self.query_event(marker.event) == CudaError.Success)
        finally:
            self._destroy(action, cu.cuStreamDestroy, stream)

    def synchronize_event(self, event: int, timeout: float, spin: bool) -> bool:
        action, spinning = "waiting for an event", _SPIN_SECONDS * spin
        spun = timeout if timeout < spinning else spinning
        done = self.native.wait(event, _NOTHING, spun, self._flushes, action)
        return done or self._poll(event, spun, timeout, action)

    def _poll(self, event: int, spent: float, timeout: float, action: str) -> bool:
        """Go on, between sleeps, with a wait that has taken `spent` seconds."""
        start, probed = time.monotonic() - spent, 0.0
        while (status := self.query_event(event)) == CudaError.NotReady:
            waited = time.monotonic() - start
            if waited >= timeout:
                return False
            if waited >= probed + _PROBE_SECONDS:
                self._require_alive(action)
                probed = waited
            time.sleep(min(waited * _SLEEP_SHARE, _LONGEST_SLEEP))
        self._check(action, (status,))
        if self._flushes:
            self._call(action, self._cu.cuEventSynchronize, event)
        return True

    def _require_alive(self, action: str) -> None:
        """After a fault, an event behind a host function can stay "not ready" for good."""
        marker = self._marker()
        self._record(marker.event, self._idle_stream, action)
        status = self._fatal_code or self.query_event(marker.event)
        if status != CudaError.NotReady:
            self._check(action, (status,))


def _in_thread(block: Callable[[], object], timeout: float) -> bool:
    """Let another thread block in the driver, so that this one can give up."""
    errors: list[Exception] = []
    running = _thread.allocate_lock()  # Ctrl-C can corrupt an Event, or `Thread.start`.
    running.acquire()

    def run() -> None:
        try:
            block()
        except Exception as error:
            errors.append(error)
        running.release()

    try:
        _thread.start_new_thread(run, ())
    except RuntimeError:  # From Python 3.12, no thread starts during the exit.
        run()
    done = running.acquire(timeout=timeout)
    if errors:
        raise errors.pop()
    return done
