"""Finds where a PyTorch tensor says that it is a conjugate or negated view.

DLPack does not tell, and `is_neg()` costs as much as all of a launch's other checks. So the
compiled launcher reads the two bits itself. No layout is assumed: they are found by flipping them
in a tensor of our own, and if that shows anything unexpected, each tensor is asked instead.
"""

from __future__ import annotations

import ctypes
from typing import Any

_WORD, _MOST_WORDS = 8, 32


def _word(address: int) -> int:
    return ctypes.c_uint64.from_address(address).value


def locate(torch: Any) -> tuple[int, int, int]:
    """Return the offset of the object's pointer, the offset behind that, and the bits; or zeros."""
    try:
        tensor = torch.empty(0, dtype=torch.complex64, device="cpu")
        inner, setters = tensor._cdata, (torch._C._set_neg, torch._C._set_conj)
        offsets = range(0, torch._C.TensorBase.__basicsize__, _WORD)
    except AttributeError:
        return 0, 0, 0
    pointer = next((at for at in offsets if _word(id(tensor) + at) == inner), 0)
    # Word by word, so that nothing is read beyond the one that is sought.
    for at in range(0, _WORD * _MOST_WORDS if pointer else 0, _WORD):
        plain, bits = _word(inner + at), []
        for set_bit in setters:
            set_bit(tensor, True)
            bits.append(_word(inner + at) ^ plain)
            set_bit(tensor, False)
        if any(bits):
            found = all(each.bit_count() == 1 and not each & plain for each in bits)
            return (pointer, at, bits[0] | bits[1]) if found else (0, 0, 0)
    return 0, 0, 0
