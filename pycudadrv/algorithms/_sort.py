"""Stable sorts, by radix where that is possible and quicker, and otherwise by merging."""

from __future__ import annotations

from typing import Any

from .. import CudaBuffer
from ._arrays import Array
from ._call import Call, Values, text
from ._order import LESS, merging_program, stores_splits
from ._plans import planned
from ._policy import ExecutionPolicy
from ._program import Program
from ._radix import radix_argsort, radix_program, radix_sort
from ._types import INDEX

#: Keys, and the items that go with them.
_Pair = tuple[CudaBuffer, CudaBuffer | None]


@planned
def sort(policy: ExecutionPolicy, keys: Any, compare: str = LESS, *, values: Values = None) -> None:
    """Sort an array in place. The sort is stable, and takes scratch memory as large as the array.

    Args:
        policy: The `ExecutionPolicy`, whose stream the work is queued on.
        keys: The array to sort. NaNs that `compare` leaves unordered go last.
        compare: An expression that is true if `a` goes before `b`; `"a > b"` sorts downwards.
            Unless it is a strict weak order, the same elements come in no set order.
        values: Numbers and device arrays, by the names that the C++ uses.
    """
    call = Call(policy, values)
    _sort(call, call.write(keys, "keys"), None, compare)


@planned
def sort_by_key(
    policy: ExecutionPolicy, keys: Any, items: Any, compare: str = LESS, *, values: Values = None
) -> None:
    """Sort keys in place as `sort` does, and move each item with its key.

    Args:
        policy: The `ExecutionPolicy`, whose stream the work is queued on.
        keys: The array to sort.
        items: An array of any dtype, with one element for each key. It may not overlap `keys`.
        compare: An expression that is true if the key `a` goes before the key `b`, as for `sort`.
        values: Numbers and device arrays, by the names that the C++ uses.
    """
    call = Call(policy, values)
    first, second = call.write(keys, "keys"), call.write(items, "items")
    second.require_count(first.count, "one for each key")
    _sort(call, first, second, compare)


@planned
def argsort(
    policy: ExecutionPolicy,
    keys: Any,
    compare: str = LESS,
    *,
    out: Any = None,
    values: Values = None,
) -> Any:
    """Return the int64 indices of the keys, in the order that `sort` would give them.

    Args:
        policy: The `ExecutionPolicy`, whose stream the work is queued on.
        keys: The array to order. It is left as it is.
        compare: An expression that is true if `a` goes before `b`, as for `sort`.
        out: An array of one int64 for each key, or None for a new buffer.
        values: Numbers and device arrays, by the names that the C++ uses.
    """
    call, compare = Call(policy, values), text(compare, "compare")
    array = call.read(keys, "keys")
    order = call.output(out, "out", array.count, INDEX, "one for each key", "an index has 64 bits")
    if program := radix_program(call, array, None, order.kind, compare):
        radix_argsort(call, program, array, order.buffer)
        return order.result
    kinds = array.kind, order.kind
    program = merging_program(call.target, "sort", *kinds, compare, call.values, True)
    if array.count:
        ends = call.scratch(array.nbytes), order.buffer
        _merge_sort(call, program, compare, array.count, (array.buffer, None), ends)
    return order.result


def _sort(call: Call, keys: Array, items: Array | None, compare: str) -> None:
    compare = text(compare, "compare")
    if program := radix_program(call, keys, items, None, compare):
        radix_sort(call, program, keys, items)
        return
    kinds = keys.kind, items and items.kind
    program = merging_program(call.target, "sort", *kinds, compare, call.values)
    if keys.count > 1:
        data = keys.buffer, items.buffer if items else None
        _merge_sort(call, program, compare, keys.count, data, data)


def _merge_sort(
    call: Call, program: Program, compare: str, count: int, data: _Pair, out: _Pair
) -> None:
    tiles = -(-count // program.tile)
    passes, source = (tiles - 1).bit_length(), out
    splits = call.scratch(8 * tiles) if stores_splits(tiles, compare, call.values) else None
    if passes:
        spare_items = None if out[1] is None else call.scratch(out[1].nbytes)
        target = call.scratch(out[0].nbytes), spare_items
        if passes % 2:  # So that the last pass ends in `out`.
            source, target = target, source
    call.launch(program, "sort_tiles", tiles, *data, count, *source)
    for number in range(passes):
        if splits is not None:
            call.assist(program, "split_pass", tiles, source[0], count, number, splits)
        call.launch(program, "merge_pass", tiles, *source, count, number, splits, *target)
        source, target = target, source
