"""Our buffers, as other libraries take them."""

from __future__ import annotations

from typing import Any

import numpy as np

from ... import _checks
from ..._backend.protocol import DEFAULT_STREAM
from ..._native import Region
from ..._runtime import callbacks
from ...errors import GpuNotSupportedException, IllegalArgumentException
from .. import host
from ..allocation import open_memory
from . import dlpack

_NO_ORDERING = -1


class _Unshareable(IllegalArgumentException, BufferError):
    """DLPack's consumers expect a BufferError."""


class _NoInterface(GpuNotSupportedException, AttributeError):
    """So that `hasattr` can ask."""


def ordinal(region: Region) -> int:
    found: int | None = region.memory.context.ordinal
    if found is None:
        raise GpuNotSupportedException(
            "the simulator cannot lend memory to another library; use a GPU"
        )
    return found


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
    if consumer == _NO_ORDERING:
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
    home, (shape, dtype) = ordinal(region), _layout(region)
    if device is not None and tuple(device) != (dlpack.CUDA, home):
        raise _Unshareable(
            f"the buffer stays on {region.memory.context}; for the host, use to_array()"
        )
    if dtype.name not in dlpack.TYPES:
        raise _Unshareable(f"DLPack has no type for {dtype}; lend a view(), such as of uint8")
    memory = open_memory(region)
    if memory.read_only and (max_version or (0, 0)) < dlpack.VERSION:
        raise _Unshareable("the buffer is read-only, which DLPack can say only from version 1")
    kept = memory.acquire(), region
    _hand_over(region, _checks.in_range(stream or DEFAULT_STREAM, "stream", -1, (1 << 63) - 1))
    flags = dlpack.READ_ONLY * memory.read_only | dlpack.COPIED * copied
    return dlpack.write(region.address, home, shape, dtype.name, flags, max_version, kept)


def interface(region: Region) -> dict[str, Any]:
    if region.memory.context.ordinal is None:
        raise _NoInterface("the simulator cannot lend memory to another library; use a GPU")
    shape, dtype = _layout(region)
    return {
        "version": 3,
        "shape": shape,
        "typestr": dtype.str,
        # Not `dtype.descr`, which raises for fields that overlap or are out of order.
        "descr": np.empty(0, dtype).__array_interface__["descr"],
        "data": (region.address if region.length else 0, region.memory.read_only),
        "strides": None,
        "stream": DEFAULT_STREAM if _hand_over(region, DEFAULT_STREAM) else None,
    }
