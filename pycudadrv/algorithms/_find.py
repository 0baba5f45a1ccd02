"""Searches. Each returns a buffer of one int64 index."""

from __future__ import annotations

from typing import Any

from ._arrays import Kind
from ._call import FEW_TILES, Call, Values, text
from ._order import LESS, comparison
from ._plans import planned
from ._policy import ExecutionPolicy
from ._program import Program, remembered
from ._reduce import run_reduction
from ._source import Operator, Value
from ._tiling import Target, in_registers
from ._types import INDEX, kind_of, words

# About as many as a GPU holds at once: more would only delay the end of a search that succeeded.
_SEARCHING_BLOCKS = 1024


@planned
def find_if(
    policy: ExecutionPolicy, data: Any, predicate: str, *, out: Any = None, values: Values = None
) -> Any:
    """Return the index of the first match, or the length if there is none, as one int64.

    Args:
        policy: The `ExecutionPolicy`, whose stream the work is queued on.
        data: The array to search. The search stops soon after a match.
        predicate: A test of the element `x`, such as `"x > 0"`.
        out: An array of one int64, or None for a new buffer.
        values: Numbers and device arrays, by the names that the C++ uses.
    """
    call, predicate = Call(policy, values), text(predicate, "predicate")
    array = call.read(data, "data")
    index = call.index(out, "out")
    result, kind = index.buffer, index.kind
    program = _find_program(call.target, array.kind, kind, predicate, call.values)
    tiles = -(-array.count // program.tile)
    if tiles <= FEW_TILES:
        call.launch(program, "find_if", 1, array.buffer, array.count, None, result)
    else:
        # Atomics need an aligned word.
        best = result if kind[1] >= INDEX.itemsize else call.scratch(INDEX.itemsize)
        call.assist(program, "start_search", 1, best, array.count)
        blocks = min(tiles, _SEARCHING_BLOCKS)
        call.launch(program, "find_if", blocks, array.buffer, array.count, best, None)
        if best is not result:
            call.assist(program, "end_search", 1, best, result)
    return index.result


@remembered
def _find_program(
    target: Target, data: Kind, out: Kind, predicate: str, values: tuple[Value, ...]
) -> Program:
    operator = Operator("predicate", predicate, {"x": data[0]}, bool)
    tiling = in_registers(target, "find", data[0].itemsize)
    return Program(target, "find.cu", tiling, [operator], values, {"Data": data, "Out": out})


@planned
def min_element(
    policy: ExecutionPolicy,
    data: Any,
    compare: str = LESS,
    *,
    out: Any = None,
    values: Values = None,
) -> Any:
    """Return the index of the first least element, as one int64.

    Args:
        policy: The `ExecutionPolicy`, whose stream the work is queued on.
        data: The array to search. If it is empty, the index is 0.
        compare: A less-than of `a` and `b`. A NaN that it leaves unordered counts as the least.
        out: An array of one int64, or None for a new buffer.
        values: Numbers and device arrays, by the names that the C++ uses.
    """
    return _extreme(Call(policy, values), data, text(compare, "compare"), False, out)


@planned
def max_element(
    policy: ExecutionPolicy,
    data: Any,
    compare: str = LESS,
    *,
    out: Any = None,
    values: Values = None,
) -> Any:
    """Return the index of the first greatest element, as one int64.

    Args:
        policy: The `ExecutionPolicy`, whose stream the work is queued on.
        data: The array to search. If it is empty, the index is 0.
        compare: Still a less-than of `a` and `b`. A NaN that it leaves unordered counts as the
            greatest.
        out: An array of one int64, or None for a new buffer.
        values: Numbers and device arrays, by the names that the C++ uses.
    """
    return _extreme(Call(policy, values), data, text(compare, "compare"), True, out)


def _extreme(call: Call, data: Any, compare: str, greatest: bool, out: Any) -> Any:
    array = call.read(data, "data")
    index = call.index(out, "out")
    program = _extreme_program(call.target, array.kind, index.kind, compare, greatest, call.values)
    size = 4 * words(array.dtype) + INDEX.itemsize
    run_reduction(call, program, "extreme", array.buffer, array.count, size, index.buffer)
    return index.result


@remembered
def _extreme_program(
    target: Target, data: Kind, out: Kind, compare: str, greatest: bool, values: tuple[Value, ...]
) -> Program:
    tiling, arrays = in_registers(target, "reduce", data[0].itemsize), {"Data": data, "Out": out}
    operators = comparison(compare, data[0])
    constants = {"GREATEST": greatest, "HAS_NANS": kind_of(data[0]) == "f"}
    return Program(target, "extreme.cu", tiling, operators, values, arrays, constants)
