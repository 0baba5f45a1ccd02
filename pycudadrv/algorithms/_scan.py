"""Scans. `op` must be associative, and `out` may be `data`."""

from __future__ import annotations

from typing import Any

from numpy.typing import DTypeLike

from .. import CudaBuffer
from ._call import Call, Values, text
from ._fold import Fold
from ._plans import planned
from ._policy import ExecutionPolicy
from ._types import words


@planned
def inclusive_scan(
    policy: ExecutionPolicy,
    data: Any,
    op: str = "a + b",
    *,
    init: Any = None,
    out: Any = None,
    dtype: DTypeLike | None = None,
    values: Values = None,
) -> Any:
    """Return the running totals: at each place, `init` and the elements up to that one, combined.

    Args:
        policy: The `ExecutionPolicy`, whose stream the work is queued on.
        data: The array to scan. By default `[3, 1, 4]` gives `[3, 4, 8]`.
        op: An associative expression in `a` and `b`.
        init: A number, a tuple for a record, or a device array of one element. None for none.
        out: An array as long as `data`, or `data` itself. None for a new buffer of its shape.
        dtype: The type to accumulate in and return. None for that of `data`, but 64 bits for a
            sum of booleans or of 8-bit or 16-bit integers, where `out` may decide too.
        values: Numbers and device arrays, by the names that the C++ uses.
    """
    return _scan(Call(policy, values), "inclusive", data, op, None, init, out, dtype)


@planned
def exclusive_scan(
    policy: ExecutionPolicy,
    data: Any,
    op: str = "a + b",
    *,
    init: Any = None,
    out: Any = None,
    dtype: DTypeLike | None = None,
    values: Values = None,
) -> Any:
    """Return the running totals: at each place, `init` and the elements before it, combined.

    Args:
        policy: The `ExecutionPolicy`, whose stream the work is queued on.
        data: The array to scan. By default `[3, 1, 4]` gives `[0, 3, 4]`.
        op: An associative expression in `a` and `b`.
        init: The first result: a number, a tuple for a record, or a device array of one element.
            With None the first result is zero, and does not enter the others.
        out: An array as long as `data`, or `data` itself. None for a new buffer of its shape.
        dtype: The type to accumulate in and return. None for that of `data`, but 64 bits for a
            sum of booleans or of 8-bit or 16-bit integers, where `out` may decide too.
        values: Numbers and device arrays, by the names that the C++ uses.
    """
    return _scan(Call(policy, values), "exclusive", data, op, None, init, out, dtype)


@planned
def transform_inclusive_scan(
    policy: ExecutionPolicy,
    data: Any,
    op: str,
    transform: str,
    *,
    init: Any = None,
    out: Any = None,
    dtype: DTypeLike | None = None,
    values: Values = None,
) -> Any:
    """Transform each element, and return the running totals as `inclusive_scan` does.

    Args:
        policy: The `ExecutionPolicy`, whose stream the work is queued on.
        data: The array to transform and scan.
        op: An associative expression in `a` and `b`.
        transform: An expression in the element `x`.
        init: As for `inclusive_scan`. It is not transformed.
        out: An array as long as `data`, or `data` itself. None for a new buffer of its shape.
        dtype: The type to accumulate in and return. None for that of `out`, or else of `data`,
            but 64 bits for a sum where `data` has booleans or 8-bit or 16-bit integers.
        values: Numbers and device arrays, by the names that the C++ uses.
    """
    call, transform = Call(policy, values), text(transform, "transform")
    return _scan(call, "inclusive", data, op, transform, init, out, dtype)


@planned
def transform_exclusive_scan(
    policy: ExecutionPolicy,
    data: Any,
    op: str,
    transform: str,
    *,
    init: Any = None,
    out: Any = None,
    dtype: DTypeLike | None = None,
    values: Values = None,
) -> Any:
    """Transform each element, and return the running totals as `exclusive_scan` does.

    Args:
        policy: The `ExecutionPolicy`, whose stream the work is queued on.
        data: The array to transform and scan.
        op: An associative expression in `a` and `b`.
        transform: An expression in the element `x`.
        init: As for `exclusive_scan`. It is not transformed.
        out: An array as long as `data`, or `data` itself. None for a new buffer of its shape.
        dtype: The type to accumulate in and return. None for that of `out`, or else of `data`,
            but 64 bits for a sum where `data` has booleans or 8-bit or 16-bit integers.
        values: Numbers and device arrays, by the names that the C++ uses.
    """
    call, transform = Call(policy, values), text(transform, "transform")
    return _scan(call, "exclusive", data, op, transform, init, out, dtype)


def _scan(
    call: Call,
    form: str,
    data: Any,
    op: str,
    transform: str | None,
    init: Any,
    out: Any,
    dtype: Any,
) -> Any:
    fold = Fold(call, form, data, text(op, "op"), transform, init, out, dtype)
    program, source, count = fold.program, fold.data.buffer, fold.data.count
    result = call.empty(source.shape, fold.dtype) if fold.out is None else fold.out
    if tiles := -(-count // program.tile):
        mail = mailboxes(call, tiles, words(fold.dtype))
        call.launch(program, "scan", tiles, source, result, count, mail, *fold.init)
    return result if out is None else out


def mailboxes(call: Call, tiles: int, total_words: int) -> CudaBuffer | None:
    """Return the cleared `mail` of scan.cuh."""
    if tiles == 1:
        return None
    # As in lookback.cuh: a slot for each tile, and two for each group of 32.
    size = 8 * (tiles + 2 * -(-tiles // 32)) * total_words
    return call.scratch(size, cleared=size)
