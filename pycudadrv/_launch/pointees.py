"""Whether a buffer's elements and address suit the type that a pointer points to."""

from __future__ import annotations

import itertools
import operator
import re
from typing import Any

import numpy as np

from .._native import Region
from . import elements, refusals
from .elements import Field
from .refusals import Refusal
from .types import CType, Kind, Struct

_REALS = ("float16", "bfloat16", "float32", "float64")
_CARRIED = (
    r"u?int(\d+) for u?int\1|uint(\d+) for float\2|u?int16 for b?float16|b?float16 for u?int16"
    r"|complex64 for float32|complex128 for float64"
)
_PADDING = "build the array with np.dtype(..., align=True)"


def elements_of(pointer: CType) -> int:
    """Return the bits of the elements that `check` is sure to take."""
    if pointer.pointee or not pointer.target:
        return pointer.pointee.element_bits if pointer.pointee else elements.ANY
    if not (struct := pointer.target.struct):
        return elements.NO_RECORD | elements.PADDED
    others = sum(map(elements.bit, _other_reals(struct)))
    return elements.NO_RECORD & ~others | elements.struct_bit(struct.size, _fields(struct))


def alignment(pointer: CType) -> int:
    known = pointer.pointee or (pointer.target and pointer.target.struct)
    return known.align if known else 1


def check(pointer: CType, region: Region) -> None:
    if not region.element & elements_of(pointer):
        if pointer.pointee:
            _check_numbers(pointer.pointee, region)
        elif pointer.target:
            _check_structs(pointer.target, region)
    if region.address % (align := alignment(pointer)):
        raise Refusal(f"its address is not aligned to {align} bytes; move its start")


def _check_numbers(pointee: CType, region: Region) -> None:
    dtype, wanted = region.dtype, pointee.elements[0]
    if dtype is not None and dtype.names is not None:
        # Records of x, y, z and w are NumPy's way to spell a float4.
        lanes = {dtype[name].base.name for name in dtype.names}
        if dtype.itemsize == pointee.size and lanes <= set(pointee.elements):
            return
    raise Refusal(
        f"fill it from a {wanted} array, or reinterpret it with view()",
        harmless=_is_carrier(pointee, region) and not region.address % pointee.align,
    )


def _is_carrier(pointee: CType, region: Region) -> bool:
    """Return whether kernels commonly declare that type for these elements."""
    given, wanted = elements.name_of(region.element), pointee.elements[0]
    if pointee.lane and pointee.lane.kind is Kind.INTEGER and pointee.size >= 8:
        return True  # For wide loads.
    if not given:  # Records, read as their fields.
        fields = None if region.dtype is None else elements.fields_of(region.dtype)
        lane = pointee.lane or pointee
        return any(each[1:] == (lane.size, lane.kind is Kind.FLOAT) for each in fields or ())
    return bool(re.fullmatch(_CARRIED, f"{given} for {wanted}"))


def _check_structs(target: CType, region: Region) -> None:
    dtype, struct = region.dtype, target.struct
    if dtype is None or dtype.names is None:
        if struct and (name := elements.name_of(region.element)) in _other_reals(struct):
            own = struct.members[0].ctype.name
            raise Refusal(f"its members are {own}, not {name}; fill it from a {own} array")
    elif not struct:
        if not elements.is_padded(dtype):
            refusals.warn(
                f"the records {dtype} are packed, and C pads the members of {target.name}; "
                f"{_PADDING}, or if the struct is packed too, pass the buffer's view(np.uint8)"
            )
    elif problem := _difference(struct, dtype, region.shape or ()):
        raise Refusal(f"{target.name} {problem}")


def _difference(struct: Struct, dtype: np.dtype[Any], shape: tuple[int, ...]) -> str | None:
    is_padded = elements.is_padded(dtype, struct.align)
    fix = "give the dtype its members" if is_padded else _PADDING
    # The last axes may make up one struct together.
    rows = itertools.accumulate(reversed(shape[1:]), operator.mul, initial=dtype.itemsize)
    if struct.size not in rows:
        return f"has {struct.size} bytes, and a record has {dtype.itemsize}; {fix}"
    if not is_padded:
        return f"has aligned members, and the record's fields are not; {fix}"
    ours, theirs = _fields(struct) or (), elements.fields_of(dtype) or ()
    if len(ours) == len(theirs) and struct.size == dtype.itemsize:
        for member, own, field in zip(struct.members, ours, theirs, strict=False):
            if own != field:
                return f"has {member.ctype.name} at byte {own.offset}, and the record not; {fix}"
    return None


def _fields(struct: Struct) -> tuple[Field, ...] | None:
    """Return None for unknown members, and for unsigned words, which may hold anything."""
    kinds = {each.ctype for each in struct.members}
    if len(kinds) <= 1 and all(
        k.kind is Kind.INTEGER and (not k.low or k.size == 1) for k in kinds
    ):
        return None
    return tuple(
        Field(offset, ctype.size, ctype.kind is Kind.FLOAT or ctype.smallest_floats)
        for offset, ctype, _ in struct.members
    )


def _other_reals(struct: Struct) -> list[str]:
    """For a struct of one kind of float, return the other kinds."""
    names = {str(each.ctype.name) for each in struct.members}
    return (
        [name for name in _REALS if name not in names]
        if len(names) == 1 and names <= {*_REALS}
        else []
    )
