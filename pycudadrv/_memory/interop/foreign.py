"""Other libraries' arrays, by DLPack or else by `__cuda_array_interface__`."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ... import _checks
from ..._backend import loader
from ..._backend.protocol import DEFAULT_STREAM
from ..._launch import pack, types
from ..._launch.arguments import Argument, Packed
from ..._launch.signature import KernelParameter
from ..._native import Region
from ..._runtime import callbacks
from ..._runtime.context import Context
from ..._runtime.streams import Stream
from ..._runtime.work import Work
from ...errors import GpuException, IllegalArgumentException, IllegalStateException
from .. import host, views
from ..allocation import Borrowed, Memory, region_of
from . import dlpack

_INTERFACE = "__cuda_array_interface__"
_NAMES = {numbers: name for name, numbers in dlpack.TYPES.items()}
_ON_HOST = (dlpack.CPU, dlpack.CUDA_HOST)
_OURS = (int, float, Argument, np.ndarray, np.generic)


@dataclass(frozen=True)
class Array(Argument):
    """Contiguous device memory, which stays allocated while this lives."""

    source: object
    address: int
    shape: tuple[int, ...]
    length: int
    element: str
    dtype: host.DType | None  # None for a type that NumPy lacks.
    read_only: bool
    capsule: object = None
    stream: int | None = None  # The producer's, if it names one.

    def _describe(self) -> str:
        return f"a {self.element} {_name(self.source)}"

    def _pack(self, parameter: KernelParameter, context: Context) -> Packed:
        # The launch holds the array itself, so the runtime need not know of its memory.
        region = self.region(Memory(context, None, ""), owner=self)
        return Packed(pack.pointer(parameter, region, context).data, None, None)

    def region(self, memory: Memory, owner: object = None) -> Region:
        region = region_of(memory, self.address, self.length, owner)
        views.typed(region, self.dtype, None if self.dtype is None else self.shape)
        region.element = types.element_bit(self.element)
        return region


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


def ordinal_of(given: Any) -> int:
    """Return which GPU has the array."""
    callbacks.forbid()
    if not (is_array(given) or isinstance(given, np.ndarray)):
        raise IllegalArgumentException(
            f"a {_name(given)} is no device array; give one with __dlpack__ or {_INTERFACE}"
        )
    with _lending(given):
        if hasattr(given, "__dlpack__"):
            kind, ordinal = given.__dlpack_device__()
            if kind not in (dlpack.CUDA, dlpack.CUDA_MANAGED):
                raise _misplaced(given, "host memory" if kind in _ON_HOST else "no CUDA device")
            return int(ordinal)
        return _ordinal_at(given, getattr(given, _INTERFACE)) or 0


def _ordinal_at(given: object, interface: dict[str, Any]) -> int | None:
    """Return None for an empty array, whose address says nothing."""
    if 0 in interface["shape"]:
        return None
    ordinal = loader.device_of(interface["data"][0])
    if ordinal is None:
        raise _misplaced(given, "host memory")
    return ordinal


def _misplaced(given: object, where: str) -> IllegalArgumentException:
    return IllegalArgumentException(
        f"the {_name(given)} lies in {where}; copy it with CudaBuffer.from_array(device, array)"
    )


def borrow(given: Any, on: Stream) -> Array:
    """Return the array's memory, with later work on the stream ordered after the producer's."""
    context = on.context
    with _lending(given):
        interface = None if hasattr(given, "__dlpack__") else getattr(given, _INTERFACE)
        home = ordinal_of(given) if interface is None else _ordinal_at(given, interface)
        if home not in (None, context.ordinal):
            raise IllegalArgumentException(
                f"the {_name(given)} is on CudaDevice({home}), not on {context}; copy it over with "
                "CudaBuffer.from_array(device, array)"
            )
        if on.capture:
            raise IllegalStateException(
                f"a graph cannot wait for the stream of a {_name(given)}; take "
                "CudaBuffer.wrap(array) before the `with` block"
            )
        if on.handle == DEFAULT_STREAM:
            context.refuse_default_stream(f"taking a {_name(given)} on the default stream")
        array: Array = on.submit(Work(_take, (given, interface, context)))
        return array


def _take(given: Any, interface: dict[str, Any] | None, context: Context, stream: int) -> Array:
    if interface is None:
        return _from_capsule(given, _capsule(given, int(stream)))
    array = _from_interface(given, interface)
    if array.stream not in (None, stream):
        context.backend.follow(array.stream or 0, stream)
    return array


def wrap(given: Any, on: Stream) -> Region:
    """As `borrow`, as a region that keeps the array alive."""
    on.context.collect(only_if_cluttered=True)
    array, memory = borrow(given, on), Borrowed(on, None)
    memory.kept, memory.handle = array, array.address
    memory.read_only, memory.producer = array.read_only, array.stream
    return array.region(memory)


def hand_back(producer: int | None, on: Stream) -> None:
    """Make an array's own stream wait for ours, as the array interface asks."""
    if producer is not None and producer != on.handle and not on.backend.is_capturing(on.handle):
        on.backend.follow(on.handle, producer)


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
    shape, native, length = host.layout(interface["shape"], dtype)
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
