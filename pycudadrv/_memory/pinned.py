"""Page-locked host memory."""

from __future__ import annotations

import os

import numpy as np

from .._backend.protocol import HostArray
from .._runtime.context import Context
from .._runtime.resources import Asset
from ..errors import OutOfMemoryCudaException


class _Owner:
    """The base of all arrays over one allocation."""

    __array_interface__: dict[str, object]
    memory: Asset


def holder_of(array: object) -> Asset | None:
    """Return the allocation that an array views, if it is known to be one from `allocate`."""
    while isinstance(array, np.ndarray | memoryview):
        array = array.obj if isinstance(array, memoryview) else array.base
    return array.memory if isinstance(array, _Owner) else None


def allocate(context: Context, length: int) -> HostArray:
    """Return uninitialised bytes, which are freed when the last view of them goes."""
    backend = context.backend
    if not length:
        return np.empty(0, np.uint8)
    context.collect(only_if_cluttered=True)  # This also serves copies that must not wait.
    memory = Asset(context, backend.free_pinned, "")
    memory.blocks = backend.releases_block
    memory.owned_by(owner := _Owner())
    owner.memory = memory
    try:
        memory.handle = context.retrying(lambda: backend.allocate_pinned(length), "pin memory")
    except OutOfMemoryCudaException:
        raise OutOfMemoryCudaException(
            f"cannot pin {length} bytes of host memory{_free_bytes()}; drop pinned buffers that "
            "you no longer need, or ask for less"
        ) from None
    owner.__array_interface__ = {
        "data": (memory.handle, False),
        "shape": (length,),
        "typestr": "|u1",
    }
    return np.asarray(owner)


def _free_bytes() -> str:
    if "SC_AVPHYS_PAGES" not in os.sysconf_names:
        return ""
    return f": {os.sysconf('SC_AVPHYS_PAGES') * os.sysconf('SC_PAGE_SIZE')} are free"
