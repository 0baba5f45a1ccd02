"""Python code on the driver's callback thread, where any CUDA call would deadlock."""

from __future__ import annotations

import reprlib
import threading
from collections import deque
from collections.abc import Callable

from ._launch.bases import Caution
from .errors import CallbackException, NotPermittedCudaException

CAUTION = Caution()
_running: set[int] = set()
# The driver has a thread or two, but the simulator starts one for each callback.
_have_run: deque[int] = deque(maxlen=64)


def is_running() -> bool:
    """Return whether this thread is inside a callback."""
    return threading.get_ident() in _running


def may_be_running() -> bool:
    """As `is_running`, for finalizers: they can also run just before or after the callback."""
    return bool(_have_run) and threading.get_native_id() in _have_run


def close_shortcuts() -> None:
    """For a forked child: leave every call to the Python path, which explains its refusal."""
    CAUTION.count += 1


def forbid() -> None:
    if is_running():
        raise NotPermittedCudaException(
            "a stream's callback cannot use a device; have it signal another thread to do that"
        )


def guarded(
    function: Callable[[], object], report: Callable[[CallbackException], None]
) -> Callable[[], None]:
    """Return a function that calls `function`, and gives whatever it raises to `report`."""

    def call() -> None:
        if not may_be_running():
            _have_run.append(threading.get_native_id())
        _running.add(threading.get_ident())
        CAUTION.count += 1
        try:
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
            CAUTION.count -= 1
            _running.discard(threading.get_ident())

    return call
