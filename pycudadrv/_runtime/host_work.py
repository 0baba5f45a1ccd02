"""Work that needs the host: callbacks, and the wait of PYCUDADRV_SYNC."""

from __future__ import annotations

import contextlib
from collections.abc import Callable

from .._backend.protocol import FOREVER
from ..errors import IllegalStateException
from . import callbacks
from .streams import Stream
from .work import Work


def guard(stream: Stream, function: Callable[[], object]) -> Callable[[], None]:
    """Return `function` as a callback, whose failure the next wait raises."""
    stream.context.exit_gate.arm()
    failures = stream.context.failures
    return callbacks.guarded(function, lambda error: failures.append((stream, error)))


def add_callback(stream: Stream, function: Callable[[], object]) -> None:
    call = guard(stream, function)
    stream.submit(
        Work(stream.backend.call_host, (call,), held=call, refusal=_no_callbacks, calls_host=True)
    )


def _no_callbacks() -> IllegalStateException:
    return IllegalStateException(
        "another library is capturing the stream, and its graph cannot keep a callback alive; add "
        "the callback after its capture"
    )


def note_launch(stream: Stream, name: str) -> None:
    """Remember a kernel for a fault's message and, for PYCUDADRV_SYNC, wait for it."""
    backend = stream.backend
    if stream.capture:
        return
    backend.recent_launches.append(name)
    if stream.context.launches_wait and not backend.is_capturing(stream.handle):
        backend.synchronize(stream.handle, FOREVER)
        with contextlib.suppress(ValueError):  # Another thread's wait has cleared them.
            backend.recent_launches.remove(name)
        stream.context.report_overruns()
