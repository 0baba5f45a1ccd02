"""Collects hazards while work runs, and warns of them once it is done."""

from __future__ import annotations

import contextlib
import os
import sys
import warnings
from collections.abc import Iterator
from types import FrameType

from ...errors import HazardWarning

_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep
_OURS = _PACKAGE, contextlib.__file__  # Which runs our own context managers.


def _outermost() -> tuple[FrameType, int]:
    """Return the package's frame that the user's code called, and its stack level."""
    frame, level = sys._getframe(1), 1
    while frame.f_back and frame.f_back.f_code.co_filename.startswith(_OURS):
        frame, level = frame.f_back, level + 1
    return frame, level


def host_call() -> str:
    """Name the call that is under way, as in "copy_from() at main.py:12"."""
    frame = _outermost()[0]
    name = frame.f_code.co_name.strip("_").removesuffix("_checked")
    if caller := frame.f_back:
        return f"{name}() at {caller.f_code.co_filename}:{caller.f_lineno}"
    return f"{name}()"


class Findings:
    """At most one hazard for each pair of places in the source."""

    def __init__(self) -> None:
        self._messages: dict[frozenset[str], str] = {}

    def has(self, *places: str) -> bool:
        return frozenset(places) in self._messages

    def add(self, places: tuple[str, ...], *lines: str) -> None:
        self._messages.setdefault(frozenset(places), "\n  ".join(lines))

    def warn(self) -> None:
        for message in self._messages.values():
            warnings.warn(message, HazardWarning, stacklevel=_outermost()[1] + 1)

    @contextlib.contextmanager
    def reported(self) -> Iterator[None]:
        """Warn after the block. Its own exception wins over a warning that is made an error."""
        try:
            yield
        except Exception:
            with contextlib.suppress(HazardWarning):
                self.warn()
            raise
        self.warn()
