"""Algorithms that treat each element, or each index, on its own."""

from __future__ import annotations

from typing import Any, overload

import numpy as np
from numpy.typing import DTypeLike

from .. import IllegalArgumentException
from .._common.arguments import integer
from ._arrays import ALIGNED, Kind, dtype_of
from ._call import Call, Values, text
from ._policy import ExecutionPolicy
from ._program import Program, remembered
from ._source import Operator, Value, conversion_to
from ._tiling import Target, Tiling, in_registers
from ._types import Types

_INDEX = np.dtype(np.int64)
_LONG = -(1 << 63), (1 << 63) - 1
_MOST_BLOCKS = 1 << 30


def single_task(policy: ExecutionPolicy, body: str, *, values: Values = None) -> None:
    """Run the statements `body` once, in one thread."""
    call = Call(policy, values)
    program = _index_program(call.target, text(body, "body"), "", call.values)
    call.launch(program, "for_each_index", 1, 0, 0, 1)


def for_each_index(
    policy: ExecutionPolicy, first: int, last: int, step: int, body: str, *, values: Values = None
) -> None:
    """Run `body` for each `long long x` of `range(first, last, step)`, in no set order."""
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
    operator = Operator("body", body, {index: _INDEX}, None)
    return Program(target, "index.cu", tiling, [operator], values, {})


def for_each(policy: ExecutionPolicy, data: Any, body: str, *, values: Values = None) -> None:
    """Run `body` with `x` as a reference to each element, in no set order."""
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
    ctype = Types()[dtype]
    operator = Operator("body", body, {"x": dtype}, None, access="write" if writable else "read")
    constants = {
        "IN_PLACE": alignment >= ctype.alignment and not ctype.is_packed,
        "WRITABLE": writable,
    }
    tiling = in_registers(target, "each", dtype.itemsize)
    return Program(target, "each.cu", tiling, [operator], values, {"Data": data}, constants)


@overload
def transform(
    policy: ExecutionPolicy,
    data: Any,
    op: str,
    *,
    out: Any = None,
    dtype: DTypeLike | None = None,
    values: Values = None,
) -> Any: ...
@overload
def transform(
    policy: ExecutionPolicy,
    data: Any,
    other: Any,
    op: str,
    *,
    out: Any = None,
    dtype: DTypeLike | None = None,
    values: Values = None,
) -> Any: ...
def transform(  # type: ignore[misc]
    policy: ExecutionPolicy,
    data: Any,
    other: Any = None,
    op: Any = None,
    *,
    out: Any = None,
    dtype: DTypeLike | None = None,
    values: Values = None,
) -> Any:
    """Return `op` of each `x` of `data`, or of each `a` of `data` and `b` of `other`.

    The result has the shape of `data`, and its type unless `dtype` or `out` has another. `out` may
    be an input.
    """
    if op is None:
        other, op = None, other
    call, op = Call(policy, values), text(op, "op")
    first, second = call.read(data, "data"), None
    is_chosen = dtype is not None or out is not None
    if other is not None:
        second = call.read(other, "other")
        second.require_count(first.count, "as data has")
        if not is_chosen:
            second.require_dtype(first.dtype, "to mix types, choose the result's with dtype=")
    kind = first.dtype if dtype is None else dtype_of(dtype), ALIGNED
    if out is not None:
        target = call.write(out, "out", first, second)
        target.require_count(first.count, "as data has")
        if dtype is not None:
            target.require_dtype(kind[0], "leave out dtype=")
        kind, buffer = target.kind, target.buffer
    program = _transform_program(
        call.target, first.kind, second and second.kind, kind, is_chosen, op, call.values
    )
    if out is None:
        out = buffer = call.empty(first.buffer.shape, kind[0])
    if count := first.count:
        inputs = first.buffer, second and second.buffer
        call.launch(program, "transform", -(-count // program.tile), *inputs, buffer, count)
    return out


@remembered
def _transform_program(
    target: Target,
    data: Kind,
    other: Kind | None,
    out: Kind,
    is_chosen: bool,
    op: str,
    values: tuple[Value, ...],
) -> Program:
    operands = {"a": data[0], "b": other[0]} if other else {"x": data[0]}
    operator = Operator("op", op, operands, out[0], conversion_to(out[0], is_chosen))
    arrays = {"Data": data, "Other": other or data, "Out": out}
    tiling = in_registers(target, "transform", *(dtype.itemsize for dtype, _ in arrays.values()))
    return Program(
        target, "transform.cu", tiling, [operator], values, arrays, {"BINARY": bool(other)}
    )
