"""The values of a module's variables, as a pickle carries them to another process."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .._launch.types import CType, Kind
from ..errors import IllegalStateException

Bytes = np.ndarray[Any, np.dtype[np.uint8]]
Mask = np.ndarray[Any, np.dtype[np.bool_]]

_WORD = 8


class SavedValue(NamedTuple):
    data: Bytes
    #: The bytes of the addresses that the loader fills in, which the copy has its own of.
    relocated: Any

    def over(self, fresh: Bytes) -> Bytes:
        data = self.data.copy()
        data[self.relocated] = fresh[self.relocated]
        return data


def value(now: Bytes, fresh: Bytes, also_fresh: Bytes) -> SavedValue | None:
    """Compare a variable with two new copies, which differ only in their addresses."""
    words = np.unique(np.flatnonzero(fresh != also_fresh) // _WORD)
    relocated = (_WORD * words[:, None] + np.arange(_WORD)).ravel()
    found = SavedValue(now, relocated[relocated < len(now)])
    return None if np.array_equal(found.over(fresh), fresh) else found


def refuse_addresses(name: str, ctype: CType | None, carried: Bytes, fresh: Bytes) -> None:
    if ctype and ctype.holds_pointers:
        pointers = _pointers(ctype)
        if ((carried != fresh) & (carried != 0))[pointers].any():
            raise IllegalStateException(
                f"the module cannot be pickled while {name} holds a device address, which means "
                "nothing in another process; set it to 0 first, and set it again in the copy"
            )


def _pointers(ctype: CType) -> Mask:
    """Mark the bytes of the type's pointers."""
    if ctype.item:
        return np.tile(_pointers(ctype.item), ctype.count)
    found = np.full(ctype.size, ctype.kind is Kind.POINTER)
    for each in ctype.members:
        if each.ctype.holds_pointers:
            found[each.offset : each.offset + each.size] |= _pointers(each.ctype)
    return found
