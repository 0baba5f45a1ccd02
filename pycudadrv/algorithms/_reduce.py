"""Reductions."""

from __future__ import annotations

from typing import Any

from numpy.typing import DTypeLike

from .. import CudaBuffer, IllegalArgumentException
from ._call import FEW_TILES, Call, Values, text
from ._fold import Fold
from ._plans import planned
from ._policy import ExecutionPolicy
from ._program import Program

# Not taken from the device, so that every device adds in the same order.
MOST_BLOCKS = 4096
_COUNTER_BYTES = 16  # As in reduce.cuh.


@planned
def reduce(
    policy: ExecutionPolicy,
    data: Any,
    op: str = "a + b",
    *,
    init: Any = None,
    out: Any = None,
    dtype: DTypeLike | None = None,
    values: Values = None,
) -> Any:
    """Combine `init` and then all the elements, in order, into an array of one element.

    A floating-point total has the same bits on every run. `item()` waits for it and reads it.

    Args:
        policy: The `ExecutionPolicy`, whose stream the work is queued on.
        data: The array to combine.
        op: An associative expression in `a` and `b`. It need not commute.
        init: A number, a tuple for a record, or a device array of one element. None for none.
        out: An array of one element of the result's type, or `init` itself. None for a new buffer.
        dtype: The type to accumulate in and return. None for that of `data`, but 64 bits for a
            sum of booleans or of 8-bit or 16-bit integers, where `out` may decide too.
        values: Numbers and device arrays, by the names that the C++ uses.

    Raises:
        IllegalArgumentException: `data` is empty and there is no `init`.
    """
    return _reduce(policy, data, None, op, None, init, out, dtype, values)


@planned
def transform_reduce(
    policy: ExecutionPolicy,
    data: Any,
    op: str,
    transform: str,
    *,
    other: Any = None,
    init: Any = None,
    out: Any = None,
    dtype: DTypeLike | None = None,
    values: Values = None,
) -> Any:
    """Transform each element, and combine the results as `reduce` does, with no array between.

        dot = transform_reduce(policy, x, "a + b", "a * b", other=y)

    Args:
        policy: The `ExecutionPolicy`, whose stream the work is queued on.
        data: The array whose elements are `x`, or with `other` are `a`.
        op: An associative expression in `a` and `b`, which are transformed values or their totals.
        transform: An expression in `x`, or with `other` in `a` and `b`.
        other: An array of the same length, whose elements are `b`. It must have the type of
            `data`, unless `dtype` or `out` is given.
        init: As for `reduce`. It is not transformed.
        out: An array of one element, or `init` itself. None for a new buffer.
        dtype: The type to accumulate in and return. None for that of `out`, or else of `data`,
            but 64 bits for a sum where `data` has booleans or 8-bit or 16-bit integers.
        values: Numbers and device arrays, by the names that the C++ uses.

    Raises:
        IllegalArgumentException: `data` is empty and there is no `init`.
    """
    return _reduce(policy, data, other, op, text(transform, "transform"), init, out, dtype, values)


def _reduce(
    policy: ExecutionPolicy,
    data: Any,
    other: Any,
    op: str,
    transform: str | None,
    init: Any,
    out: Any,
    dtype: Any,
    values: Values,
) -> Any:
    call = Call(policy, values)
    fold = Fold(call, "reduce", data, text(op, "op"), transform, init, out, dtype, other)
    if init is None and not fold.data.count:
        raise IllegalArgumentException("data is empty, so there is no total; give init=")
    result = call.empty((1,), fold.dtype) if fold.out is None else fold.out
    program, source, count = fold.program, fold.data.buffer, fold.data.count
    rest = fold.other, result, *fold.init
    run_reduction(call, program, "reduce", source, count, fold.dtype.itemsize, *rest)
    return result if out is None else out


def run_reduction(
    call: Call,
    program: Program,
    kernel: str,
    data: CudaBuffer,
    count: int,
    size: int,
    *rest: object,
) -> None:
    """Launch a kernel that uses reduce.cuh, for totals of `size` bytes."""
    tiles = -(-count // program.tile) or 1
    each = tiles if tiles <= FEW_TILES else -(-tiles // MOST_BLOCKS)
    # Each of a block's warps takes a run of elements in a row.
    blocks, run = -(-tiles // each), each * 32 * program.items
    partials = call.scratch(_COUNTER_BYTES + blocks * size, _COUNTER_BYTES) if blocks > 1 else None
    call.launch(program, kernel, blocks, data, count, run, partials, *rest)
