"""PTX's types as NumPy's."""

from __future__ import annotations

import functools
import struct
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..._image.ptx import type_bits
from ..._image.ptx_operands import Number

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]

SIGNED = ("s16", "s32", "s64")
INTEGERS = (*SIGNED, "u16", "u32", "u64")
BITS = ("b16", "b32", "b64")
WORDS = (*BITS, *INTEGERS, "f32", "f64")
STORABLE = (*WORDS, "b8", "u8", "s8", "b128", "f16", "f16x2", "bf16", "bf16x2")

_REAL_CODES = {16: "<e", 32: "<f", 64: "<d"}


@functools.cache
def raw_dtype(kind: str) -> DType:
    """Return the dtype in which a register of that type is kept."""
    return raw_dtype_of_width(type_bits(kind))


@functools.cache
def raw_dtype_of_width(bits: int) -> DType:
    return np.dtype("?" if bits == 1 else "V16" if bits == 128 else f"u{bits // 8}")


@functools.cache
def dtype_of(kind: str) -> DType:
    """Return the dtype to compute with. Pairs, and what NumPy lacks, stay raw bits."""
    raw = raw_dtype(kind)
    if kind[0] in "sf" and not kind.endswith("x2"):
        return np.dtype(f"{'i' if kind[0] == 's' else 'f'}{raw.itemsize}")
    return raw


def literal(number: Number, kind: str) -> bytes:
    """Return a literal's bytes as a value of that type."""
    bits = type_bits(kind)
    if bits == 1:
        return bytes([bool(number.value)])
    if 0 < len(number.raw) * 8 <= bits:  # As in ptxas, 0f bits are extended, not converted.
        return number.raw.ljust(bits // 8, b"\0")
    if isinstance(number.value, int) and kind not in ("f32", "f64"):
        return (number.value % (1 << bits)).to_bytes(bits // 8, "little")
    if bits not in _REAL_CODES or kind[0] in "su" or kind.startswith("bf"):
        raise ValueError(f"{number.value} is no .{kind}")
    try:
        return struct.pack(_REAL_CODES[bits], number.value)
    except OverflowError:
        return struct.pack(_REAL_CODES[bits], number.value * float("inf"))


def unravel(index: int, dims: tuple[int, int, int]) -> tuple[int, int, int]:
    """Return the x, y and z of a block's or a thread's number."""
    return index % dims[0], index // dims[0] % dims[1], index // (dims[0] * dims[1])


def spread(values: Array, count: int) -> Array:
    """Return one value per thread. An array of one element stands for the same in all."""
    return values if len(values) == count else values.repeat(count)


def unpack(words: Array, element: DType) -> Array:
    """Return a row for each word, of its elements from the lowest up."""
    return np.ascontiguousarray(words).view(element).reshape(len(words), -1)


def pack(rows: Array) -> Array:
    return np.ascontiguousarray(rows).view(f"u{rows.itemsize * rows.shape[1]}").ravel()


def columns(*values: Array) -> Array:
    return np.stack(np.broadcast_arrays(*values), 1)
