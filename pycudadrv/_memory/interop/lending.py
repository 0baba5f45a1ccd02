"""Our buffers, as other libraries take them. `_native/lending.pxi` has the common request."""

from __future__ import annotations

from typing import Any

import numpy as np

from ... import _checks, _native
from ..._backend.protocol import DEFAULT_STREAM
from ..._launch import narrow
from ..._native import Region
from ..._runtime import callbacks
from ..._runtime.context import Context
from ...errors import GpuNotSupportedException, IllegalArgumentException
from .. import host, layout, views
from ..allocation import open_memory
from . import dlpack, libraries

_CPU = dlpack.CPU, 0


class _Unshareable(IllegalArgumentException, BufferError):
    """DLPack's consumers expect a BufferError."""


class _NoInterface(GpuNotSupportedException, AttributeError):
    """So that `hasattr` can ask."""


def device_of(region: Region) -> tuple[int, int]:
    ordinal = region.memory.context.ordinal
    return _CPU if ordinal is None else (dlpack.CUDA, ordinal)


def _layout(region: Region) -> tuple[tuple[int, ...], host.DType]:
    if region.shape is None or region.dtype is None:
        return (region.length,), np.dtype(np.uint8)
    return region.shape, region.dtype


def _hand_over(context: Context, consumer: int) -> bool:
    """Make another library's stream wait for all our work; returns whether it has to."""
    backend = context.backend
    context.default_stream.allow_shortcuts()
    context.refuse_in_capture("lending a buffer to another library")
    busy = context.busy()
    if not backend.is_capturing(consumer):
        markers = [(each, each.marker()) for each in busy if each.handle != consumer]
        for _, marker in markers:
            if marker:
                backend.wait_for_event(marker.event, consumer)
        context.catch_up([each for each, marker in markers if not marker])
        return bool(busy)
    # A graph cannot wait for work outside itself, so the host does.
    context.catch_up(busy)
    if consumer != DEFAULT_STREAM and (
        graph := context.foreign_graphs.get(backend.capture_id(consumer))
    ):
        for branch in graph.open_streams():
            if branch.handle != consumer:
                backend.follow(branch.handle, consumer)
    return False


def capsule(
    region: Region,
    stream: int | None,
    max_version: tuple[int, int] | None,
    device: tuple[int, int] | None,
    copied: bool,
) -> object:
    callbacks.forbid()
    home, dtype = device_of(region), _layout(region)[1]
    if device is not None and tuple(device) != home:
        raise _Unshareable(
            f"the buffer stays on {region.memory.context}; ask for a copy on the CPU, or use "
            "to_array()"
        )
    _require_element(dtype)
    memory, address = open_memory(region), region.address
    context, lease, is_versioned = memory.context, memory.acquire(), _is_versioned(max_version)
    # What came by an old capsule, as JAX's arrays do, may leave by one.
    if memory.read_only and not (is_versioned or lease.kept.came_unversioned):
        raise _Unshareable("the buffer is read-only, which DLPack can say only from version 1")
    # DLPack counts strides in elements, and not all its consumers check their sign.
    if any(stride < 0 or stride % dtype.itemsize for stride in region.strides or ()):
        raise _Unshareable(
            f"a view with the strides {region.strides} cannot be lent by DLPack; copy it with "
            "CudaBuffer.from_array"
        )
    if host_memory := memory.backend.host_memory:
        memory.shared, memory.libraries = True, (libraries.ON_HOST,)
        memory.export()
        context.wait()  # The CPU has no stream that could.
        low, high = layout.span(region)
        address = region.length and host_memory.expose(low, high - low) + address - low
    else:
        consumer = _checks.integer(stream or DEFAULT_STREAM, "stream", -1, (1 << 63) - 1)
        if consumer == dlpack.NO_ORDERING:
            context.finish_setup()
        else:
            _hand_over(context, consumer)
        _native.count_as_lent(memory, max(stream or 0, 0))
    flags = dlpack.READ_ONLY * memory.read_only | dlpack.COPIED * copied
    return _native.capsule_of(region, address, *home, flags, is_versioned, region)


def _is_versioned(max_version: tuple[int, int] | None) -> bool:
    return max_version is not None and max_version[0] >= dlpack.VERSION[0]


def _require_element(dtype: host.DType) -> None:
    if dtype.name not in dlpack.TYPES:
        raise _Unshareable(f"DLPack has no type for {dtype}; lend a view(), such as of uint8")


def wants_host_copy(region: Region, device: tuple[int, int] | None, copy: bool | None) -> bool:
    return device is not None and tuple(device) == _CPU != device_of(region) and copy is not False


def host_capsule(array: host.Array, max_version: tuple[int, int] | None) -> object:
    """NumPy's own capsule would do, but for the dtypes of ml_dtypes."""
    _require_element(array.dtype)
    region = views.typed(Region(), array.dtype, array.shape)
    region.length, is_versioned = array.nbytes, _is_versioned(max_version)
    return _native.capsule_of(region, array.ctypes.data, *_CPU, dlpack.COPIED, is_versioned, array)


def interface(region: Region) -> dict[str, Any]:
    if region.memory.context.ordinal is None:
        raise _NoInterface("the simulator lends its memory only by DLPack; use from_dlpack")
    shape, dtype = _layout(region)
    if narrow.is_narrow(dtype):  # The interface has no name for these.
        dtype = np.dtype(f"V{dtype.itemsize}")
    callbacks.forbid()
    memory = open_memory(region)
    context = memory.context
    # Nothing tells when the consumer lets go, but it keeps the buffer for as long as it needs it.
    region.lent = memory.acquire()
    _native.count_as_lent(memory, 0)
    for library in context.running_libraries():
        if library.has_storage and library.current_handle(context.ordinal) != DEFAULT_STREAM:
            # PyTorch ignores the stream that the interface names.
            _hand_over(context, library.current_handle(context.ordinal))
    return {
        "version": 3,
        "shape": shape,
        "typestr": dtype.str,
        # Not `dtype.descr`, which raises for fields that overlap or are out of order.
        "descr": np.empty(0, dtype).__array_interface__["descr"],
        "data": (region.address if region.length else 0, region.memory.read_only),
        "strides": region.strides,
        "stream": DEFAULT_STREAM if _hand_over(context, DEFAULT_STREAM) else None,
    }
