"""Ctrl-C at a chosen point of a call, or from a real timer."""

import _thread
import contextlib
import signal
import sys
from pathlib import Path

import pycudadrv

PACKAGE = str(Path(pycudadrv.__file__).parent)


class _Again:
    # After a call, Python would run the handler at once, inside the handler.
    __getitem__ = staticmethod(_thread.interrupt_main)


def _is_ours(frame):
    """The scripted driver stands for C code, which no signal handler interrupts."""
    files = []
    while frame:
        files.append(frame.f_code.co_filename)
        frame = frame.f_back
    ours = any(name.startswith(PACKAGE) for name in files)
    return ours and not any(name.endswith(("stand_in.py", "strict_driver.py")) for name in files)


@contextlib.contextmanager
def _handling(number, handler):
    """Python reports a Ctrl-C that stops a finalizer before its first line, and drops it."""
    report = sys.unraisablehook
    sys.unraisablehook = lambda each: each.exc_type is KeyboardInterrupt or report(each)
    before = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, before)
        sys.unraisablehook = report


def interrupt_at(point, call):
    """Stop `call` at the `point`th place where Python looks for signals inside the package.

    Returns whether it had that many. Any exception is kept alive, as an interactive shell does.
    """
    left, again = [point], _Again()

    def handler(_, frame):
        if left[0] > 0 and _is_ours(frame):
            left[0] -= 1
            if not left[0]:
                raise KeyboardInterrupt
        if left[0] > 0:
            again[signal.SIGINT]

    with _handling(signal.SIGINT, handler):
        try:
            again[signal.SIGINT]
            call()
        except KeyboardInterrupt as error:
            interrupt_at.last = error
        finally:
            reached, left[0] = not left[0], 0
    return reached


def interrupt_after(seconds, call):
    """Repeat `call` until a real timer signal stops it."""
    with _handling(signal.SIGALRM, signal.default_int_handler):
        try:
            try:
                signal.setitimer(signal.ITIMER_REAL, seconds, 0.05)  # Again, in case one is lost.
                while True:
                    call()
            finally:
                signal.setitimer(signal.ITIMER_REAL, 0)
        except KeyboardInterrupt:
            signal.setitimer(signal.ITIMER_REAL, 0)
