"""Locking that survives Ctrl-C."""

from __future__ import annotations

from collections.abc import Callable
from threading import RLock
from typing import Any, TypeVar

T = TypeVar("T")


def locked(lock: RLock, function: Callable[..., T], *args: Any) -> T:
    """Call `function` under `lock`. In Python 3.14, Ctrl-C can leave a `with lock` locked."""
    try:
        lock.acquire()
        return function(*args)
    finally:
        try:  # noqa: SIM105 (Ctrl-C could stop `suppress` before it gets here.)
            lock.release()
        except RuntimeError:  # Ctrl-C ended the wait for it.
            pass
