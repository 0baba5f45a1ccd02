"""NumPy's bins, in the form in which histogram.cu finds an element's."""

from __future__ import annotations

import functools
import math
import numbers
from typing import Any, NamedTuple

import numpy as np

from .. import IllegalArgumentException
from .._checks import integer, refusal, shown
from ._types import DType, kind_of

#: Of edges in one launch. One with over 1024 bytes of arguments takes the host much longer.
CHUNK_BYTES = 960
_MOST_BINS = 1 << 24
_FLOAT, _DOUBLE = np.dtype(np.float32), np.dtype(np.float64)


class Bins(NamedTuple):
    number: int
    edge: DType
    #: The edges, as arguments of CHUNK_BYTES.
    chunks: list[np.void]
    #: Whether `nearest_edge` of histogram.cu works on them, given `low` and `scale`.
    estimates: bool
    low: float
    scale: float
    #: The bits of the least and the greatest element to count, if the edges cannot tell.
    bounds: tuple[int, int] | None


def checked_bins(dtype: DType, bins: Any, ends: Any) -> Bins:
    if kind_of(dtype) not in "biuf" or dtype.itemsize > 8:
        raise IllegalArgumentException(
            f"data holds {dtype}, and a histogram is of real numbers; transform it first"
        )
    number = integer(bins, "bins", 1, _MOST_BINS)
    is_pair = isinstance(ends, tuple | list) or (isinstance(ends, np.ndarray) and ends.ndim == 1)
    if not (is_pair and len(ends) == 2 and all(map(_is_real, ends))):
        raise refusal("range", "a pair of real numbers, such as (0, 1)", ends)
    return _bins(np.dtype(np.uint8) if dtype.kind == "b" else dtype, number, *ends)


def _is_real(end: object) -> bool:
    if isinstance(end, np.generic):
        return kind_of(end.dtype) in "iuf" and end.itemsize <= 8
    return isinstance(end, int | float)


# NumPy's edges depend on the types of the ends too.
@functools.lru_cache(maxsize=16, typed=True)
def _bins(dtype: DType, number: int, low: Any, high: Any) -> Bins:
    edge = _FLOAT if dtype.itemsize <= 2 or dtype == _FLOAT else _DOUBLE
    with np.errstate(all="ignore"):
        exact = _numpy_edges(dtype, number, low, high)
        # Rounding up changes no comparison with an element. The last bin has its right edge.
        edges = exact.astype(edge)
        is_short = np.append(edges[:-1] < exact[:-1], edges[-1] <= exact[-1])
        edges[is_short] = np.nextafter(edges[is_short], edge.type(np.inf))
        scale = 1 / (edges[-1] - edges[0])
        fractions = ((edges - edges[0]) * scale).astype(_FLOAT).clip(0, 1).astype(_DOUBLE)
        # The estimate never falls as an element grows, so it is enough to try it on the edges.
        misses = abs(fractions * number - np.arange(number + 1))
    estimates = number < 1 << 22 and bool((misses < 0.5).all())
    bounds = _bounds(dtype, low, high)
    if bounds and bounds[0] > bounds[1]:  # No element can be in the range.
        edges[:], estimates = np.inf, False
    each = CHUNK_BYTES // edge.itemsize
    chunks = list(np.pad(edges, (0, -edges.size % each)).view([("edges", edge, each)]))
    bits = bounds and (bounds[0] % (1 << 64), bounds[1] % (1 << 64))
    return Bins(number, edge, chunks, estimates, float(edges[0]), float(scale), bits)


def _numpy_edges(dtype: DType, number: int, low: Any, high: Any) -> np.ndarray[Any, Any]:
    if not -math.inf < low <= high < math.inf:
        raise refusal("range", "finite, with its lower end first", (low, high))
    try:
        edges = np.histogram_bin_edges(np.empty(0, dtype), number, (low, high)).astype(_DOUBLE)
        if np.isfinite(edges).all() and (edges[:-1] < edges[1:]).all():
            return edges
    except (TypeError, ValueError, OverflowError):
        pass
    raise IllegalArgumentException(
        f"NumPy has no {number + 1} distinct and finite edges for {dtype} in the range "
        f"{shown((low, high))}; give its ends as np.float64, or else use fewer bins or another "
        "range"
    )


def _bounds(dtype: DType, low: Any, high: Any) -> tuple[int, int] | None:
    """NumPy compares integers with integer ends exactly, and with the edges as float64."""
    if dtype.kind not in "iu" or dtype.itemsize < 8 or low == high:
        return None
    limits = np.iinfo(dtype.name)
    least = max(int(low), limits.min) if isinstance(low, numbers.Integral) else limits.min
    most = min(int(high), limits.max) if isinstance(high, numbers.Integral) else limits.max
    return least, most
