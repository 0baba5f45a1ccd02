"""Our buffers, as other libraries take them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from .. import _callbacks, _checks, _host
from .._backend.protocol import DEFAULT_STREAM
from .._resources import Pin
from ..errors import GpuNotSupportedException, IllegalArgumentException, IllegalStateException
from . import dlpack

if TYPE_CHECKING:
    from ..buffer import CudaBuffer

_NO_ORDERING = -1


class _Unshareable(IllegalArgumentException, BufferError):
    """DLPack's consumers expect a BufferError."""


class _NoInterface(GpuNotSupportedException, AttributeError):
    """So that `hasattr` can ask."""


def ordinal(buffer: CudaBuffer) -> int:
    buffer.device._require_gpu("lend memory to another library")
    return buffer.device.get_device_id()


def _layout(buffer: CudaBuffer) -> tuple[tuple[int, ...], _host.DType]:
    if buffer.shape is None or buffer.dtype is None:
        return (buffer.get_length(),), np.dtype(np.uint8)
    return buffer.shape, buffer.dtype


def _hand_over(buffer: CudaBuffer, stream: int) -> bool:
    """Make another library's stream wait for all our work; returns whether there is any."""
    _callbacks.forbid()
    memory = buffer._open()
    context = memory.context
    memory.shared = memory.exported = True
    if stream == _NO_ORDERING:
        return False
    context.refuse_in_capture("lending a buffer to another library")
    busy = context.busy()
    if busy and stream == DEFAULT_STREAM:
        context.refuse_default_stream("lending a buffer on the default stream")
    if busy and (context.elsewhere in busy or context.backend.is_capturing(stream)):
        context.wait()
        return False
    try:
        for queue in busy:
            with queue as ours:
                if ours != stream and not queue.capture:
                    context.backend.follow(stream, ours)
    except IllegalStateException:  # A stream has just been closed.
        context.wait()
    return bool(busy)


def capsule(
    buffer: CudaBuffer,
    stream: int | None,
    max_version: tuple[int, int] | None,
    device: tuple[int, int] | None,
    copied: bool,
) -> object:
    home, (shape, dtype) = ordinal(buffer), _layout(buffer)
    if device is not None and tuple(device) != (dlpack.CUDA, home):
        raise _Unshareable(f"the buffer stays on {buffer.device}; for the host, use to_array()")
    if dtype.name not in dlpack.TYPES:
        raise _Unshareable(f"DLPack has no type for {dtype}; lend a view(), such as of uint8")
    memory = buffer._open()
    if memory.read_only and (max_version or (0, 0)) < dlpack.VERSION:
        raise _Unshareable("the buffer is read-only, which DLPack can say only from version 1")
    pin = Pin(memory, buffer)
    _hand_over(buffer, _checks.in_range(stream or DEFAULT_STREAM, "stream", -1, (1 << 63) - 1))
    flags = dlpack.READ_ONLY * memory.read_only | dlpack.COPIED * copied
    return dlpack.write(buffer.address, home, shape, dtype.name, flags, max_version, pin)


def interface(buffer: CudaBuffer) -> dict[str, Any]:
    if buffer.device.is_simulated:
        raise _NoInterface("the simulator cannot lend memory to another library; use a GPU")
    shape, dtype = _layout(buffer)
    return {
        "version": 3,
        "shape": shape,
        "typestr": dtype.str,
        # Not `dtype.descr`, which raises for fields that overlap or are out of order.
        "descr": np.empty(0, dtype).__array_interface__["descr"],
        "data": (buffer.address if buffer.get_length() else 0, buffer._resource.read_only),
        "strides": None,
        "stream": DEFAULT_STREAM if _hand_over(buffer, DEFAULT_STREAM) else None,
    }
