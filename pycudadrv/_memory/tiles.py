"""The driver's rules for a tensor map. Axes are in the array's order until they are packed."""

from __future__ import annotations

import functools
import math
import reprlib
from typing import Any

from .. import _checks
from .._backend import models
from .._backend.attributes import DeviceAttributes
from .._backend.protocol import TILING
from .._runtime.context import Context
from ..errors import IllegalArgumentException
from .layout import Extents, c_strides

# CUtensorMapDataType. Other types move as unsigned bits.
_FLOATS = {"float16": 6, "float32": 7, "float64": 8, "bfloat16": 9}
_TYPES = {"int32": 3, "int64": 5, **_FLOATS}
_BITS = {1: 0, 2: 1, 4: 2, 8: 4}
_TENSOR_FLOAT32 = 11
# Each one's place is the driver's number for it.
_INTERLEAVES, _SWIZZLES, _PROMOTIONS = (0, 16, 32), (0, 32, 64, 128), (0, 64, 128, 256)
_MOST_AXES, _MOST_EXTENT, _STRIDE_LIMIT, _MOST_BOX, _MOST_STEP = 5, 1 << 31, 1 << 40, 256, 8
_PLAIN = {int, bool, type(None)}


def tiling(
    context: Context, element: Any, shape: Extents, strides: Any, box: Any, options: tuple[Any, ...]
) -> tuple[bytes, int]:
    """Return the packed description, and the alignment that the array's address needs.

    `options` are the constructor's.
    """
    # Only for these, because equal keys must mean the same, and 2.0 == 2.
    if type(box) is tuple and {*map(type, box + options)} <= _PLAIN:
        return _known(context, element, shape, strides, box, options)
    return _tiling(context, element, shape, strides, box, options)


def _tiling(
    context: Context, element: Any, shape: Extents, strides: Any, box: Any, options: tuple[Any, ...]
) -> tuple[bytes, int]:
    name, size = element.name, element.itemsize
    swizzle, steps, interleave, promotion, fill_nan, tf32 = options
    swizzle = _checks.one_of(swizzle, _SWIZZLES, "swizzle", "0, 32, 64 or 128 bytes")
    interleave = _checks.one_of(interleave, _INTERLEAVES, "interleave", "0, 16 or 32 bytes")
    promotion = _checks.one_of(promotion, _PROMOTIONS, "l2_promotion", "0, 64, 128 or 256 bytes")
    kind = _kind(name, size, _checks.flag(fill_nan, "fill_nan"), _checks.flag(tf32, "tf32"))
    rank, alignment = len(shape), max(interleave, 16)
    _check_shape(shape, interleave)
    strides = _outer_strides(shape, strides or c_strides(shape, size), size, alignment)
    box = _per_axis(box, "box", shape, _MOST_BOX)
    steps = (1,) * rank if steps is None else _per_axis(steps, "steps", shape, _MOST_STEP)
    _check_rows(box[-1], size, steps[-1], swizzle, interleave)
    _check_room(context, box, steps, size)

    def packed(values: Extents, count: int = _MOST_AXES) -> Extents:
        return (*reversed(values), *[0] * (count - len(values)))

    codes = _INTERLEAVES.index(interleave), _SWIZZLES.index(swizzle), _PROMOTIONS.index(promotion)
    axes = *packed(shape), *packed(strides, _MOST_AXES - 1), *packed(box), *packed(steps)
    return TILING.pack(kind, rank, *codes, bool(fill_nan), *axes), alignment


_known = functools.lru_cache(maxsize=1024)(_tiling)


def misaligned(address: int, alignment: int) -> IllegalArgumentException:
    return IllegalArgumentException(
        f"a tensor map's array must start at a multiple of {alignment} bytes, and this starts "
        f"{address % alignment} past one; move the view's start, or copy it with "
        "CudaBuffer.from_array"
    )


