"""Other libraries' arrays, by DLPack or else by `__cuda_array_interface__`."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np

from ... import _checks
from ..._backend import loader
from ..._backend.protocol import DEFAULT_STREAM
from ..._launch import narrow, pack, types
from ..._launch.arguments import Argument, Packed
from ..._launch.signature import KernelParameter
from ..._native import Region
from ..._runtime import callbacks
from ..._runtime.context import Context
from ..._runtime.streams import Stream
from ..._runtime.work import Work
from ...errors import GpuException, IllegalArgumentException
from .. import host, views
from ..allocation import Borrowed, Memory, region_of
from . import dlpack, libraries

_INTERFACE = "__cuda_array_interface__"
_NAMES = {numbers: name for name, numbers in dlpack.TYPES.items()}
_ON_HOST = (dlpack.CPU, dlpack.CUDA_HOST)
_OURS = (int, float, Argument, np.ndarray, np.generic, type(None))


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

    def _describe(self) -> str:
        return f"a {self.element} {_name(self.source)}"

    def _pack(self, parameter: KernelParameter, context: Context) -> Packed:
        # The launch or its library holds the array, so the runtime need not know of its memory.
        region = self.region(Memory(context, None, ""), owner=self)
        data = pack.pointer(parameter, region, context).data
        if self.strides or not context.backend.finds_hazards:
            return Packed(data, None, None)
        return Packed(data, None, self.typed(region))

    def region(self, memory: Memory, owner: object = None) -> Region:
        region = region_of(memory, self.address, self.length, owner)
        views.typed(region, self.dtype, None if self.dtype is None else self.shape)
        region.element = types.element_bit(self.element)
        return region

    def typed(self, region: Region) -> Region:
        if self.element in narrow.NAMES:
            views.typed(region, narrow.dtype_of(self.element), self.shape)
        return region

    def require_contiguous(self, advice: str = "") -> None:
        if self.strides:
            raise IllegalArgumentException(
                f"the {_name(self.source)} is not C-contiguous (shape {self.shape}, strides "
                f"{self.strides}); make it so with its library's contiguous() or "
                f"ascontiguousarray(){advice}"
            )


def element_bits() -> dict[tuple[int, int, int], int]:
    """Return `Region.element` for each DLPack type that has a dtype."""
    return {form: types.element_bit(name) for form, name in _NAMES.items()}


@functools.lru_cache(maxsize=256)
def element_of(dtype: host.DType) -> int:
    """Return `Region.element` for an array of this dtype, or 0 if its bytes are swapped."""
    return types.element_of(dtype) if dtype == host.element_type(dtype) else 0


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


def is_on_host(given: Any) -> bool:
    """Return whether an array of either protocol is in host memory."""
    with _Lending(given):
        return hasattr(given, "__dlpack__") and given.__dlpack_device__()[0] in _ON_HOST


def is_device_array(given: Any) -> bool:
    return is_array(given) and not is_on_host(given)


class _Lending:
    """Each library refuses with exceptions of its own, which this turns into ours."""

    def __init__(self, given: object) -> None:
        self._given = given

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, _: object) -> None:
        if isinstance(error, Exception) and not isinstance(error, GpuException):
            cause = str(error).partition("\n")[0]  # PyTorch adds a C++ backtrace.
            raise IllegalArgumentException(
                f"the {_name(self._given)} cannot be shared: {type(error).__name__}: {cause}"
            ) from error


def require_array(given: object) -> None:
    if isinstance(given, np.ndarray):
        raise _misplaced(given, "host memory")
    if not is_array(given):
        raise IllegalArgumentException(
            f"a {_name(given)} is no device array; give one with __dlpack__ or {_INTERFACE}"
        )


def ordinal_of(given: Any) -> int:
    """Return which GPU has the array."""
    callbacks.forbid()
    require_array(given)
    with _Lending(given):
        if hasattr(given, "__dlpack__"):
            return _ordinal_in(given, *given.__dlpack_device__())
        return _ordinal_at(given, getattr(given, _INTERFACE)) or 0


def _ordinal_in(given: object, kind: int, ordinal: int) -> int:
    if kind not in (dlpack.CUDA, dlpack.CUDA_MANAGED):
        raise _misplaced(given, "host memory" if kind in _ON_HOST else "no CUDA device")
    return int(ordinal)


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


def _require_home(given: object, home: int | None, context: Context) -> None:
    if home not in (None, context.ordinal):
        raise IllegalArgumentException(
            f"the {_name(given)} is on CudaDevice({home}), not on {context}; copy it over with "
            "CudaBuffer.from_array(device, array)"
        )


def look(given: Any, context: Context) -> Array | None:
    """Return the array if its library has a current stream, and else None. Nothing is ordered."""
    with _Lending(given):
        library = libraries.of_type(type(given))
        if context.backend.host_memory and is_on_host(given):
            loan = library.lend(given) if library else dlpack.ask(given, None)
            return _mapped(_from(given, loan), context)
        if not library:
            return None
        if isinstance(loan := library.lend(given), dict):
            home = loan["ordinal"]
        else:
            home = _ordinal_in(given, loan.tensor.device_type, loan.tensor.device_id)
        _require_home(given, home, context)
        array = _from(given, loan)
    array.library, context.libraries[library] = library, None
    return array


def _mapped(array: Array, context: Context) -> Array:
    """Return a CPU array as the simulator's memory."""
    memory = context.backend.host_memory
    assert memory
    array.library, low, high = libraries.ON_HOST, array.address, array.address + array.length
    if array.strides:
        size = array.length // math.prod(array.shape)
        reaches = [
            (n - 1) * step * size for n, step in zip(array.shape, array.strides, strict=True)
        ]
        low += sum(each for each in reaches if each < 0)
        high = array.address + size + sum(each for each in reaches if each > 0)
    if array.length:
        shift, window = memory.map(low, high, writable=not array.read_only)
        array.address, array.kept = array.address + shift, (array.kept, window)
    else:
        array.address = 0
    return array


