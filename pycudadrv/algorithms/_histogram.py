"""`histogram`."""

from __future__ import annotations

from typing import Any

from ._arrays import Kind
from ._bins import CHUNK_BYTES, checked_bins
from ._call import Call
from ._plans import planned
from ._policy import ExecutionPolicy
from ._program import Program, remembered
from ._source import Operator
from ._tiling import Target, in_registers, most_shared
from ._types import INDEX, DType


@planned
def histogram(
    policy: ExecutionPolicy,
    data: Any,
    bins: int,
    range: tuple[float, float],
    *,
    out: Any = None,
) -> Any:
    """Return how many elements fall in each bin, as the int64 counts of `np.histogram`.

    A bin has its left edge, and the last has its right edge too. NaN and what is out of range are
    left out.

    Args:
        policy: The `ExecutionPolicy`, whose stream the work is queued on.
        data: An array of booleans, integers or floats.
        bins: The number of bins, from 1 to 2**24. They have equal widths.
        range: The finite ends `(low, high)`.
        out: An array of one int64 for each bin, which is overwritten. None for a new buffer.

    Raises:
        IllegalArgumentException: `data` holds another type, `bins` or `range` is not as above, or
            NumPy cannot make that many distinct edges for the type of `data`.
    """
    call = Call(policy, None)
    array = call.read(data, "data")
    plan = checked_bins(array.dtype, bins, range)
    number, size = plan.number, plan.edge.itemsize
    result = call.output(out, "out", number, INDEX, "one for each bin", "a count has 64 bits")
    # As in histogram.cu. One-byte elements are counted by value, in memory of a fixed size.
    shared = (number + 1) * size + (number + 2) * 4
    if array.dtype.itemsize == 1 or shared > most_shared(call.target.device):
        shared = 0
    program = _program(
        call.target, array.kind, plan.edge, plan.estimates, bool(plan.bounds), bool(shared)
    )
    # Atomics need aligned words.
    is_aligned = result.kind[1] >= INDEX.itemsize
    counts = result.buffer if is_aligned else call.scratch(number * INDEX.itemsize)
    edges, each = call.scratch((number + 1) * size), CHUNK_BYTES // size
    for index, chunk in enumerate(plan.chunks):
        threads = min(each, number + 1 - index * each)
        call.assist(program, "start_histogram", threads, edges, counts, number, index * each, chunk)
    if array.count:
        rest = plan.low, plan.scale, *(plan.bounds or (0, 0))
        call.count(program, "histogram", array, shared, edges, counts, number, *rest)
    if not is_aligned:
        call.copy(result.buffer, counts)
    return result.result


@remembered
def _program(
    target: Target, data: Kind, edge: DType, estimates: bool, bounded: bool, in_shared: bool
) -> Program:
    widen = Operator("widen", "x", {"x": data[0]}, edge, is_users=False)
    constants = {
        "EDGE_BYTES": edge.itemsize,
        "CHUNK_EDGES": CHUNK_BYTES // edge.itemsize,
        "ESTIMATES": estimates,
        "BOUNDED": bounded,
        "IN_SHARED": in_shared,
    }
    tiling = in_registers(target, "histogram", data[0].itemsize)
    return Program(target, "histogram.cu", tiling, [widen], (), {"Data": data}, constants)
