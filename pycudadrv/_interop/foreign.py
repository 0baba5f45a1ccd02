"""Other libraries' arrays, by DLPack or else by `__cuda_array_interface__`."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import _callbacks, _checks, _host
from .._backend import loader
from .._callbacks import CAUTION
from .._launch.bases import Span
from .._queue import Queue
from ..device import CudaDevice
from ..errors import GpuException, IllegalArgumentException, IllegalStateException
from . import dlpack

_INTERFACE = "__cuda_array_interface__"
_NAMES = {numbers: name for name, numbers in dlpack.TYPES.items()}
_ON_HOST = (dlpack.CPU, dlpack.CUDA_HOST)
_OURS = (int, float, Span, np.ndarray, np.generic)


@dataclass(frozen=True)
class Array:
    """Contiguous device memory, which stays allocated while this lives."""

    source: object
    address: int
    shape: tuple[int, ...]
    length: int
    element: str
    dtype: _host.DType | None  # None for a type that NumPy lacks.
    read_only: bool
    capsule: object = None
    stream: int | None = None  # The producer's, if it names one.

    def __str__(self) -> str:
        return f"a {self.element} {_name(self.source)}"


def _name(given: object) -> str:
    kind = type(given)
    return f"{kind.__module__.partition('.')[0]}.{kind.__name__}"


def is_array(given: object) -> bool:
    """Return whether `given` offers either protocol, wherever its memory is."""
    kind = type(given)
    return not isinstance(given, _OURS) and (
        hasattr(kind, "__dlpack__")
        or hasattr(kind, _INTERFACE)
        or _INTERFACE in getattr(given, "__dict__", ())
    )


def is_device_array(given: Any) -> bool:
    if not is_array(given):
        return False
    with _lending(given):
        return not hasattr(given, "__dlpack__") or given.__dlpack_device__()[0] not in _ON_HOST


@contextlib.contextmanager
def _lending(given: object) -> Iterator[None]:
    try:
        yield
    except GpuException:
        raise
    except Exception as error:  # Each library refuses with exceptions of its own.
        raise IllegalArgumentException(
            f"the {_name(given)} cannot be shared: {type(error).__name__}: {error}"
        ) from error


def device_of(given: Any) -> CudaDevice:
    _callbacks.forbid()
    if not (is_array(given) or isinstance(given, np.ndarray)):
        raise IllegalArgumentException(
            f"a {_name(given)} is no device array; give one with __dlpack__ or {_INTERFACE}"
        )
    with _lending(given):
        if hasattr(given, "__dlpack__"):
            kind, ordinal = given.__dlpack_device__()
            if kind not in (dlpack.CUDA, dlpack.CUDA_MANAGED):
                raise _elsewhere(given, "host memory" if kind in _ON_HOST else "no CUDA device")
            return CudaDevice._gpu(int(ordinal))
        return _device_at(given, getattr(given, _INTERFACE)) or CudaDevice._gpu(0)


def _device_at(given: object, interface: dict[str, Any]) -> CudaDevice | None:
    """Return None for an empty array, whose address says nothing."""
    if 0 in interface["shape"]:
        return None
    ordinal = loader.device_of(interface["data"][0])
    if ordinal is None:
        raise _elsewhere(given, "host memory")
    return CudaDevice._gpu(ordinal)


def _elsewhere(given: object, where: str) -> IllegalArgumentException:
    return IllegalArgumentException(
        f"the {_name(given)} lies in {where}; copy it with CudaBuffer.from_array(device, array)"
    )


def borrow(given: Any, device: CudaDevice, queue: Queue) -> Array:
    """Return the array's memory, with later work on `queue` ordered after the producer's."""
    with _lending(given), queue as stream:
        interface = None if hasattr(given, "__dlpack__") else getattr(given, _INTERFACE)
        home = device_of(given) if interface is None else _device_at(given, interface)
        if home not in (None, device):
            raise IllegalArgumentException(
                f"the {_name(given)} is on {home}, not on {device}; copy it over with "
                "CudaBuffer.from_array(device, array)"
            )
        if CAUTION.count:
            _refuse_in_capture(given, queue)
        if interface is None:
            array = _from_capsule(given, _capsule(given, stream))
        else:
            array = _from_interface(given, interface)
            if array.stream not in (None, stream):
                queue.context.backend.follow(stream, array.stream)
        queue.queued += 1
    return array


def _refuse_in_capture(given: object, queue: Queue) -> None:
    if queue.capture:
        raise IllegalStateException(
            f"a graph cannot wait for the stream of a {_name(given)}; take CudaBuffer.wrap(array) "
            "before the `with` block"
        )
    if queue is queue.context.default_queue:
        queue.context.refuse_default_stream(f"taking a {_name(given)} on the default stream")


def _capsule(given: Any, stream: int) -> object:
    # PyTorch 2.11 lends such a view without its sign.
    if getattr(given, "is_neg", bool)():
        raise BufferError("its values are negated lazily; call resolve_neg()")
    try:
        return given.__dlpack__(stream=stream, max_version=dlpack.VERSION)
    except TypeError:  # The standard's way to find a producer from before version 1.
        return given.__dlpack__(stream=stream)


def _from_capsule(given: object, capsule: object) -> Array:
    tensor, flags = dlpack.read(capsule)
    if flags & dlpack.COPIED:
        raise BufferError("it lends only a copy, so what a kernel writes would be lost")
    read_only = bool(flags & dlpack.READ_ONLY)
    shape = tuple(tensor.shape[: tensor.ndim]) if tensor.ndim else ()
    if tensor.strides:
        _require_contiguous(given, shape, tensor.strides[: tensor.ndim], 1)
    bits = tensor.bits * tensor.lanes
    if flags & dlpack.PADDED:
        bits += -bits % 8
    name = _NAMES.get((tensor.code, tensor.bits)) if tensor.lanes == 1 else None
    dtype = np.dtype(name) if name and name != "bfloat16" else None
    address, length = tensor.data + tensor.byte_offset, -(-math.prod(shape) * bits // 8)
    return Array(given, address, shape, length, name or f"{bits}-bit", dtype, read_only, capsule)


def _from_interface(given: object, interface: dict[str, Any]) -> Array:
    fields = interface.get("descr")
    dtype = np.dtype(interface["typestr"])
    if dtype.kind == "V" and fields and any(field[0] for field in fields):
        dtype = np.lib.format.descr_to_dtype(fields)
    shape, native, length = _host.layout(interface["shape"], dtype)
    if interface.get("mask") is not None or dtype != native:
        raise IllegalArgumentException(
            f"the {_name(given)} is masked or byte-swapped; give a plain array"
        )
    if interface.get("strides") is not None:
        _require_contiguous(given, shape, interface["strides"], dtype.itemsize)
    stream = interface.get("stream")
    if stream is not None:
        stream = _checks.in_range(stream, f"the stream of the {_name(given)}", 1, (1 << 63) - 1)
    address, read_only = interface["data"]
    address = _checks.size(address or 0, "the address")
    return Array(given, address, shape, length, native.name, native, read_only, stream=stream)


def _require_contiguous(
    given: object, shape: tuple[int, ...], strides: Sequence[int], step: int
) -> None:
    for extent, stride in zip(reversed(shape), reversed(strides), strict=True):
        if extent > 1 and stride != step and 0 not in shape:
            raise IllegalArgumentException(
                f"the {_name(given)} is not C-contiguous (shape {shape}, strides "
                f"{tuple(strides)}); make it so with its library's contiguous() or "
                "ascontiguousarray()"
            )
        step *= extent