def for_numpy(given: Any) -> Any:
    """Return a CPU tensor as a NumPy array, and anything else as it is.

    PyTorch's own conversion refuses bfloat16, and a tensor that requires a gradient.
    """
    if not (library := is_array(given) and libraries.of_type(type(given))):
        return given
    with _Lending(given):
        array = _from(given, library.lend(given))
        dtype = narrow.dtype_of(array.element)
    if not array.length:
        return np.empty(array.shape, dtype)
    facts = {
        "version": 3,
        "shape": array.shape,
        "typestr": f"|V{dtype.itemsize}",
        "strides": array.strides and tuple(step * dtype.itemsize for step in array.strides),
        "data": (array.address, True),
    }
    return np.asarray(SimpleNamespace(__array_interface__=facts, kept=array)).view(dtype)


def borrow(given: Any, on: Stream) -> Array:
    """For what `look` cannot take: return the array, with `on` ordered after its producer."""
    context = on.context
    with _Lending(given):
        interface = None if hasattr(given, "__dlpack__") else getattr(given, _INTERFACE)
        home = ordinal_of(given) if interface is None else _ordinal_at(given, interface)
        _require_home(given, home, context)
        if on.capture:
            raise libraries.cannot_wait()
        if on.handle == DEFAULT_STREAM:
            context.refuse_default_stream(f"taking a {_name(given)} on the default stream")
        array: Array = on.submit(Work(_take, (given, interface, context)))
        return array


def _take(given: Any, interface: dict[str, Any] | None, context: Context, stream: int) -> Array:
    if interface is None:
        dlpack.refuse_negated(given)
        return _from_loan(given, dlpack.ask(given, int(stream)))
    array = _from_interface(given, interface)
    if array.stream not in (None, stream):
        context.backend.follow(array.stream or 0, stream)
    return array


def wrap(given: Any, context: Context, on: Stream | None, *, hold: bool) -> Region:
    """Return a region that keeps the array alive, and that is ready in the order of `on`.

    Without `hold`, work on the library's current stream does not keep it alive any longer.
    """
    require_array(given)
    context.collect(only_if_cluttered=True)
    array = look(given, context)
    library = array and array.library
    on = on or (library.current_stream(context) if library else context.default_stream)
    array = array or borrow(given, on)
    array.require_contiguous()
    memory = Borrowed(on, None)
    if library and library.precede(on):
        on.submit(Work(int, ()))  # Marks it as busy, so that other streams will follow it.
        memory.trusted = on.handle if library.orders_reuse and not hold else 0
    memory.kept, memory.handle, memory.library = array, array.address, library
    memory.read_only, memory.producer = array.read_only, array.stream
    return array.typed(array.region(memory))


def hand_back(producer: int | None, on: Stream) -> None:
    """Make an array's own stream wait for ours, as the array interface asks."""
    if producer is not None and producer != on.handle and not on.backend.is_capturing(on.handle):
        on.backend.follow(on.handle, producer)


def _is_read_only(given: object, flags: int | None) -> bool:
    if flags is not None:
        return bool(flags & dlpack.READ_ONLY)
    # DLPack cannot say so before version 1. JAX has no interface for bfloat16, or on the CPU.
    if _name(given).startswith(("jax.", "jaxlib.")):
        return True
    try:
        return bool(getattr(given, _INTERFACE)["data"][1])
    except Exception:  # Each library refuses with exceptions of its own.
        return False


def _from(given: object, lent: dlpack.Loan | dict[str, Any]) -> Array:
    return _from_interface(given, lent) if isinstance(lent, dict) else _from_loan(given, lent)


def _from_loan(given: object, loan: dlpack.Loan) -> Array:
    tensor, flags = loan.tensor, loan.flags or 0
    if flags & dlpack.COPIED:
        raise BufferError("it lends only a copy, so what a kernel writes would be lost")
    ndim, form = tensor.ndim, (tensor.code, tensor.bits, tensor.lanes)
    shape = tuple(tensor.shape[:ndim]) if ndim else ()
    strides = _unless_contiguous(shape, tensor.strides[:ndim], 1) if tensor.strides else None
    bits = tensor.bits * tensor.lanes
    if flags & dlpack.PADDED:
        bits += -bits % 8
    name = _NAMES.get(form) or dlpack.PACKED_TYPES.get(form) or f"{bits}-bit"
    dtype = np.dtype(name) if form in _NAMES and name not in narrow.NAMES else None
    address, length = tensor.data + tensor.byte_offset, -(-math.prod(shape) * bits // 8)
    if length and not tensor.data:
        raise BufferError("it has no memory")
    read_only = _is_read_only(given, loan.flags)
    return Array(given, address, shape, length, name, dtype, read_only, strides, loan)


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
    strides, stream = interface.get("strides"), interface.get("stream")
    if strides is not None:
        strides = _unless_contiguous(shape, strides, dtype.itemsize)
    if stream is not None:
        stream = _checks.in_range(stream, f"the stream of the {_name(given)}", 1, (1 << 63) - 1)
    address, read_only = interface["data"]
    address = _checks.size(address or 0, "the address")
    return Array(
        given, address, shape, length, native.name, native, read_only, strides, None, stream
    )


def _unless_contiguous(
    shape: tuple[int, ...], strides: Sequence[int], step: int
) -> tuple[int, ...] | None:
    for extent, stride in zip(reversed(shape), reversed(strides), strict=True):
        if extent > 1 and stride != step and 0 not in shape:
            return tuple(strides)
        step *= extent
    return None
