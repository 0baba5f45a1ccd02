"""Page-locked host memory."""

from __future__ import annotations

import ctypes
import os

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
    if context.is_cluttered():  # Only then, as this also serves copies that are only to be queued.
        context.collect()
    try:
        address = context.retrying(lambda: backend.allocate_pinned(length), "pin memory")
    except OutOfMemoryCudaException:
        raise OutOfMemoryCudaException(
            f"cannot pin {length} bytes of host memory{_free_bytes()}; drop pinned buffers that "
            "you no longer need, or ask for less"
        ) from None
    memory = (ctypes.c_char * length).from_address(address)
    Memory(context, address, backend.free_pinned, "").owned_by(memory)
    return np.frombuffer(memoryview(memory), np.uint8)


def _free_bytes() -> str:
    if "SC_AVPHYS_PAGES" not in os.sysconf_names:
        return ""
    return f": {os.sysconf('SC_AVPHYS_PAGES') * os.sysconf('SC_PAGE_SIZE')} are free"
