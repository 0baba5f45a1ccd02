"""Our buffers, as other libraries take them."""

from __future__ import annotations

from typing import Any

import numpy as np

from ... import _checks
from ..._backend.protocol import DEFAULT_STREAM
from ..._launch import narrow
from ..._native import Region
from ..._runtime import callbacks
from ...errors import GpuNotSupportedException, IllegalArgumentException
from .. import host, layout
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


def _hand_over(region: Region, consumer: int) -> bool:
    """Make another library's stream wait for all our work; returns whether it has to."""
    callbacks.forbid()
    memory = open_memory(region)
    context, backend = memory.context, memory.backend
    memory.shared = True
    memory.export()
    if consumer == dlpack.NO_ORDERING:
        return False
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
    home, (shape, dtype) = device_of(region), _layout(region)
    if device is not None and tuple(device) != home:
        raise _Unshareable(
            f"the buffer stays on {region.memory.context}; ask for a copy on the CPU, or use "
            "to_array()"
        )
    element, memory, address = _element(dtype), open_memory(region), region.address
    # What came by an old capsule, as JAX's arrays do, may leave by one.
    must_say = memory.read_only and not memory.kept.came_unversioned
    if must_say and (max_version or (0, 0)) < dlpack.VERSION:
        raise _Unshareable("the buffer is read-only, which DLPack can say only from version 1")
    # DLPack counts strides in elements, and not all its consumers check their sign.
    if any(stride < 0 or stride % dtype.itemsize for stride in region.strides or ()):
        raise _Unshareable(
            f"a view with the strides {region.strides} cannot be lent by DLPack; copy it with "
            "CudaBuffer.from_array"
        )
    strides = region.strides and tuple(stride // dtype.itemsize for stride in region.strides)
    kept = memory.acquire(), region
    if host_memory := memory.backend.host_memory:
        _hand_over(region, dlpack.NO_ORDERING)
        memory.context.wait()  # The CPU has no stream that could.
        low, high = layout.span(region)
        address = region.length and host_memory.expose(low, high - low) + address - low
    else:
        libraries.running_pytorch(memory.context)
        _hand_over(region, _checks.in_range(stream or DEFAULT_STREAM, "stream", -1, (1 << 63) - 1))
    flags = dlpack.READ_ONLY * memory.read_only | dlpack.COPIED * copied
    return dlpack.write(address, home, shape, element, flags, max_version, kept, strides)


def _element(dtype: host.DType) -> str:
    if dtype.name not in dlpack.TYPES:
        raise _Unshareable(f"DLPack has no type for {dtype}; lend a view(), such as of uint8")
    return dtype.name


def wants_host_copy(region: Region, device: tuple[int, int] | None, copy: bool | None) -> bool:
    return device is not None and tuple(device) == _CPU != device_of(region) and copy is not False


def host_capsule(array: host.Array, max_version: tuple[int, int] | None) -> object:
    """NumPy's own capsule would do, but for the dtypes of ml_dtypes."""
    address, element = array.ctypes.data, _element(array.dtype)
    return dlpack.write(address, _CPU, array.shape, element, dlpack.COPIED, max_version, array)


def interface(region: Region) -> dict[str, Any]:
    if region.memory.context.ordinal is None:
        raise _NoInterface("the simulator lends its memory only by DLPack; use from_dlpack")
    shape, dtype = _layout(region)
    if narrow.is_narrow(dtype):  # The interface has no name for these.
        dtype = np.dtype(f"V{dtype.itemsize}")
    context = region.memory.context
    torch = libraries.running_pytorch(context)
    if torch and (current := torch.current_handle(context)) != DEFAULT_STREAM:
        _hand_over(region, current)  # PyTorch ignores the stream that the interface names.
    return {
        "version": 3,
        "shape": shape,
        "typestr": dtype.str,
        # Not `dtype.descr`, which raises for fields that overlap or are out of order.
        "descr": np.empty(0, dtype).__array_interface__["descr"],
        "data": (region.address if region.length else 0, region.memory.read_only),
        "strides": region.strides,
        "stream": DEFAULT_STREAM if _hand_over(region, DEFAULT_STREAM) else None,
    }
