"""Host arrays that queued copies use, until the host has waited for them.

A GPU may do a copy at any time before that wait. So a download lands only then, and an upload's
source must stay as it was.
"""

from __future__ import annotations

import threading
from dataclasses import dataclass

import numpy as np

from ..._backend.locks import locked
from ..._backend.protocol import HostArray
from .findings import Findings
from .timeline import ADVICE, Moment

# Beyond these the host is taken to wait for the oldest, as a driver's full queue would make it.
_MOST_COPIES, _MOST_BYTES = 256, 1 << 28


@dataclass(eq=False)
class _Use:
    array: HostArray
    moment: Moment
    #: What a download will put there; or else what an upload found.
    data: HostArray | bytes

    @property
    def writes(self) -> bool:
        return not isinstance(self.data, bytes)

    def __str__(self) -> str:
        return f"{'download' if self.writes else 'upload'} by {self.moment}"


def _element(array: HostArray, byte: int) -> str:
    """Name a byte of a piece of the user's array, which may have been viewed as bytes."""
    whole = array.base if isinstance(array.base, np.ndarray) else array
    if not (array.flags.c_contiguous and whole.flags.c_contiguous):
        whole = array
    index = (array.ctypes.data - whole.ctypes.data + byte) // whole.itemsize
    return f"element {index} of the host's {whole.dtype} array of {whole.nbytes} bytes"


class HostArrays:
    def __init__(self) -> None:
        self._uses: dict[_Use, None] = {}
        self.after_fork()

    def after_fork(self) -> None:
        self._lock = threading.RLock()

    def read(self, array: HostArray, moment: Moment, findings: Findings) -> None:
        """Call this before reading `array`, which an earlier download may have to fill first."""
        locked(self._lock, self._add, array, moment, None, findings)

    def write(self, array: HostArray, data: HostArray, moment: Moment, findings: Findings) -> None:
        locked(self._lock, self._add, array, moment, data.copy(), findings)

    def reach(self, array: HostArray, moment: Moment, findings: Findings) -> None:
        """Finish the earlier copies of pinned memory that a kernel may touch."""
        if self._uses:
            locked(self._lock, self._reach, array, moment, findings)

    def _reach(self, array: HostArray, moment: Moment, findings: Findings) -> None:
        for use in list(self._uses):
            if moment.is_ordered_with(use.moment) and np.may_share_memory(use.array, array):
                self._finish(use, findings)

    def settle(self, findings: Findings) -> None:
        """Finish the copies that have been waited for."""
        if self._uses:
            locked(self._lock, self._settle, findings)

    def _settle(self, findings: Findings) -> None:
        for use in list(self._uses):
            if use.moment.is_waited_for:
                self._finish(use, findings)

    def _add(
        self, array: HostArray, moment: Moment, data: HostArray | None, findings: Findings
    ) -> None:
        new = _Use(array, moment, b"" if data is None else data)
        for old in list(self._uses):
            if (old.writes or new.writes) and np.shares_memory(old.array, array):
                if not moment.is_ordered_with(old.moment):
                    findings.add(
                        (old.moment.call, moment.call),
                        f"race between streams in host memory; {ADVICE}",
                        _element(max(array, old.array, key=lambda each: each.ctypes.data), 0),
                        str(new),
                        f"is not ordered with the {old}",
                    )
                self._finish(old, findings)
        if data is None:
            new.data = array.tobytes()
        self._uses[new] = None
        while len(uses := list(self._uses)) > _MOST_COPIES or (
            sum(use.array.nbytes for use in uses[:-1]) > _MOST_BYTES
        ):
            uses[0].moment.wait()
            self._settle(findings)

    def _finish(self, use: _Use, findings: Findings) -> None:
        if not isinstance(use.data, bytes):
            np.copyto(use.array, use.data)
        elif (now := use.array.tobytes()) != use.data:
            changed = np.frombuffer(now, np.uint8) != np.frombuffer(use.data, np.uint8)
            findings.add(
                (use.moment.call, "changed"),
                "a host array was changed while its upload was pending; synchronize the stream "
                "or an event first, or use another array",
                _element(use.array, int(changed.argmax())),
                f"was changed after the {use}",
            )
        self._uses.pop(use, None)
