"""The video instructions on two halves or four bytes, which CUDA's SIMD intrinsics use."""

from __future__ import annotations

import numpy as np

from ..datatypes import Array
from ..frame import Action
from ..op import Op
from .compare import ORDERED
from .table import Function, action, pack, unpack

_OPERATIONS: dict[str, Function] = {
    "vadd": np.add,
    "vsub": np.subtract,
    "vavrg": lambda a, b: a + b + (a + b >= 0) >> 1,
    "vabsdiff": lambda a, b: np.abs(a - b),
    "vmin": np.minimum,
    "vmax": np.maximum,
}


@action(*(name + count for name in (*_OPERATIONS, "vset") for count in "24"))
def _simd(op: Op) -> Action:
    name, size = op.opcode[:-1], 4 // int(op.opcode[-1])
    kinds = ["u32"] * (name == "vset")
    kinds += [op.required(("u32", "s32")) for _ in range(3 - len(kinds))]
    result, left, right = (np.dtype(f"{'i' if kind == 's32' else 'u'}{size}") for kind in kinds)
    function = ORDERED[op.required(ORDERED)] if name == "vset" else _OPERATIONS[name]
    mode, limits = op.choice(("sat", "add")), np.iinfo(result)

    def apply(a: Array, b: Array, c: Array) -> Array:
        values = function(unpack(a, left).astype(np.int64), unpack(b, right))
        if mode == "add":
            return values.sum(1) + c
        return pack((np.clip(values, limits.min, limits.max) if mode else values).astype(result))

    return op.compute(apply, *["b32"] * 4)
