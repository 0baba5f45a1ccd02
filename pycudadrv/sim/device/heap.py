"""A kernel's malloc and free."""

from __future__ import annotations

from ...errors import IllegalAddressCudaException, OutOfMemoryCudaException
from ..engine.faults import Fault, whereabouts
from ..memory.limits import MALLOC_HEAP_SIZE
from .caller import Caller


def malloc(thread: Caller, size: int) -> int:
    launch = thread.wave.launch
    try:
        return launch.memory.malloc(size, launch.limits[MALLOC_HEAP_SIZE])
    except OutOfMemoryCudaException:
        return 0


def free(thread: Caller, address: int) -> int:
    if address and not thread.wave.launch.memory.release(address):
        raise Fault(
            IllegalAddressCudaException,
            thread.lane,
            "free() of an address that malloc() did not return, or that is already freed",
            "free each allocation once",
            whereabouts(thread.wave, thread.lane, address, 0),
        )
    return 0


def aligned_malloc(thread: Caller, size: int, alignment: int) -> int:
    """Every block here is aligned to any power of two that a heap could hold."""
    return malloc(thread, size) if alignment.bit_count() == 1 else 0
