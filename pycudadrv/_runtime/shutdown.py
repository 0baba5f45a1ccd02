"""Keeps the driver's callback thread out of an interpreter that is being torn down."""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
import threading
import time
import traceback
from typing import Any, ClassVar

from ..errors import GpuException, IllegalStateException
from . import callbacks

PATIENCE_SECONDS, _LOOK_SECONDS = 20.0, 0.5


class ExitGate:
    """Work that may call the host is queued inside `with gate`, which closes at exit."""

    _closed: ClassVar[bool] = False
    #: Those of devices that have had such work. The others do not delay the exit.
    _armed: ClassVar[set[ExitGate]] = set()

    def __init__(self, context: Any) -> None:
        self._context = context
        self._inside: set[int] = set()

    def arm(self) -> None:
        self._armed.add(self)

    def __enter__(self) -> None:
        self._inside.add(threading.get_ident())
        if not (self._closed and self in self._armed):
            return
        if threading.current_thread() is not threading.main_thread():
            self._inside.discard(threading.get_ident())
            raise SystemExit  # A daemon thread's silent end, a moment early.
        if sys.is_finalizing():
            raise IllegalStateException(
                "the interpreter is shutting down, and cannot run queued host work; do it earlier"
            )

    def __exit__(self, *_: object) -> None:
        self._inside.discard(threading.get_ident())
        late = self._closed and threading.current_thread() is threading.main_thread()
        if late and self in self._armed:  # From an exit handler that runs after ours.
            self._drain()

    def _drain(self) -> None:
        context = self._context
        while self._inside - {threading.get_ident()}:
            time.sleep(0.001)
        if context.backend.alive:
            with contextlib.suppress(GpuException):
                self._outwait_holds()
        while context.failures:
            with contextlib.suppress(IndexError):  # A daemon thread's wait took it.
                traceback.print_exception(context.failures.pop(0)[1])

    def _outwait_holds(self) -> None:
        """Wait until no queued work needs host memory or code, for as long as that gets on.

        After a kernel's fault, the driver sometimes neither runs such work nor reports the fault.
        """
        context, idle_since = self._context, time.monotonic()
        for stream in list(context.releases.holders):
            holds = stream.holds.copy()
            if holds and not holds[-1].marker:
                holds[-1].marker = stream.marker()
                if not holds[-1].marker:
                    context.catch_up([stream])
            for marker in [hold.marker for hold in holds if hold.marker]:
                while not context.backend.synchronize_event(marker.event, _LOOK_SECONDS, False):
                    if callbacks.RUNNING:
                        idle_since = time.monotonic()
                    elif time.monotonic() - idle_since > PATIENCE_SECONDS:
                        self._give_up()
                        return
                idle_since = time.monotonic()

    def _give_up(self) -> None:
        self._armed.discard(self)
        recent = ", ".join(self._context.backend.recent_launches) or "none by pycudadrv"
        print(
            f"pycudadrv: exiting without the callbacks and copies that are queued on "
            f"{self._context}, since none has finished in {PATIENCE_SECONDS:g} s. A kernel is "
            "still running, or has faulted without the driver saying so. Last launched: "
            f"{recent}. To wait longer, call synchronize() before the exit",
            file=sys.stderr,
        )

    @classmethod
    def _close_all(cls) -> None:
        cls._closed = True
        for gate in list(cls._armed):
            gate._drain()

    @classmethod
    def _forget_parent(cls) -> None:
        for gate in cls._armed:
            gate._inside.clear()
            gate._context.failures.clear()


# On import, since a handler that is registered by another handler never runs.
atexit.register(ExitGate._close_all)
os.register_at_fork(after_in_child=ExitGate._forget_parent)
