"""The radix sort, for plain numbers in ascending or descending order."""

from __future__ import annotations

import numpy as np

from .. import CudaBuffer
from ._arrays import ALIGNED, Array, Kind
from ._call import Call
from ._order import DIRECTIONS
from ._program import Program, remembered
from ._source import Value
from ._tiling import DIGITS, Target, by_digit, count_bytes
from ._types import INDEX, fraction_bits, kind_of

#: By the size of a key, the length from which this is quicker than the merge sort on an H200.
SHORTEST = {1: 1 << 17, 2: 1 << 17, 4: 1 << 18, 8: 1 << 21}
_WIDEST_ITEM = 16


def radix_program(
    call: Call, keys: Array, items: Array | None, indices: Kind | None, compare: str
) -> Program | None:
    """Return the program for this sort, or None if it is one for the merge sort."""
    if keys.count < SHORTEST.get(keys.dtype.itemsize, np.inf):
        return None
    kinds = keys.kind, items and items.kind, indices
    return _program(call.target, *kinds, compare, count_bytes(keys.count), call.values)


@remembered
def _program(
    target: Target,
    keys: Kind,
    items: Kind | None,
    indices: Kind | None,
    compare: str,
    count_size: int,
    values: tuple[Value, ...],
) -> Program | None:
    dtype, descending = keys[0], DIRECTIONS.get(compare.replace(" ", ""))
    if indices:
        items = np.dtype(f"u{count_size}"), ALIGNED
    item_size = items[0].itemsize if items else 0
    if descending is None or kind_of(dtype) not in "biuf" or item_size > _WIDEST_ITEM:
        return None
    if not (tiling := by_digit(target, dtype.itemsize, item_size)):
        return None
    arrays = {"Keys": keys, "Items": items or keys, "Indices": indices or (INDEX, ALIGNED)}
    constants = {
        "BY_KEY": bool(items),
        "INDICES": bool(indices),
        "DESCENDING": descending,
        "IS_SIGNED": dtype.kind == "i",
        "FRACTION_BITS": fraction_bits(dtype),
        "COUNT_BYTES": count_size,
    }
    return Program(target, "radix.cu", tiling, [], values, arrays, constants)


def radix_sort(call: Call, program: Program, keys: Array, items: Array | None) -> None:
    own = keys.buffer, items.buffer if items else None
    spare = call.scratch(keys.nbytes), call.scratch(items.nbytes) if items else None
    passes, state = keys.dtype.itemsize, _count_digits(call, program, keys)
    tiles = -(-keys.count // program.tile)
    if passes == 1:
        call.launch(program, "copy_tiles", tiles, *own, keys.count, *spare)
        own, spare = spare, own
    for number in range(passes):
        call.launch(program, "sort_pass", tiles, *own, keys.count, number, state, *spare, None)
        own, spare = spare, own


def radix_argsort(call: Call, program: Program, keys: Array, out: CudaBuffer) -> None:
    passes, count = keys.dtype.itemsize, keys.count
    # The first pass reads only the keys, and the last writes only `out`.
    spares = [
        (call.scratch(keys.nbytes), call.scratch(count * count_bytes(count)))
        for _ in range(min(passes - 1, 2))
    ]
    state, tiles = _count_digits(call, program, keys), -(-count // program.tile)
    source: tuple[CudaBuffer | None, ...] = keys.buffer, None
    for number in range(passes):
        target = spares[number % 2] if number < passes - 1 else (None, None)
        call.launch(program, "sort_pass", tiles, *source, count, number, state, *target, out)
        source = target


def _count_digits(call: Call, program: Program, keys: Array) -> CudaBuffer:
    """Return the `state` of radix.cu, ready for the first pass."""
    passes, tiles = keys.dtype.itemsize, -(-keys.count // program.tile)
    row = DIGITS * count_bytes(keys.count)
    state = call.scratch((passes + tiles) * row, cleared=passes * row)
    call.count(program, "count_digits", keys, 0, state)
    return state
