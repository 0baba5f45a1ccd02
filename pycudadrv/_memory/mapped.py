"""Host arrays that a kernel reaches in place: pinned by us or by another library, or registered."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._native import Region
from .._runtime.context import Context
from ..errors import HostMemoryAlreadyRegisteredCudaException, IllegalArgumentException
from . import host, layout, pinned, views
from .allocation import Borrowed, Memory, region_of

HOST_ARRAYS = (np.ndarray, memoryview)


class Registration(Memory):
    """Ordinary memory, pinned where it lies."""

    def __init__(self, context: Context, array: host.Array) -> None:
        gone = "the host array is no longer registered; use it inside the `with` block"
        super().__init__(context, context.backend.unregister_host, gone)
        self.low, self.high = _bounds(array)
        self.kept, self.blocks = array, context.backend.releases_block

    def release(self) -> None:
        super().release()
        REGISTERED.pop(self, None)


REGISTERED: dict[Registration, None] = {}


def _bounds(array: host.Array) -> tuple[int, int]:
    low, high = layout.reach(array.shape, array.strides, array.itemsize) if array.size else (0, 0)
    first = array.ctypes.data
    return first + low, first + high


def register(context: Context, data: Any, owner: object) -> Registration:
    array, backend = host.as_array(data), context.backend
    if not (array.flags.writeable and array.flags.forc) or isinstance(data, np.generic):
        raise IllegalArgumentException(
            "only a writable array without gaps can be registered; register a copy, or the array "
            "that this one is a view of"
        )
    context.collect()
    (memory := Registration(context, array)).owned_by(owner)
    if not array.size:
        return memory
    rivals = [
        each for each in list(REGISTERED) if each.low < memory.high and memory.low < each.high
    ]
    try:
        if any(_is_shared(each.context, context) for each in rivals) or is_reached(array, context):
            raise HostMemoryAlreadyRegisteredCudaException
        REGISTERED[memory] = None
        memory.handle = backend.register_host(memory.low, array.nbytes)
    except HostMemoryAlreadyRegisteredCudaException:
        memory.close()
        raise IllegalArgumentException(
            "some of the array is pinned or registered already; use it as it is, or end that "
            "registration first"
        ) from None
    except BaseException:
        memory.close()
        raise
    return memory


def _is_shared(one: Context, other: Context) -> bool:
    """What is pinned for one GPU is pinned for all."""
    return one is other or None not in (one.ordinal, other.ordinal)


def any_registered() -> bool:
    """The driver refuses to copy an array that begins in registered memory and leaves it."""
    return bool(REGISTERED)


def registrations(array: host.Array, context: Context) -> list[Registration]:
    """Return the registration that holds all of the array, if there is one."""
    if not REGISTERED:
        return []
    low, high = _bounds(array)
    holding = (each for each in list(REGISTERED) if each.low <= low and high <= each.high)
    return [each for each in holding if _is_shared(each.context, context)]


def is_reached(data: Any, context: Context) -> bool:
    return _address(data, context) is not None


def _address(data: Any, context: Context) -> int | None:
    try:
        array = np.asarray(data)
    except (ValueError, RuntimeError):  # A memoryview of a format that NumPy lacks.
        return None
    low, high = _bounds(array)
    start = context.backend.map_host(low, max(high - low, 1))
    return start and start + array.ctypes.data - low


def region(data: Any, context: Context) -> Region | None:
    """Return the array as the device sees it, or None if the device cannot reach it."""
    if (address := _address(data, context)) is None:
        return None
    array = host.as_array(data)
    dtype = None if host.is_raw(data, array) else host.element_type(array.dtype)
    if dtype is not None and dtype != array.dtype:
        raise IllegalArgumentException("the pinned array is byte-swapped; give a native one")
    memory: Any = next(iter(registrations(array, context)), None) or pinned.holder_of(array)
    if memory and memory.context is context:
        found = region_of(memory, address, array.nbytes, owner=array)
    elif isinstance(memory, Registration):  # Ending it would not wait for this device.
        raise IllegalArgumentException(
            f"the array is registered for {memory.context}; register it with device={context}"
        )
    else:
        found = region_of(Borrowed(context, array), address, array.nbytes)
    if dtype is not None or not array.flags.c_contiguous:
        views.typed(found, array.dtype, array.shape)
        found.strides = layout.unless_contiguous(array.shape, array.strides, array.itemsize)
    return found
