"""Page-locked host memory."""

from __future__ import annotations

import ctypes

import numpy as np

from ._backend.protocol import HostArray
from ._context import Context
from ._resources import Memory
from .errors import OutOfMemoryCudaException


def allocate(context: Context, length: int) -> HostArray:
    """Return uninitialised bytes, which are freed when the last view of them goes."""
    backend = context.backend
    if not length:
        return np.empty(0, np.uint8)
    try:
        # Not `acquire`, which may wait: this also serves copies that are only to be queued.
        address = context.retrying(lambda: backend.allocate_pinned(length))
    except OutOfMemoryCudaException:
        raise OutOfMemoryCudaException(
            f"cannot pin {length} bytes of host memory; drop pinned buffers that you no longer "
            "need, or ask for less"
        ) from None
    memory = (ctypes.c_char * length).from_address(address)
    Memory(context, address, backend.free_pinned, "").owned_by(memory)
    return np.frombuffer(memoryview(memory), np.uint8)
