"""Where the elements of a strided region lie. Strides are in bytes."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from .._backend.protocol import Block
from .._native import Region

Extents = tuple[int, ...]


@functools.lru_cache(maxsize=1024)
def c_strides(shape: Extents, itemsize: int) -> Extents:
    strides = []
    for extent in reversed(shape):
        strides.append(itemsize)
        itemsize *= max(extent, 1)
    return tuple(reversed(strides))


@functools.lru_cache(maxsize=1024)
def unless_contiguous(shape: Extents, strides: Extents, itemsize: int) -> Extents | None:
    for extent, stride in zip(reversed(shape), reversed(strides), strict=True):
        if extent > 1 and stride != itemsize and 0 not in shape:
            return strides
        itemsize *= extent
    return None


def strides_of(region: Region) -> Extents:
    """Return the strides of a typed region, also if it is contiguous."""
    return region.strides or c_strides(region.shape or (), region.dtype.itemsize)


def reach(shape: Extents, strides: Sequence[int], itemsize: int) -> tuple[int, int]:
    """Return the lowest byte and the end of the highest, counted from the first element."""
    ends = [(extent - 1) * stride for extent, stride in zip(shape, strides, strict=True)]
    return sum(end for end in ends if end < 0), itemsize + sum(end for end in ends if end > 0)


def span(region: Region) -> tuple[int, int]:
    """Return the addresses between which all of a region lies."""
    if region.strides is None:
        return region.address, region.address + region.length
    low, high = reach(region.shape or (), region.strides, region.dtype.itemsize)
    return region.address + low, region.address + high


def squeezed(shape: Extents) -> Extents:
    return tuple(extent for extent in shape if extent != 1)


def block(target: Region, source: Region) -> Block:
    """Pair the elements of two regions of one size. If both are strided, they have one shape."""
    strided = source if target.strides is None else target
    if strided.strides is None:
        return Block(target.length, ())
    sides = (target.shape, target.strides), (source.shape, source.strides)
    return _block(strided.shape, strided.dtype.itemsize, sides)


@functools.lru_cache(maxsize=1024)
def _block(shape: Extents, width: int, sides: tuple[tuple[Extents, Extents | None], ...]) -> Block:
    shape = squeezed(shape)
    to, start = (
        c_strides(shape, width)
        if strides is None
        else [step for extent, step in zip(extents, strides, strict=True) if extent != 1]
        for extents, strides in sides
    )
    axes: list[tuple[int, int, int]] = []
    for extent, out, into in reversed(list(zip(shape, to, start, strict=True))):
        if not axes and out == into == width:
            width *= extent
        elif axes and (out, into) == (axes[-1][0] * axes[-1][1], axes[-1][0] * axes[-1][2]):
            axes[-1] = (extent * axes[-1][0], *axes[-1][1:])
        else:
            axes.append((extent, out, into))
    return Block(width, tuple(axes))