def _kind(name: str, size: int, fill_nan: bool, tf32: bool) -> int:
    if size not in _BITS:
        raise IllegalArgumentException(
            f"a tensor map's elements have 1, 2, 4 or 8 bytes, and {name} has {size}; view() the "
            "array as a type of such a size"
        )
    if fill_nan and name not in _FLOATS:
        raise IllegalArgumentException(
            f"fill_nan is for {', '.join(_FLOATS)}, not {name}; leave it out to fill with zeros"
        )
    if tf32 and name != "float32":
        raise IllegalArgumentException(f"tf32 is for float32, not {name}; leave it out")
    return _TENSOR_FLOAT32 if tf32 else _TYPES.get(name, _BITS[size])


def _check_shape(shape: Extents, interleave: int) -> None:
    fewest = 3 if interleave else 1
    if not fewest <= len(shape) <= _MOST_AXES:
        raise IllegalArgumentException(
            f"a tensor map{' with interleave' * bool(interleave)} has {fewest} to {_MOST_AXES} "
            f"axes, and the shape {shape} has {len(shape)}; reshape the array"
        )
    if not all(0 < extent <= _MOST_EXTENT for extent in shape):
        raise IllegalArgumentException(
            f"each axis of a tensor map has 1 to {_MOST_EXTENT} elements, and the shape is "
            f"{shape}; map a view or a reshaped array within that"
        )


def _outer_strides(shape: Extents, strides: Extents, size: int, alignment: int) -> Extents:
    if shape[-1] > 1 and strides[-1] != size:
        raise IllegalArgumentException(
            f"a tensor map's last axis must be contiguous, with a stride of {size} bytes, and it "
            f"has {strides[-1]}; copy the array with CudaBuffer.from_array"
        )
    # Nothing steps along an axis of one element, so any stride that the driver takes will do.
    outer = [step if n > 1 else alignment for n, step in zip(shape[:-1], strides, strict=False)]
    for axis, stride in enumerate(outer):
        if stride % alignment:
            padded = -(-shape[-1] * size // alignment) * alignment // size
            raise IllegalArgumentException(
                f"a tensor map's strides must be multiples of {alignment} bytes, and axis {axis} "
                f"has {stride}; allocate rows of {padded} elements, and map [..., :{shape[-1]}]"
            )
        if not 0 <= stride < _STRIDE_LIMIT:
            raise IllegalArgumentException(
                f"a tensor map's strides must be from 0 to under {_STRIDE_LIMIT} bytes, and axis "
                f"{axis} has {stride}; copy the array with CudaBuffer.from_array"
            )
    return tuple(outer)


def _per_axis(given: Any, what: str, shape: Extents, most: int) -> Extents:
    values = given if isinstance(given, tuple | list) else (given,)
    if len(values) != len(shape):
        raise IllegalArgumentException(
            f"{what} is {reprlib.repr(given)} and the array's shape {shape}; give a tuple with a "
            "number for each axis, in that order"
        )
    return tuple(_checks.integer(n, f"{what}[{axis}]", 1, most) for axis, n in enumerate(values))


def _check_rows(extent: int, size: int, step: int, swizzle: int, interleave: int) -> None:
    row = f"the box's last axis has {extent} x {size} = {extent * size} bytes"
    if interleave == 32 and swizzle != 32:
        raise IllegalArgumentException(f"interleave=32 needs swizzle=32, not {swizzle}; use that")
    if extent * size % 16:
        raise IllegalArgumentException(
            f"{row}, which must be a multiple of 16; use a multiple of {16 // size} elements"
        )
    if interleave:
        return
    if 0 < swizzle < extent * size:
        raise IllegalArgumentException(
            f"{row}, and swizzle={swizzle} allows {swizzle}; use at most {swizzle // size} elements"
        )
    if step != 1:
        raise IllegalArgumentException(
            f"without interleave the last axis takes no step, and steps ends in {step}; make it 1"
        )


def _check_room(context: Context, box: Extents, steps: Extents, size: int) -> None:
    needed = size * math.prod(-(-extent // step) for extent, step in zip(box, steps, strict=True))
    most = context.backend.attribute(DeviceAttributes.ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)
    if needed > most:
        raise IllegalArgumentException(
            f"the box {box} takes {needed} bytes, and a block has at most {most} of shared memory; "
            f"use a smaller box{models.roomier(context.backend, needed)}"
        )
