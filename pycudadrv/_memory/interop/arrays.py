"""Another library's array, as DLPack or `__cuda_array_interface__` describes it."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ... import _checks
from ..._launch import elements, narrow, pack
from ..._launch.arguments import Argument, Packed
from ..._launch.signature import KernelParameter
from ..._native import Region
from ..._runtime.context import Context
from ...errors import GpuException, IllegalArgumentException
from .. import host, views
from ..allocation import Memory, region_of
from ..layout import unless_contiguous
from . import dlpack, libraries

INTERFACE = "__cuda_array_interface__"
#: The name and the size of each DLPack type, by its `Region.element`.
ELEMENTS = {elements.bit(name): (name, form[1] // 8) for name, form in dlpack.TYPES.items()}
_NAMES = {numbers: name for name, numbers in dlpack.TYPES.items()}


@dataclass(slots=True)
class Array(Argument):
    """Device memory, which stays allocated while this lives."""

    source: object
    address: int  # Of the first element.
    shape: tuple[int, ...]
    length: int
    element: str
    #: None for a type that NumPy lacks, and until it is needed for one of ml_dtypes.
    dtype: host.DType | None
    read_only: bool
    #: Its strides if it is not C-contiguous, in the unit that its protocol uses.
    strides: tuple[int, ...] | None
    kept: object = None
    stream: int | None = None  # The producer's, if it names one.
    library: libraries.Library | None = None
    came_unversioned: bool = False
    #: Whether it is pinned host memory, whose reuse no stream orders.
    is_pinned: bool = False
    #: The bytes in a unit of `strides`.
    stride_unit: int = 1

    def byte_strides(self) -> tuple[int, ...] | None:
        return self.strides and tuple(step * self.stride_unit for step in self.strides)

    def _describe(self) -> str:
        return f"a {self.element} {name_of(self.source)}"

    def _pack(self, parameter: KernelParameter, context: Context) -> Packed:
        # The launch or its library holds the array, so the runtime need not know of its memory.
        region = self.region(Memory(context, None, ""), owner=self)
        packed = pack.pointer(parameter, region, context)
        is_view = not self.strides and context.backend.takes_views
        return packed._replace(uses=None, owner=self.typed(region) if is_view else None)

    def region(self, memory: Memory, owner: object = None) -> Region:
        memory.read_only, memory.on_write = self.read_only, libraries.on_write(self.source)
        region = region_of(memory, self.address, self.length, owner)
        views.typed(region, self.dtype, None if self.dtype is None else self.shape)
        if self.dtype is None or self.dtype.names is None:
            region.element = elements.bit(self.element)
        return region

    def typed(self, region: Region) -> Region:
        if self.element in narrow.NAMES:
            views.typed(region, narrow.dtype_of(self.element), self.shape)
        return region

    def require_contiguous(self, advice: str = "") -> None:
        if self.strides:
            raise IllegalArgumentException(
                f"the {name_of(self.source)} is not C-contiguous (shape {self.shape}, strides "
                f"{self.strides}); make it so with its library's contiguous() or "
                f"ascontiguousarray(){advice}"
            )


def element_bits() -> dict[tuple[int, int, int], int]:
    """Return `Region.element` for each DLPack type that has a dtype."""
    return {form: elements.bit(name) for form, name in _NAMES.items()}


@functools.lru_cache(maxsize=256)
def element_of(dtype: host.DType) -> int:
    """Return `Region.element` for an array of this dtype, or 0 if its bytes are swapped."""
    return elements.of(dtype) if dtype == host.element_type(dtype) else 0


def name_of(given: object) -> str:
    kind = type(given)
    return f"{kind.__module__.partition('.')[0]}.{kind.__name__}"


class Lending:
    """Each library refuses with exceptions of its own, which this turns into ours."""

    def __init__(self, given: object) -> None:
        self._given = given

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, _: object) -> None:
        if isinstance(error, Exception) and not isinstance(error, GpuException):
            cause = str(error).partition("\n")[0]  # PyTorch adds a C++ backtrace.
            raise IllegalArgumentException(
                f"the {name_of(self._given)} cannot be shared: {type(error).__name__}: {cause}"
            ) from error


def read(given: object, lent: dlpack.Loan | dict[str, Any]) -> Array:
    return _from_interface(given, lent) if isinstance(lent, dict) else _from_loan(given, lent)


def _is_read_only(given: object, flags: int | None) -> bool:
    if flags is not None:
        return bool(flags & dlpack.READ_ONLY)
    # DLPack cannot say so before version 1. JAX has no interface for bfloat16, or on the CPU.
    if name_of(given).startswith(("jax.", "jaxlib.")):
        return True
    try:
        return bool(getattr(given, INTERFACE)["data"][1])
    except Exception:  # Each library refuses with exceptions of its own.
        return False


def _from_loan(given: object, loan: dlpack.Loan) -> Array:
    tensor, flags = loan.tensor, loan.flags or 0
    if flags & dlpack.COPIED:
        raise BufferError("it lends only a copy, so what a kernel writes would be lost")
    ndim, form = tensor.ndim, (tensor.code, tensor.bits, tensor.lanes)
    shape = tuple(tensor.shape[:ndim]) if ndim else ()
    strides = unless_contiguous(shape, tuple(tensor.strides[:ndim]), 1) if tensor.strides else None
    bits = tensor.bits * tensor.lanes
    if flags & dlpack.PADDED:
        bits += -bits % 8
    name = _NAMES.get(form) or dlpack.PACKED_TYPES.get(form) or f"{bits}-bit"
    dtype = np.dtype(name) if form in _NAMES and name not in narrow.NAMES else None
    address, length = tensor.data + tensor.byte_offset, -(-math.prod(shape) * bits // 8)
    if length and not tensor.data:
        raise BufferError("it has no memory")
    read_only = _is_read_only(given, loan.flags)
    array = Array(given, address, shape, length, name, dtype, read_only, strides, loan)
    array.came_unversioned, array.stride_unit = loan.flags is None, bits // 8
    return array


def _from_interface(given: object, interface: dict[str, Any]) -> Array:
    fields = interface.get("descr")
    dtype = np.dtype(interface["typestr"])
    if dtype.kind == "V" and fields and any(field[0] for field in fields):
        dtype = np.lib.format.descr_to_dtype(fields)
    shape, native, length = host.layout(interface["shape"], dtype)
    if interface.get("mask") is not None or dtype != native:
        raise IllegalArgumentException(
            f"the {name_of(given)} is masked or byte-swapped; give a plain array"
        )
    strides, stream = interface.get("strides"), interface.get("stream")
    if strides is not None:
        strides = unless_contiguous(shape, tuple(strides), dtype.itemsize)
    if stream is not None:
        stream = _checks.in_range(stream, f"the stream of the {name_of(given)}", 1, (1 << 63) - 1)
    address, read_only = interface["data"]
    address = _checks.size(address or 0, "the address")
    return Array(
        given, address, shape, length, native.name, native, read_only, strides, None, stream
    )
