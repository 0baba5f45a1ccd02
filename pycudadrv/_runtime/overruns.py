"""Collects the bad accesses that checked kernels have skipped, and raises them."""

from __future__ import annotations

import atexit
import contextlib
import itertools
import threading
import traceback
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, ClassVar

import numpy as np

from .._backend.locks import locked
from .._bounds import layout
from .._native import fail_at_exit
from ..errors import GpuException, OutOfBoundsException
from . import callbacks
from .shutdown import PATIENCE_SECONDS

#: Words one kernel's `layout.REPORT`, as lines.
Describer = Callable[[Any], Sequence[str]]
_ALARM_BYTES = 8


class Overruns:
    """A device's reports. They lie in its memory, and the host only watches one word of its own."""

    _all: ClassVar[list[Overruns]] = []

    def __init__(self, context: Any) -> None:
        self._context, backend = context, context.backend
        self.alarm_address = backend.allocate_pinned(_ALARM_BYTES)
        interface = {"data": (self.alarm_address, False), "shape": (1,), "typestr": "<u4"}
        self.alarm = np.asarray(SimpleNamespace(__array_interface__=interface)).data
        self.alarm[0] = 0
        self.address = backend.allocate(layout.REPORTS.itemsize)
        self._blank = np.zeros(1, layout.REPORTS)
        self._blank["alarm"] = backend.map_host(self.alarm_address, _ALARM_BYTES)
        context.copy_aside(backend.upload, self.address, self._blank)
        self._numbers, self._lock = itertools.count(1), threading.RLock()
        self._describers: dict[int, Describer] = {}
        self._forgotten: list[int] = []
        self._all.append(self)

    def enrol(self, describer: Describer) -> int:
        """Return the number by which a kernel signs its reports."""
        locked(self._lock, self._drop_forgotten)
        number = next(self._numbers) % (1 << 64 - layout.KERNEL_SHIFT)
        self._describers[number] = describer
        return number

    def forget(self, numbers: Sequence[int]) -> None:
        """For kernels whose work is done. What they have reported must still be worded."""
        self._forgotten += numbers

    def _drop_forgotten(self) -> None:
        while self._forgotten and not self.alarm[0]:
            self._describers.pop(self._forgotten.pop(), None)

    def report(self) -> None:
        """Raise what has been reported, unless a capture forbids the wait for the rest of it."""
        context = self._context
        if not (context.captures or context.capturing_stream()):
            callbacks.forbid()
            context.wait_unless_capturing()
            if error := locked(self._lock, self._take):
                raise error

    def _take(self) -> OutOfBoundsException | None:
        context, found = self._context, np.zeros(1, layout.REPORTS)
        if not self.alarm[0]:  # Another thread came first.
            return None
        self.alarm[0] = 0
        context.copy_aside(context.backend.download, self.address, found)
        context.copy_aside(context.backend.upload, self.address, self._blank)
        _, unlisted, ended, slots = found[0]
        # A kernel that another library replays may be half way through a report.
        reports = [each for each in slots if each["size"]]
        kernels = [int(each["key"]) >> layout.KERNEL_SHIFT for each in reports]
        # Kernels in the order in which they ran, and each one's accesses in that of its code.
        ordered = sorted(
            zip(kernels, reports, strict=True),
            key=lambda each: (kernels.index(each[0]), each[1]["key"]),
        )
        lines = [line for kernel, each in ordered for line in self._describers[kernel](each)]
        lines += [f"{unlisted} more bad accesses elsewhere"] * bool(unlisted)
        if ended:
            most = layout.MOST_OF_A_THREAD
            lines.append(f"{ended} of the threads made {most} bad accesses, and were ended there")
        return OutOfBoundsException("\n".join(lines)) if lines else None

    @classmethod
    def _report_at_exit(cls) -> None:
        for each in cls._all:
            if each._context.backend.alive:
                with contextlib.suppress(GpuException):
                    each._context.backend.synchronize(None, PATIENCE_SECONDS)
                    if error := each._take():
                        traceback.print_exception(error)
                        fail_at_exit()  # An exception here would leave the status at 0.


atexit.register(Overruns._report_at_exit)
