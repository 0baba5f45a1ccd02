"""Shared memory as a GPU lays it out, for kernels that use `wgmma`.

A matrix descriptor keeps only 18 bits of an address, which leaves no room for a window to each
variable. So all lie in the first window, as far apart as the room allows.
"""

from __future__ import annotations

import bisect
from collections.abc import Sequence

import numpy as np

from ..._image.ptx import Variable
from ..ir.datatypes import Array
from ..ir.refusals import Unsupported

ROOM = 1 << 18
_PATTERN = 1024  # The widest swizzle repeats after this many bytes.


class Packing:
    """`most` is the most shared memory that a block may have."""

    def __init__(self, variables: Sequence[Variable], most: int) -> None:
        #: In the order of their addresses, with the dynamic memory last.
        self._slots = sorted(range(len(variables)), key=lambda slot: not variables[slot].size)
        dynamic = most - sum(each.size for each in variables)
        for gap in (_PATTERN, 128, 0):
            self._starts, end = list[int](), _PATTERN
            for variable in map(variables.__getitem__, self._slots):
                unit = max(gap if variable.size else _PATTERN, variable.alignment, 16)
                self._starts.append(end + -end % unit)
                end = self._starts[-1] + (variable.size or dynamic) + gap
            if end <= ROOM:
                return
        raise Unsupported("wgmma beside this many shared variables")

    def address(self, slot: int) -> int:
        return self._starts[self._slots.index(slot)]

    def slot_at(self, address: int) -> int:
        """Return the last variable that starts at or before an address, or -1."""
        position = bisect.bisect(self._starts, address) - 1
        return self._slots[position] if position >= 0 and address < ROOM else -1

    def ranks(self, addresses: Array) -> Array:
        """Return numbers that are equal where `slot_at` is."""
        return np.searchsorted(self._starts, addresses, "right")
