"""The rules for launch arguments: what each parameter takes, and as which bytes."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import _checks
from .._backend.protocol import View
from .._native import Region
from .._runtime.context import Context
from .._runtime.resources import Resource
from ..errors import IllegalArgumentException, IllegalStateException
from . import narrow, refusals, types
from .arguments import Argument, Packed
from .numbers import real_bytes
from .refusals import Refusal
from .signature import KernelParameter, KernelSignature
from .types import CType, Kind

_INTEGERS = (Kind.INTEGER, Kind.WORD)
_POINTERS = (Kind.POINTER, Kind.WORD, Kind.UNKNOWN)
_STRUCTS = (Kind.UNKNOWN, Kind.AGGREGATE)
_COMPLEX = (complex, np.complexfloating)
_C_STRUCTS = (ctypes.Structure, ctypes.Union)
# Pointers to host memory and strings are deliberately absent.
_C_NUMBER_CODES = frozenset("?cbBhHiIlLqQfdgP")


class _Box(NamedTuple):
    """A NumPy or ctypes scalar, or with `number` None a struct."""

    data: bytes
    number: Any = None
    may_be_address: bool = False


class FastRule(NamedTuple):
    """The part of a parameter's rules that the compiled launcher applies by itself."""

    offset: int
    size: int
    integer: bool
    low: int
    high: int
    real: bool
    pointer: bool
    elements: int
    misalignment: int
    raw: bool
    #: The significant bits of a 16-bit float.
    precision: int
    #: Whether it takes np.uint64 as an address, a struct, and an array of any layout.
    address: bool
    takes_struct: bool
    strided: bool


def fast_rule(parameter: KernelParameter, strided: bool) -> FastRule:
    ctype, size = parameter._ctype, parameter.size
    pointee = ctype.pointee
    return FastRule(
        offset=parameter.offset,
        size=size,
        integer=ctype.kind in _INTEGERS and size <= 8,
        low=max(ctype.low, -(1 << 63)),
        high=min(ctype.high, (1 << 63) - 1),
        real=ctype.kind is Kind.FLOAT,
        pointer=_takes_pointer(parameter),
        elements=pointee.element_bits if pointee else types.ANY_ELEMENT,
        misalignment=pointee.align - 1 if pointee else 0,
        raw=ctype.kind is Kind.UNKNOWN,
        precision={"float16": 11, "bfloat16": 8}.get(str(ctype.name), 0),
        address=ctype.kind is Kind.POINTER,
        takes_struct=ctype.kind in _STRUCTS,
        strided=strided,
    )


@functools.lru_cache(maxsize=256)
def is_plain_struct(kind: Any) -> bool:
    """Return whether a value of this type or dtype is a struct, whose bytes pass as they lie."""
    if isinstance(kind, np.dtype):
        return not kind.hasobject and kind == kind.newbyteorder("=")
    return issubclass(kind, (*_C_STRUCTS, bytes, bytearray)) and not issubclass(kind, np.generic)


def strided_positions(signature: KernelSignature, strided: Any) -> tuple[int, ...]:
    """Check a `strided=` argument, and return the positions that it means."""
    pointers = tuple(index for index, each in enumerate(signature) if _takes_pointer(each))
    if isinstance(strided, bool | np.bool_):
        return pointers if strided else ()
    if not isinstance(strided, Iterable):
        raise IllegalArgumentException(
            f"strided must be True or a list of positions, such as [0, 2], not {strided!r}"
        )
    positions = tuple(strided)
    for index in positions:
        if isinstance(index, bool) or _checks.integer(index, "each of strided") not in pointers:
            raise IllegalArgumentException(
                f"strided has {index}, but counted from 0, {signature} has its pointers at "
                f"{list(pointers)}; list some of those"
            )
    return positions


class Closed(Exception):
    """An argument is a buffer that has been closed."""


def pack(
    signature: KernelSignature, args: Sequence[object], context: Context
) -> tuple[bytes, list[Packed]]:
    """Return the argument block, and the arguments that it points into."""
    if len(args) != len(signature):
        raise IllegalArgumentException(refusals.count(signature, args))
    block, used = bytearray(), []
    for index, (parameter, given) in enumerate(zip(signature, args, strict=True)):
        try:
            if isinstance(given, Argument):
                used.append(packed := given._pack(parameter, context))
                data = packed.data
            else:
                data = _value(parameter, given)
        except Closed:
            raise IllegalStateException(refusals.closed(signature, index)) from None
        except Refusal as refusal:
            message = refusals.argument(signature, args, index, refusal)
            raise IllegalArgumentException(message) from None
        block += bytes(parameter.offset - len(block)) + data
    return bytes(block), used


def views(signature: KernelSignature, args: Sequence[object], used: list[Packed]) -> list[View]:
    """Describe the buffers among arguments that `pack` has taken."""
    positions, found = [i for i, given in enumerate(args) if isinstance(given, Argument)], []
    for position, (_, _, region) in zip(positions, used, strict=True):
        if isinstance(region, Region):
            ctype, dtype = signature[position]._ctype, region.dtype
            kind = "" if dtype is None else "f" if narrow.is_narrow(dtype) else dtype.kind
            declared = ctype.pointee is not None and kind != "V"
            # Bytes may stand for structs, and so may anything where C++ names no number.
            unnamed = ctype.name in (None, types.WORD.name, types.POINTER.name)
            numbers = declared or (unnamed and kind in tuple("iufc") and dtype.itemsize > 1)
            found.append(View(position, region.address, region.length, dtype, numbers, declared))
    return found


