"""Segments, as the generated kernel takes them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import CudaDevice, IllegalArgumentException
from .._checks import refusal
from .._common.arrays import is_array, opened

#: Leaves room in a 64-bit offset for a stride and for a wavefront's sum of lengths.
_LONGEST = 1 << 59
#: The kernel's template arguments, from the fastest to the one that takes any segments.
INSTANCES = "int, true", "int, false", "long long, false"
GENERAL = len(INSTANCES) - 1


class Segment(NamedTuple):
    """The four arguments that describe one index; see segment.cuh."""

    first: int
    step: int
    list: Any
    length: int

    @property
    def kind(self) -> int:
        """The first of `INSTANCES` that can compute its values."""
        span = self.step * (self.length - 1)
        if self.list is not None or max(abs(self.first), abs(self.first + span), abs(span)) >> 31:
            return GENERAL
        return int(self.step != 1)


def segment(given: Any, index: str, device: CudaDevice, stream: Any) -> Segment:
    what = f"the segment of {index!r}"
    if isinstance(given, range):
        return _of_range(given, what)
    if isinstance(given, np.ndarray) or not is_array(given):
        wanted = "a range, or integers on the device from CudaBuffer.from_array(device, array)"
        raise refusal(what, wanted, given)
    buffer, address = opened(given, what, stream, device)
    dtype, shape = buffer.dtype, buffer.shape
    if dtype is None or shape is None or dtype.kind not in "iu" or len(shape) != 1:
        held = "is untyped" if dtype is None else f"holds {dtype} in the shape {shape}"
        raise IllegalArgumentException(
            f"{what} {held}; pass integers in one dimension, or reinterpret it with view()"
        )
    if buffer.device != device:
        raise IllegalArgumentException(
            f"{what} is on {buffer.device} and the kernel on {device}; copy it over"
        )
    if address % dtype.itemsize:
        raise IllegalArgumentException(f"{what} is not aligned for {dtype}; move its start")
    return Segment(0, dtype.itemsize * (-1 if dtype.kind == "i" else 1), buffer, shape[0])


def with_arrays(
    parts: tuple[Any, ...], positions: tuple[int, ...], given: Sequence[Any]
) -> tuple[Any, ...]:
    """Return the segments' arguments `parts`, with the arrays at those positions of `given`."""
    filled = list(parts)
    for position in positions:
        filled[4 * position + 2] = given[position]
    return tuple(filled)


def _of_range(values: range, what: str) -> Segment:
    if not values:
        return Segment(0, 1, None, 0)
    first, last = values[0], values[-1]
    length = (last - first) // values.step + 1  # len() stops at sys.maxsize.
    if length > _LONGEST or not all(-(1 << 63) <= end < 1 << 63 for end in (first, last)):
        raise refusal(what, "at most 2**59 values that each fit a long long", values)
    # The kernel multiplies modulo 2**64 too.
    step = (values.step + (1 << 63)) % (1 << 64) - (1 << 63)
    return Segment(first, step if length > 1 else 1, None, length)
