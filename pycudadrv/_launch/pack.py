"""The rules for launch arguments: what each parameter takes, and as which bytes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .. import _checks
from .._backend.protocol import View
from .._native import Region
from .._runtime.context import Context
from .._runtime.resources import Resource
from ..errors import IllegalArgumentException, IllegalStateException
from . import narrow, pointees, refusals, tuples, types
from .arguments import Argument, Packed
from .refusals import Refusal
from .scalars import C_STRUCTS, INTEGERS, STRUCTS, box_of, takes_bits, takes_pointer, value
from .signature import KernelParameter, KernelSignature
from .types import Kind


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
    #: Whether a boxed integer of its size may be meant as its bits.
    bits: bool
    #: For a member of a struct: whether a number must come boxed, in the member's size.
    boxed: bool
    #: Those of the items of a tuple.
    members: tuple[FastRule, ...]


def fast_rule(parameter: KernelParameter, strided: bool, *, boxed: bool = False) -> FastRule:
    ctype, size = parameter._ctype, parameter.size
    members = types.members_of(ctype, parameter.offset) if ctype.lane or ctype.struct else ()
    return FastRule(
        offset=parameter.offset,
        size=size,
        integer=ctype.kind in INTEGERS and size <= 8,
        low=max(ctype.low, -(1 << 63)),
        high=min(ctype.high, (1 << 63) - 1),
        real=ctype.kind is Kind.FLOAT,
        pointer=takes_pointer(parameter),
        elements=pointees.elements_of(ctype),
        misalignment=pointees.alignment(ctype) - 1,
        raw=ctype.kind is Kind.UNKNOWN,
        precision={"float16": 11, "bfloat16": 8}.get(str(ctype.name), 0),
        address=ctype.kind is Kind.POINTER,
        takes_struct=ctype.kind in STRUCTS,
        strided=strided,
        bits=takes_bits(ctype),
        boxed=boxed,
        members=tuple(
            fast_rule(KernelParameter(offset, own.size, own), strided, boxed=not is_lane)
            for offset, own, is_lane in members
        ),
    )


@functools.lru_cache(maxsize=256)
def is_plain_struct(kind: Any) -> bool:
    """Return whether a value of this type or dtype is a struct, whose bytes pass as they lie."""
    if isinstance(kind, np.dtype):
        return not kind.hasobject and kind == kind.newbyteorder("=")
    return issubclass(kind, (*C_STRUCTS, bytes, bytearray)) and not issubclass(kind, np.generic)


def strided_positions(signature: KernelSignature, strided: Any) -> tuple[int, ...]:
    """Check a `strided=` argument, and return the positions that it means."""
    pointers = tuple(index for index, each in enumerate(signature) if _may_point(each))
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


def _may_point(parameter: KernelParameter) -> bool:
    ctype = parameter._ctype
    in_ptx = ctype.in_ptx is not None and takes_pointer(replace(parameter, _ctype=ctype.in_ptx))
    inside = any(each.ctype.kind is Kind.POINTER for each in types.members_of(ctype))
    return takes_pointer(parameter) or in_ptx or inside


class Closed(Exception):
    """An argument is a buffer that has been closed."""


def pack(
    signature: KernelSignature,
    args: Sequence[object],
    context: Context,
    warn: Callable[[str], None] = refusals.warn,
) -> tuple[bytes, list[Packed]]:
    """Return the argument block, and the arguments that it points into."""
    if len(args) != len(signature):
        raise IllegalArgumentException(refusals.count(signature, args))
    block, used = bytearray(), list[Packed]()
    for index, (parameter, given) in enumerate(zip(signature, args, strict=True)):
        try:
            data = _bytes(parameter, given, context, used)
        except Closed:
            raise IllegalStateException(refusals.closed(signature, index)) from None
        except Refusal as refusal:
            message = refusals.argument(signature, args, index, refusal)
            if not (refusal.harmless and (in_ptx := parameter._ctype.in_ptx)):
                raise IllegalArgumentException(message) from None
            try:
                data = _bytes(replace(parameter, _ctype=in_ptx), given, context, used)
            except Refusal:
                raise IllegalArgumentException(message) from None
            warn(f"{message}. Meanwhile its bits pass as they are")
        block += bytes(parameter.offset - len(block)) + data
    return bytes(block), used


def _bytes(
    parameter: KernelParameter, given: object, context: Context, used: list[Packed]
) -> bytes:
    if isinstance(given, Argument):
        used.append(packed := given._pack(parameter, context))
        return packed.data
    if isinstance(given, tuple):
        return tuples.pack(parameter, given, functools.partial(_bytes, context=context, used=used))
    return value(parameter, given)


def views(signature: KernelSignature, args: Sequence[object], used: list[Packed]) -> list[View]:
    """Describe the buffers among arguments that `pack` has taken."""
    items = ((index, item) for index, given in enumerate(args) for item in tuples.items(given))
    positions, found = [index for index, item in items if isinstance(item, Argument)], []
    for position, (_, _, region) in zip(positions, used, strict=True):
        if isinstance(region, Region):
            ctype, dtype = signature[position]._ctype, region.dtype
            ctype = types.POINTER if isinstance(args[position], tuple) else ctype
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
    box = box_of(given)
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


def pointer(parameter: KernelParameter, region: Region, context: Context) -> Packed:
    memory = region.memory
    if region.closed or memory.lease is None:
        raise Closed
    if not takes_pointer(parameter):
        raise Refusal(harmless=parameter._ctype.kind is Kind.INTEGER)
    if not context.reaches(memory):
        raise Refusal(
            f"it is on {memory.context} and the kernel on {context}; copy it over with copy_from"
        )
    pointees.check(parameter._ctype, region)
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
