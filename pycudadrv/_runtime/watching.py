"""Lets a thread see its own launches, as a tuner must to undo them."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any, TypeVar

from .._native import count_watchers

T = TypeVar("T")


class _Watching(threading.local):
    #: Is given a launch's description, and a function that queues it, which it must call.
    watcher: Callable[[Any, Callable[[], object]], object] | None = None


current = _Watching()


def watched(watcher: Callable[[Any, Callable[[], object]], object], function: Callable[[], T]) -> T:
    outer = current.watcher
    try:
        current.watcher = watcher
        count_watchers(1)
        return function()
    finally:
        current.watcher = outer
        count_watchers(-1)
