"""`transform`."""

from __future__ import annotations

from typing import Any, overload

from numpy.typing import DTypeLike

from ._arrays import ALIGNED, Kind, dtype_of
from ._call import Call, Values, text
from ._plans import planned
from ._policy import ExecutionPolicy
from ._program import Program, remembered
from ._source import Operator, Value, conversion_to
from ._tiling import Target, in_registers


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
@planned  # type: ignore[misc]
def transform(
    policy: ExecutionPolicy,
    data: Any,
    other: Any = None,
    op: Any = None,
    *,
    out: Any = None,
    dtype: DTypeLike | None = None,
    values: Values = None,
) -> Any:
    """Return an operator's value for each element of one array, or for each pair from two.

        transform(policy, data, "x * x")
        transform(policy, data, other, "a + b")

    Args:
        policy: The `ExecutionPolicy`, whose stream the work is queued on.
        data: The array whose elements are `x`, or with `other` are `a`.
        other: An array of the same length, whose elements are `b`. It must have the type of
            `data`, unless `dtype` or `out` is given.
        op: An expression in `x`, or with `other` in `a` and `b`.
        out: An array as long as `data`, or an input itself. None for a new buffer of its shape.
        dtype: The result's type. None for that of `out`, or else of `data`.
        values: Numbers and device arrays, by the names that the C++ uses.
    """
    if op is None:
        other, op = None, other
    call, op = Call(policy, values), text(op, "op")
    first, is_chosen = call.read(data, "data"), dtype is not None or out is not None
    second = call.read_other(other, first, may_mix=is_chosen)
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
        blocks, inputs = -(-count // program.tile), (first.buffer, second and second.buffer)
        call.launch(program, "transform", blocks, *inputs, buffer, count)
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