def snapshot(given: object) -> object:
    """Return an argument that later changes to `given` do not reach, if any kernel takes it."""
    if given is None or isinstance(given, Argument | int | float | complex | bytes):
        return given
    box = _box(given)
    if box is None:
        raise IllegalArgumentException(
            f"{refusals.describe(given)} is no launch argument; "
            + (refusals.fix_for_stranger(given) or "pass a number, a struct, a CudaBuffer or None")
        )
    if isinstance(given, np.generic):
        return given.copy()
    if isinstance(given, bytearray):
        return box.data
    kind: Any = type(given)
    return kind.from_buffer_copy(box.data)


def _takes_pointer(parameter: KernelParameter) -> bool:
    return parameter.size == 8 and parameter._ctype.kind in _POINTERS


def pointer(parameter: KernelParameter, region: Region, context: Context) -> Packed:
    memory = region.memory
    if region.closed or memory.lease is None:
        raise Closed
    if not _takes_pointer(parameter):
        raise Refusal
    if not context.reaches(memory):
        raise Refusal(
            f"it is on {memory.context} and the kernel on {context}; copy it over with copy_from"
        )
    if pointee := parameter._ctype.pointee:
        if not (region.element & pointee.element_bits or _holds_records(region.dtype, pointee)):
            wanted = pointee.elements[0]
            raise Refusal(f"fill it from a {wanted} array, or reinterpret it with view()")
        if region.address % pointee.align:
            raise Refusal(f"its address is not aligned to {pointee.align} bytes; move its start")
    return Packed(region.address.to_bytes(8, "little"), memory, region)


def handle(parameter: KernelParameter, kind: str, resource: Resource, context: Context) -> bytes:
    """Pack a texture or a surface. Mangling and PTX both reduce these to plain integers."""
    if parameter.size != 8 or (
        parameter.type not in (kind, "uint64", types.WORD.name)
        and parameter._ctype.kind is not Kind.UNKNOWN
    ):
        raise Refusal
    if resource.context is not context:
        raise Refusal(f"it is on {resource.context} and the kernel on {context}; create one there")
    return int(resource.handle).to_bytes(8, "little")


def _holds_records(dtype: np.dtype[Any] | None, pointee: CType) -> bool:
    if dtype is None or dtype.names is None:
        return False
    # Records of x, y, z and w are NumPy's way to spell a float4.
    lanes = {dtype[name].base.name for name in dtype.names}
    return dtype.itemsize == pointee.size and lanes <= set(pointee.elements)


def _value(parameter: KernelParameter, given: object) -> bytes:
    ctype, size = parameter._ctype, parameter.size
    if type(given) in (int, float):
        return _number(ctype, size, given)
    if given is None and _takes_pointer(parameter):
        return bytes(8)
    box = _box(given)  # First, because np.float64 is a float too.
    if box is None:
        if isinstance(given, int | float | complex):
            return _number(ctype, size, given)
        raise Refusal(refusals.fix_for_stranger(given))
    if box.may_be_address and ctype.kind is Kind.POINTER:
        return box.data
    if box.number is not None and ctype.size and not _is_bits(given, box, ctype):
        return _number(ctype, size, box.number)
    if ctype.kind not in _STRUCTS:
        raise Refusal
    if len(box.data) != size:
        hint = "" if box.number is not None else " (mind the padding: np.dtype(..., align=True))"
        raise Refusal(f"that is {len(box.data)} bytes, and it must be {size}{hint}")
    return box.data


def _is_bits(given: object, box: _Box, ctype: CType) -> bool:
    """Return whether a boxed number is the very bits of a struct of the smallest floats."""
    own = isinstance(given, np.generic) and (given.dtype.name,) == ctype.elements[:1]
    return ctype.smallest_floats and (own or isinstance(box.number, int))


def _takes_float8(ctype: CType) -> bool:
    return ctype.size == 1 and ctype.elements[0] in ("float8_e4m3fn", "float8_e5m2")


def _number(ctype: CType, size: int, number: Any) -> bytes:
    if isinstance(number, int) and ctype.kind in _INTEGERS:
        if not ctype.low <= number <= ctype.high:
            raise Refusal(f"pass an integer from {ctype.low} to {ctype.high}")
        return (number % (1 << 8 * size)).to_bytes(size, "little")
    is_complex = isinstance(number, _COMPLEX)
    try:
        if ctype.kind is Kind.FLOAT and not is_complex:
            return real_bytes(number, str(ctype.name))
        if _takes_float8(ctype) and not is_complex:
            return real_bytes(number, ctype.elements[0])
        if ctype.complex_part and is_complex:
            part = str(ctype.complex_part.name)
            return real_bytes(number.real, part) + real_bytes(number.imag, part)
    except OverflowError:
        infinity = ", or an infinity" * ("float8_e4m3fn" not in ctype.elements)
        raise Refusal(f"it overflows; pass a smaller value{infinity}") from None
    raise Refusal


def _box(given: Any) -> _Box | None:
    if isinstance(given, np.generic):
        dtype = given.dtype
        if dtype.kind in "biufc" or narrow.is_narrow(dtype):
            return _Box(given.tobytes(), given.item(), dtype == np.uint64)
        if dtype.kind in "VS" and not dtype.hasobject:
            native = np.asarray(given).astype(dtype.newbyteorder("="), copy=False)
            return _Box(native.tobytes())
        return None
    if isinstance(given, ctypes._SimpleCData):
        code = getattr(given, "_type_", None)
        if code not in _C_NUMBER_CODES:
            return None
        number = given.value[0] if code == "c" else given.value
        return _Box(bytes(given), 0 if number is None else number, code == "P")
    if isinstance(given, (*_C_STRUCTS, bytes, bytearray)):
        return _Box(bytes(given))
    return None
