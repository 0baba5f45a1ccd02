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
                context.outwait_holds()
        while context.failures:
            with contextlib.suppress(IndexError):  # A daemon thread's wait took it.
                traceback.print_exception(context.failures.pop(0)[1])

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
