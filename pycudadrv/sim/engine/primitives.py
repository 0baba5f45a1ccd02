"""Primitives in the form that the loop takes, and their use on arrays."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from ..._image.ptx import type_bits
from ..ir.datatypes import Array, DType
from ..ir.operations import Atomic, Primitive
from ..memory.regions import Region
from . import _loop

_ODD_WIDTHS = {"e4m3": 8, "e5m2": 8, "tf32": 32}
_ZEROS = (0,) * 7


@functools.cache
def width_of(kind: str) -> int:
    return _ODD_WIDTHS.get(kind) or type_bits(kind)


def _format(kind: str) -> int:
    return _loop.Format.__members__.get(kind.removesuffix("x2").upper(), 0)


@functools.cache
def encode(primitive: Primitive) -> tuple[int, ...]:
    """Return the fields of the struct of that name."""
    name, kind, result, rounding, options = primitive
    whole = result if name == "real_to_whole" else kind
    if name.startswith("real") and kind.endswith("x2"):
        options += ("pair",)
    return (
        int(_loop.Code[name.upper()]),
        (1 << width_of(result)) - 1,
        (whole[0] == "s") << width_of(whole) - 1,
        width_of(whole),
        int(_format(kind)),
        int(_format(result)),
        int(_loop.Rounding[rounding.upper()]),
        sum({int(_loop.Option[each.upper()]) for each in options}),
    )


@functools.cache
def no_primitive(name: str) -> tuple[int, ...]:
    return int(_loop.Code[name]), *_ZEROS


@functools.cache
def _packed(primitive: Primitive) -> bytes:
    return np.array(encode(primitive), np.uint64).tobytes()


def _cells(values: Array) -> Array:
    return np.ascontiguousarray(values.view(f"u{values.itemsize}"), np.uint64).ravel()


def apply(primitive: Primitive, dtype: DType, *operands: Array) -> Array:
    """Return the results, of that dtype. The operands have one shape."""
    sources = [*map(_cells, operands)]
    results = np.empty_like(sources[0])
    _loop.apply(_packed(primitive), results, *(sources * 3)[:3])
    return results.astype(f"u{dtype.itemsize}", copy=False).view(dtype).reshape(operands[0].shape)


def update(
    atomic: Atomic, clock: _loop.Clock, region: Region, offsets: Array, values: Sequence[Array]
) -> Array:
    """Change memory one thread after another, and return what each found."""
    primitive = _packed(atomic.in_shared if region.space == "shared" else atomic.elsewhere)
    found, dtype = np.empty(len(offsets), np.uint64), values[0].dtype
    operands = _cells(values[0]), _cells(values[-1])
    offsets = np.ascontiguousarray(offsets)
    _loop.update(primitive, region.data, dtype.itemsize, offsets, *operands, found, clock)
    return found.astype(f"u{dtype.itemsize}").view(dtype)
