"""Whether a buffer's elements and address suit the type that a pointer points to."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._native import Region
from . import elements, layouts, narrow, types
from .refusals import Refusal
from .types import CType

_UNTYPED = 1 << 63  # No dtype has this bit, and an untyped buffer has them all.


@functools.lru_cache(maxsize=256)
def elements_of(pointer: CType) -> int:
    """Return the bits of the elements that `check` takes whatever their shape."""
    pointee = pointer.pointee
    if pointee in (types.VOID, types.CHAR):
        return elements.ANY
    if pointee is None or not (pointee.elements or pointee.has_members):
        return elements.NO_RECORD
    if not (bits := pointee.element_bits):  # No array of numbers fits, so bytes are meant as such.
        return types.CHAR.element_bits
    if pointee.elements:
        is_mask = pointer.is_const and pointee.name in ("uint8", "int8")
        return bits | elements.bit("bool") * is_mask
    for real, pair in ((types.FLOAT32, "complex64"), (types.FLOAT64, "complex128")):
        is_pairs = bits & real.element_bits and not pointee.size % (2 * real.size)
        bits |= elements.bit(pair) * bool(is_pairs)
    return bits if _is_dense(pointee) else _UNTYPED


def _is_dense(ctype: CType) -> bool:
    """Return whether it has no padding."""
    if ctype.item or not ctype.has_members:
        return not ctype.item or _is_dense(ctype.item)
    sizes = [each.size * _is_dense(each.ctype) for each in ctype.members]
    return ctype.size == (max(sizes) if ctype.is_union else sum(sizes))


def alignment(pointer: CType) -> int:
    return pointer.pointee.align if pointer.pointee else 1


def check(pointer: CType, region: Region) -> None:
    check_elements(pointer, region.dtype, region.element, region.shape)
    if region.address % (align := alignment(pointer)):
        raise Refusal(f"its address is not aligned to {align} bytes; move its start")


def check_elements(pointer: CType, dtype: Any, element: int, shape: Sequence[int] | None) -> None:
    """`dtype` is None for another library's array whose `element` NumPy lacks."""
    if element & elements_of(pointer) or dtype in pointer.agreed:
        return
    pointee = pointer.pointee
    if pointee is None or not (pointee.elements or pointee.has_members):
        if layouts.is_packed(dtype):
            raise Refusal(
                "the records are packed, and C pads a struct's members; build the array with "
                "np.dtype(..., align=True), or if the struct is packed too, pass its view(np.uint8)"
            )
        pointer.agree(dtype)
    elif element == elements.RECORD:
        count = pointee.size // dtype.itemsize if _fills(pointee, dtype, shape) else 1
        if problem := layouts.disagreement(pointee, np.dtype((dtype, (count,) * (count > 1)))):
            raise Refusal(f"{problem}; {layouts.advice(pointee)}")
        if count == 1:
            pointer.agree(dtype)
    elif pointee.elements and not (pointee.has_members and _is_raw(dtype)):
        raise Refusal(f"fill it from a {pointee.elements[0]} array, or reinterpret it with view()")
    elif not (_is_raw(dtype) or element & pointee.element_bits):
        own = elements.name_of(pointee.element_bits & -pointee.element_bits)
        numbers = f"pass an array of {own}, or " * bool(own)
        fix = numbers + layouts.advice(pointee)
        raise Refusal(f"the members of {pointee.name} are {own or 'of several types'}; {fix}")
    elif not _fills(pointee, dtype, shape):
        raise Refusal(
            f"{pointee.name} has {pointee.size} bytes, with any padding, and a row of the array "
            f"does not; {layouts.advice(pointee)}"
        )


def _is_raw(dtype: np.dtype[Any] | None) -> bool:
    return dtype is not None and dtype.kind == "V" and not narrow.is_narrow(dtype)


def _fills(struct: CType, dtype: np.dtype[Any] | None, shape: Sequence[int] | None) -> bool:
    """Return whether an element, or the last axes together, are as long as the struct."""
    if dtype is None:
        return False
    rows = itertools.accumulate(reversed(shape or ()), operator.mul, initial=dtype.itemsize)
    return struct.size in rows
