"""Finds two fields of a PyTorch tensor, which the compiled launcher then uses by itself.

Calling PyTorch for either costs as much as all of a launch's other checks. No layout is assumed:
each is found by changing it in a tensor of our own, and if that shows anything unexpected, the
result is zeros, and PyTorch is called after all.
"""

from __future__ import annotations

import ctypes
from typing import Any

_WORD, _MOST_WORDS = 8, 32
_NOT_FOUND = 0, 0, 0
# The count follows a table of virtual functions, and two counts of references.
_COUNTER_WORDS = 5


def _word(address: int) -> int:
    return ctypes.c_uint64.from_address(address).value


def _example(torch: Any) -> tuple[Any, int]:
    """Return a tensor, and the offset in its object of the pointer to the rest of it, or 0."""
    try:
        tensor = torch.empty(0, dtype=torch.complex64, device="cpu")
        offsets = range(0, torch._C.TensorBase.__basicsize__, _WORD)
        return tensor, next((at for at in offsets if _word(id(tensor) + at) == tensor._cdata), 0)
    except AttributeError:
        return None, 0


def signs(torch: Any) -> tuple[int, int, int]:
    """Find where a tensor says that it is a conjugate or negated view, which DLPack does not tell.

    Returns the offset of the object's pointer, the offset behind that, and the bits.
    """
    tensor, pointer = _example(torch)
    if not (pointer and hasattr(torch._C, "_set_neg") and hasattr(torch._C, "_set_conj")):
        return _NOT_FOUND
    # Word by word, so that nothing is read beyond the one that is sought.
    for at in range(0, _WORD * _MOST_WORDS, _WORD):
        plain, bits = _word(tensor._cdata + at), []
        for set_bit in (torch._C._set_neg, torch._C._set_conj):
            set_bit(tensor, True)
            bits.append(_word(tensor._cdata + at) ^ plain)
            set_bit(tensor, False)
        if any(bits):
            found = all(each.bit_count() == 1 and not each & plain for each in bits)
            return (pointer, at, bits[0] | bits[1]) if found else _NOT_FOUND
    return _NOT_FOUND


def version(torch: Any) -> tuple[int, int, int]:
    """Find a tensor's count of writes.

    Returns the offset of the object's pointer, that of the counter's pointer behind it, which is
    null where no count is kept, and that of the 32-bit count behind the second.
    """
    if not _example(torch)[1]:
        return _NOT_FOUND
    with torch.inference_mode(False):
        tensor, pointer = _example(torch)
        # All three have one storage. The first shares the counter, and the second has its own.
        sharing, apart = tensor.detach(), tensor.data
    with torch.inference_mode():
        uncounted, _ = _example(torch)
    for at in range(0, _WORD * _MOST_WORDS // 2, _WORD):
        ours, *others = (_word(each._cdata + at) for each in (tensor, sharing, apart, uncounted))
        if ours and others[0] == ours and others[1] not in (0, ours) and not others[2]:
            words = (ctypes.c_uint32 * _COUNTER_WORDS).from_address(ours)
            before = [*words]
            torch.autograd.graph.increment_version(tensor)
            steps = [now - then for now, then in zip(words, before, strict=True)]
            is_found = sorted(steps) == [0] * (_COUNTER_WORDS - 1) + [1]
            if is_found and words[steps.index(1)] == tensor._version:
                return pointer, at, 4 * steps.index(1)
            break
    return _NOT_FOUND
