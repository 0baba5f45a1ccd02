"""Algorithms that keep some elements, in order.

Each result is as long as the input. Its first `count` elements are set, where `count` is a buffer
of one int64, so that the call need not wait.
"""

from __future__ import annotations

from typing import Any

from numpy.typing import DTypeLike

from ._arrays import Array, Kind, dtype_of
from ._call import Call, Result, Values, several, text
from ._fold import default_total, folding
from ._plans import planned
from ._policy import ExecutionPolicy
from ._program import Program, remembered
from ._scan import mailboxes
from ._source import Operator, Value
from ._tiling import Target, count_bytes, staged
from ._types import kind_of, words


@planned
def select(
    policy: ExecutionPolicy,
    data: Any,
    predicate: str,
    *,
    out: tuple[Any, Any] | None = None,
    values: Values = None,
) -> tuple[Any, Any]:
    """Keep the elements that pass a test, in order.

        kept, count = select(policy, data, "x > 0")
        print(kept[: count.item()].to_array())

    Args:
        policy: The `ExecutionPolicy`, whose stream the work is queued on.
        data: The array to select from. It is left as it is.
        predicate: A test of the element `x`.
        out: A pair of arrays for the results, or None for new buffers.
        values: Numbers and device arrays, by the names that the C++ uses.

    Returns:
        `(kept, count)`. `kept` is as long as `data`, and `count` is one int64 on the device, which
        says how many of its elements are set.
    """
    return _keep(Call(policy, values), data, text(predicate, "predicate"), None, out)


@planned
def unique(
    policy: ExecutionPolicy,
    data: Any,
    *,
    equal: str | None = None,
    out: tuple[Any, Any] | None = None,
    values: Values = None,
) -> tuple[Any, Any]:
    """Keep the first of each run of equal neighbours. Sort first to get what `np.unique` gives.

    Args:
        policy: The `ExecutionPolicy`, whose stream the work is queued on.
        data: The array to select from. It is left as it is.
        equal: A test of neighbours `a` and `b`. None for `a == b`, with NaNs equal to one
            another. Records need one.
        out: A pair of arrays for the results, or None for new buffers.
        values: Numbers and device arrays, by the names that the C++ uses.

    Returns:
        `(kept, count)`. `kept` is as long as `data`, and `count` is one int64 on the device, which
        says how many of its elements are set.
    """
    return _keep(Call(policy, values), data, None, equal, out)


@planned
def reduce_by_key(
    policy: ExecutionPolicy,
    keys: Any,
    items: Any,
    op: str = "a + b",
    *,
    equal: str | None = None,
    out: tuple[Any, Any, Any] | None = None,
    dtype: DTypeLike | None = None,
    values: Values = None,
) -> tuple[Any, Any, Any]:
    """Combine the items of each run of equal neighbouring keys, in order.

    Args:
        policy: The `ExecutionPolicy`, whose stream the work is queued on.
        keys: The array whose runs are the groups. For one group to a key, `sort_by_key` first.
        items: An array with one element for each key.
        op: An associative expression in `a` and `b`.
        equal: A test of neighbours `a` and `b`. None for `a == b`, with NaNs equal to one
            another. Records need one.
        out: A triple of arrays for the results, or None for new buffers.
        dtype: The type to accumulate in and return. None for that of `items`, but 64 bits for a
            sum of booleans or of 8-bit or 16-bit integers, where `out` may decide too.
        values: Numbers and device arrays, by the names that the C++ uses.

    Returns:
        `(keys, totals, count)`: each run's first key and its total, in arrays as long as the input,
        and one int64 on the device, which says how many of their elements are set.
    """
    call, op = Call(policy, values), text(op, "op")
    given = several(out, 3, "a triple, for the keys, the totals and the count")
    first, second = call.read(keys, "keys"), call.read(items, "items")
    second.require_count(first.count, "one for each key")
    kept = _room(call, given[0], first)
    room = None if given[1] is None else call.write(given[1], "out[1]")
    total = (
        default_total(second.dtype, op, room.dtype if room else None)
        if dtype is None
        else dtype_of(dtype)
    )
    why = "as items has", "to accumulate in its type, say so with dtype="
    totals = call.fitted(given[1], room, first.count, total, *why)
    count = call.index(given[2], "out[2]", "the count")
    fold = second.kind, totals.kind, op, dtype is not None or given[1] is not None
    _compact(call, first, second, None, equal, kept, totals, count, fold)
    return kept.result, totals.result, count.result


def _keep(
    call: Call, data: Any, predicate: str | None, equal: str | None, out: Any
) -> tuple[Any, Any]:
    given = several(out, 2, "a pair, for the elements and the count")
    array = call.read(data, "data")
    kept, count = _room(call, given[0], array), call.index(given[1], "out[1]", "the count")
    _compact(call, array, None, predicate, equal, kept, None, count, None)
    return kept.result, count.result


def _room(call: Call, given: Any, source: Array) -> Result:
    why = f"in case all of {source.what} is kept", f"it must have the type of {source.what}"
    return call.output(given, "out[0]", source.count, source.dtype, *why)


#: The items, their totals, `op`, and whether the caller chose the totals' type.
_Fold = tuple[Kind, Kind, str, bool]


def _compact(
    call: Call,
    data: Array,
    items: Array | None,
    predicate: str | None,
    equal: str | None,
    kept: Result,
    totals: Result | None,
    count: Result,
    fold: _Fold | None,
) -> None:
    equal, size = None if equal is None else text(equal, "equal"), count_bytes(data.count)
    program = _program(
        call.target, data.kind, kept.kind, count.kind, size, predicate, equal, fold, call.values
    )
    tiles = -(-data.count // program.tile) or 1
    mail = mailboxes(call, tiles, size // 4 + (words(totals.kind[0]) if totals else 0))
    inputs = data.buffer, items and items.buffer, data.count
    outputs = kept.buffer, totals and totals.buffer, count.buffer
    call.launch(program, "compact", tiles, *inputs, mail, *outputs)


@remembered
def _program(
    target: Target,
    data: Kind,
    out: Kind,
    count: Kind,
    count_size: int,
    predicate: str | None,
    equal: str | None,
    fold: _Fold | None,
    values: tuple[Value, ...],
) -> Program:
    dtype = data[0]
    if predicate is not None:
        operators = [Operator("predicate", predicate, {"x": dtype}, bool)]
    else:
        if equal is None:
            equal = "a == b || (a != a && b != b)" if kind_of(dtype) in "fc" else "a == b"
        operators = [Operator("equal", equal, {"a": dtype, "b": dtype}, bool)]
    arrays = {"Data": data, "Out": out, "Counts": count, "Items": data, "Totals": data}
    sizes = [dtype.itemsize]
    if fold:
        items, totals, op, is_chosen = fold
        operators += folding(
            {"x": items[0]}, totals[0], op, None, is_chosen, "transform them first"
        )
        arrays |= {"Items": items, "Totals": totals}
        sizes += [items[0].itemsize, totals[0].itemsize]
    constants = {"RUNS": predicate is None, "REDUCES": bool(fold), "COUNT_BYTES": count_size}
    return Program(
        target, "compact.cu", staged(target, *sizes), operators, values, arrays, constants
    )
