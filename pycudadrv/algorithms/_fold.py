"""What reductions and scans share: a result type, an initial value and two operators."""

from __future__ import annotations

from typing import Any

from .. import IllegalArgumentException
from ._arrays import ALIGNED, Kind, dtype_of
from ._call import Call
from ._program import Program, remembered
from ._scalars import parameter_type
from ._source import Operator, Value, conversion_to
from ._tiling import Target, in_registers


class Fold:
    """The checked arguments and the program. `form` is "reduce", "inclusive" or "exclusive"."""

    __slots__ = ("data", "dtype", "init", "out", "program")

    def __init__(
        self,
        call: Call,
        form: str,
        data: Any,
        op: str,
        transform: str | None,
        init: Any,
        out: Any,
        dtype: Any,
    ) -> None:
        self.data = source = call.read(data, "data")
        is_chosen, is_scan = dtype is not None or out is not None, form != "reduce"
        result = source.dtype if dtype is None else dtype_of(dtype)
        kind, target = (result, ALIGNED), None
        if out is not None:
            target = call.write(out, "out", source if is_scan else None)
            target.require_count(*((source.count, "as data has") if is_scan else (1, "the total")))
            if dtype is not None or transform is None:
                target.require_dtype(result, "to accumulate in its type, say so with dtype=")
            kind = target.kind
        self.dtype, self.out = kind[0], target and target.buffer
        scalar, array = call.initial(init, self.dtype)
        if array and target:
            target.require_apart(array, may_be_same=not is_scan)
        self.init = scalar, array and array.buffer
        self.program = _program(
            call.target,
            form,
            source.kind,
            kind,
            is_chosen,
            init is not None,
            array and array.kind,
            op,
            transform,
            call.values,
        )


@remembered
def _program(
    target: Target,
    form: str,
    data: Kind,
    out: Kind,
    is_chosen: bool,
    has_init: bool,
    init: Kind | None,
    op: str,
    transform: str | None,
    values: tuple[Value, ...],
) -> Program:
    element, total = data[0], out[0]
    conversion = conversion_to(total, is_chosen)
    if transform is not None:
        lift = Operator("transform", transform, {"x": element}, total, conversion)
    elif element == total or not (
        element.names or total.names or element.kind == "c" != total.kind
    ):
        lift = Operator("transform", "_x", {"_x": element}, total, is_users=False)
    else:
        raise IllegalArgumentException(
            f"{element} does not convert to {total}; use the transform_ form, and say how"
        )
    operators = [lift, Operator("op", op, {"a": total, "b": total}, total, conversion)]
    family = "reduce" if form == "reduce" else "scan"
    return Program(
        target,
        f"{family}.cu",
        in_registers(target, family, element.itemsize, total.itemsize),
        operators,
        values,
        {"Data": data, "Out": out, "InitArray": init or (total, ALIGNED)},
        {"HAS_INIT": has_init, "EXCLUSIVE": form == "exclusive"},
        parameter_type(total),
    )
