"""Statements that run once, for each index, or for each element."""

from __future__ import annotations

from typing import Any

from .. import IllegalArgumentException
from .._checks import integer
from ._arrays import Kind
from ._call import Call, Values, text
from ._plans import planned
from ._policy import ExecutionPolicy
from ._program import Program, remembered
from ._source import Operator, Value
from ._tiling import Target, Tiling, in_registers
from ._types import INDEX, CppTypes

_LONG = -(1 << 63), (1 << 63) - 1
_MOST_BLOCKS = 1 << 30


@planned
def single_task(policy: ExecutionPolicy, body: str, *, values: Values = None) -> None:
    """Run some statements once, in one thread.

    Args:
        policy: The `ExecutionPolicy`, whose stream the work is queued on.
        body: C++ statements, such as `"total[0] *= 2;"`.
        values: Numbers and device arrays, by the names that the C++ uses.
    """
    call = Call(policy, values)
    program = _index_program(call.target, text(body, "body"), "", call.values)
    call.launch(program, "for_each_index", 1, 0, 0, 1)


@planned
def for_each_index(
    policy: ExecutionPolicy, first: int, last: int, step: int, body: str, *, values: Values = None
) -> None:
    """Run some statements for each index of `range(first, last, step)`, in no set order.

    Args:
        policy: The `ExecutionPolicy`, whose stream the work is queued on.
        first: The first index.
        last: The end, which is left out.
        step: The distance between indices, which may be negative.
        body: C++ statements, in which the index is `long long x`.
        values: Numbers and device arrays, by the names that the C++ uses.

    Raises:
        IllegalArgumentException: `step` is 0, or a number does not fit a `long long`.
    """
    call = Call(policy, values)
    first, last = integer(first, "first", *_LONG), integer(last, "last", *_LONG)
    if not (step := integer(step, "step", *_LONG)):
        raise IllegalArgumentException("step is 0, so the range would never end; give another")
    count = integer(max(-((first - last) // step), 0), "the number of indices", 0, 1 << 62)
    program = _index_program(call.target, text(body, "body"), "x", call.values)
    if blocks := min(-(-count // program.tile), _MOST_BLOCKS):
        call.launch(program, "for_each_index", blocks, first, step, count)


@remembered
def _index_program(target: Target, body: str, index: str, values: tuple[Value, ...]) -> Program:
    tiling = in_registers(target, "each", 4) if index else Tiling(1, 1)
    operator = Operator("body", body, {index: INDEX}, None)
    return Program(target, "index.cu", tiling, [operator], values, {})


@planned
def for_each(policy: ExecutionPolicy, data: Any, body: str, *, values: Values = None) -> None:
    """Run some statements on each element, in place and in no set order.

    Args:
        policy: The `ExecutionPolicy`, whose stream the work is queued on.
        data: The array. If it is read-only, a body that assigns to `x` does not compile.
        body: C++ statements, in which `x` is a reference to the element, such as `"x += 1;"`.
        values: Numbers and device arrays, by the names that the C++ uses.
    """
    call = Call(policy, values)
    array = call.read(data, "data")
    writable = not array.buffer.is_read_only
    program = _each_program(call.target, array.kind, writable, text(body, "body"), call.values)
    if array.count:
        call.launch(program, "for_each", -(-array.count // program.tile), array.buffer, array.count)


@remembered
def _each_program(
    target: Target, data: Kind, writable: bool, body: str, values: tuple[Value, ...]
) -> Program:
    dtype, alignment = data
    ctype = CppTypes()[dtype]
    operator = Operator("body", body, {"x": dtype}, None, access="write" if writable else "read")
    constants = {
        "IN_PLACE": alignment >= ctype.alignment and not ctype.is_packed,
        "WRITABLE": writable,
    }
    tiling = in_registers(target, "each", dtype.itemsize)
    return Program(target, "each.cu", tiling, [operator], values, {"Data": data}, constants)
