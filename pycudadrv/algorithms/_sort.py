"""Stable merge sorts, in place. Each needs scratch memory as large as its arrays."""

from __future__ import annotations

from typing import Any

from .._common.tracing import untraced
from ._arrays import Array
from ._call import Call, Values, text
from ._order import LESS, SELF_SPLITTING_TILES, merging_program
from ._policy import ExecutionPolicy


@untraced
def sort(policy: ExecutionPolicy, keys: Any, compare: str = LESS, *, values: Values = None) -> None:
    """Sort `keys` so that `compare` is never true of an element `a` and an earlier one `b`."""
    call = Call(policy, values)
    _sort(call, call.write(keys, "keys"), None, compare)


@untraced
def sort_by_key(
    policy: ExecutionPolicy, keys: Any, items: Any, compare: str = LESS, *, values: Values = None
) -> None:
    """Sort `keys`, and move each of `items`, which may have any dtype, with its key."""
    call = Call(policy, values)
    first, second = call.write(keys, "keys"), call.write(items, "items")
    second.require_count(first.count, "one for each key")
    _sort(call, first, second, compare)


def _sort(call: Call, keys: Array, items: Array | None, compare: str) -> None:
    kinds, count = (keys.kind, items and items.kind), keys.count
    program = merging_program(call.target, "sort", *kinds, text(compare, "compare"), call.values)
    if count < 2:
        return
    tiles = -(-count // program.tile)
    passes = (tiles - 1).bit_length()
    data = source = keys.buffer, items and items.buffer
    splits = call.scratch(8 * tiles) if tiles > SELF_SPLITTING_TILES else None
    if passes:
        target = (
            call.scratch(keys.end - keys.start),
            items and call.scratch(items.end - items.start),
        )
        if passes % 2:  # So that the last pass ends in the caller's arrays.
            source, target = target, source
    call.launch(program, "sort_tiles", tiles, *data, count, *source)
    for number in range(passes):
        if splits:
            call.assist(program, "split_pass", tiles, source[0], count, number, splits)
        call.launch(program, "merge_pass", tiles, *source, count, number, splits, *target)
        source, target = target, source
