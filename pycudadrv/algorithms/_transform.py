"""`transform`."""

from __future__ import annotations

from typing import Any, overload

from numpy.typing import DTypeLike

from .. import CudaBuffer
from .._common.tracing import untraced
from ._arrays import ALIGNED, Kind, dtype_of
from ._call import Call, Values, text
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
@untraced  # type: ignore[misc]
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
    """Return `op` of each `x` of `data`, or of each `a` of `data` and `b` of `other`.

    The result has the shape of `data`, and its type unless `dtype` or `out` has another. `out` may
    be an input.
    """
    if op is None:
        other, op = None, other
    # The checks cost as much as this one launch, so a call that is like an earlier one skips them.
    key = None
    if (
        out is None
        and dtype is None
        and values is None
        and type(policy) is ExecutionPolicy
        and type(op) is str
        and type(data) is CudaBuffer
        and data.is_contiguous
        and (other is None or (type(other) is CudaBuffer and other.is_contiguous))
    ):
        shape, element = data.shape, data.dtype
        like = other is None or (other.shape, other.dtype, other.address % ALIGNED, other.device)
        key = op, shape, element, data.address % ALIGNED, like
        known, device = policy._transforms.get(key), data.device
        if known and (device is policy._device or device == policy._device):
            launch, grid, count = known
            out = CudaBuffer.empty(device, shape, element, policy._queue)  # type: ignore[arg-type]
            launch(grid, data, other, out, count)
            return out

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
        blocks, inputs = -(-count // program.tile), (first.buffer, second and second.buffer)
        call.launch(program, "transform", blocks, *inputs, buffer, count)
        if key:
            launch, grid = program.kernels["transform"].launch, call.grid(program, blocks)
            policy._transforms[key] = launch, grid, count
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
