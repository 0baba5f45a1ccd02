"""Stable merges of sorted arrays: of equal keys, those on the left come first."""

from __future__ import annotations

from typing import Any, NamedTuple

from .. import CudaBuffer
from ._arrays import Array, Kind, common
from ._call import Call, Values, several, text
from ._order import LESS, merging_program, stores_splits
from ._plans import planned
from ._policy import ExecutionPolicy


class _Sides(NamedTuple):
    """Keys, or the items that go with them."""

    left: CudaBuffer | None = None
    right: CudaBuffer | None = None
    out: CudaBuffer | None = None
    kind: Kind | None = None


@planned
def merge(
    policy: ExecutionPolicy,
    left: Any,
    right: Any,
    compare: str = LESS,
    *,
    out: Any = None,
    values: Values = None,
) -> Any:
    """Return the elements of two sorted arrays in one. Of equal elements, the left come first.

    Args:
        policy: The `ExecutionPolicy`, whose stream the work is queued on.
        left: An array that is sorted by `compare`. If it is not, no element is lost, but they come
            in no set order.
        right: Another, of the same type.
        compare: An expression that is true if `a` goes before `b`.
        out: An array as long as both together, or None for a new buffer.
        values: Numbers and device arrays, by the names that the C++ uses.
    """
    call = Call(policy, values)
    first, second = call.read(left, "left"), call.read(right, "right")
    keys = _sides(call, first, second, out, "out")
    _merge(call, keys, _Sides(), first.count, second.count, compare)
    return keys.out if out is None else out


@planned
def merge_by_key(
    policy: ExecutionPolicy,
    left_keys: Any,
    left_items: Any,
    right_keys: Any,
    right_items: Any,
    compare: str = LESS,
    *,
    out: tuple[Any, Any] | None = None,
    values: Values = None,
) -> tuple[Any, Any]:
    """Merge two sorted arrays of keys as `merge` does, with their items. Return `(keys, items)`.

    Args:
        policy: The `ExecutionPolicy`, whose stream the work is queued on.
        left_keys: An array that is sorted by `compare`, as for `merge`.
        left_items: An array of any dtype, with one element for each left key.
        right_keys: Another sorted array, of the type of `left_keys`.
        right_items: One element for each right key, of the type of `left_items`.
        compare: An expression that is true if the key `a` goes before the key `b`.
        out: A pair of arrays, each as long as both sides together, or None for new buffers.
        values: Numbers and device arrays, by the names that the C++ uses.
    """
    call = Call(policy, values)
    out_keys, out_items = several(out, 2, "a pair, for the keys and the items")
    first, second = call.read(left_keys, "left_keys"), call.read(right_keys, "right_keys")
    left, right = call.read(left_items, "left_items"), call.read(right_items, "right_items")
    left.require_count(first.count, "one for each key")
    right.require_count(second.count, "one for each key")
    keys = _sides(call, first, second, out_keys, "out[0]")
    items = _sides(call, left, right, out_items, "out[1]")
    _merge(call, keys, items, first.count, second.count, compare)
    return keys.out if out_keys is None else out_keys, items.out if out_items is None else out_items


def _sides(call: Call, left: Array, right: Array, out: Any, what: str) -> _Sides:
    right.require_dtype(left.dtype, f"it must have the type of {left.what}")
    count, kind = left.count + right.count, common(left.kind, right.kind)
    why = f"as {left.what} and {right.what} have together", f"it must have the type of {left.what}"
    target = call.output(out, what, count, left.dtype, *why)
    return _Sides(left.buffer, right.buffer, target.buffer, common(kind, target.kind))


def _merge(call: Call, keys: _Sides, items: _Sides, left: int, right: int, compare: str) -> None:
    compare = text(compare, "compare")
    program = merging_program(call.target, "merge", keys.kind, items.kind, compare, call.values)
    tiles = -(-(left + right) // program.tile)
    splits = call.scratch(8 * tiles) if stores_splits(tiles, compare, call.values) else None
    runs = keys.left, left, keys.right, right, splits
    if splits is not None:
        call.assist(program, "split_merge", tiles, *runs)
    if tiles:
        call.launch(program, "merge", tiles, *runs, items.left, items.right, keys.out, items.out)
