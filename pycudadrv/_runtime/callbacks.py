"""Python code on the driver's callback thread, where any CUDA call would deadlock."""

from __future__ import annotations

import os
import reprlib
import threading
from collections import deque
from collections.abc import Callable

from .._native import Handle
from ..errors import CallbackException, NotPermittedCudaException

#: The threads that are inside a callback.
RUNNING: set[int] = set()
#: The streams whose `fast` flag is set, of all devices.
FAST_STREAMS: dict[Handle, object] = {}
# The driver has a thread or two, but the simulator starts one for each stream.
_have_run: deque[int] = deque(maxlen=64)


def may_be_running() -> bool:
    """Return whether this thread runs callbacks. A finalizer can come just before or after one."""
    if not _have_run:
        return False
    return threading.get_native_id() in _have_run or threading.get_ident() in RUNNING


def forbid() -> None:
    if threading.get_ident() in RUNNING:
        raise NotPermittedCudaException(
            "a stream's callback cannot use a device; have it signal another thread to do that"
        )


def clear_fast_flags() -> None:
    """Send each stream's next call through Python, which sets the flag again if it may."""
    for stream in list(FAST_STREAMS):
        stream.fast = False
        FAST_STREAMS.pop(stream, None)


os.register_at_fork(after_in_child=clear_fast_flags)  # Python explains why a child is refused.


def guarded(
    function: Callable[[], object], report: Callable[[CallbackException], None]
) -> Callable[[], None]:
    """Return a function that calls `function`, and gives whatever it raises to `report`."""

    def call() -> None:
        if threading.get_native_id() not in _have_run:
            _have_run.append(threading.get_native_id())
        RUNNING.add(threading.get_ident())
        try:
            clear_fast_flags()
            function()
        except BaseException as error:
            name = getattr(function, "__qualname__", None) or reprlib.repr(function)
            report(
                CallbackException(
                    f"the callback {name} raised {error!r}; correct it. Later work on its stream "
                    "still ran",
                    error,
                )
            )
        finally:
            RUNNING.discard(threading.get_ident())

    return call
