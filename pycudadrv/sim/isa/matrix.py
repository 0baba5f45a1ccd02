"""A warp's matrix products: `mma`, and `wmma` with its shapes."""

from __future__ import annotations

from collections.abc import Sequence

from ..engine.frame import Action
from . import matrix_moves
from .fragments import (
    WIDTHS,
    Extents,
    Layout,
    Words,
    layout,
    per_register,
    quad_pair_layout,
    types,
    wmma_layout,
)
from .op import Op
from .products import Operand, Product, check_types
from .warp import warp_wide

_ORDERS = ("row", "col")
#: The m and k of `mma`, by the width of its factors; n is always 8.
_MMA_SHAPES = {
    64: ((8, 4), (16, 4), (16, 8), (16, 16)),
    32: ((16, 4), (16, 8)),
    16: ((16, 8), (16, 16)),
    8: ((8, 16), (16, 16), (16, 32)),
    4: ((8, 32), (16, 32), (16, 64)),
    1: ((8, 128), (16, 128), (16, 256)),
}
_WIDE = ((16, 16, 16), (32, 8, 16), (8, 32, 16))
_WMMA_SHAPES = {
    **dict.fromkeys(("f16", "bf16", "s8", "u8"), _WIDE),
    **dict.fromkeys(("s4", "u4"), ((8, 8, 32),)),
    "tf32": ((16, 16, 8),),
    "f64": ((8, 8, 4),),
    "b1": ((8, 8, 128),),
}
_WMMA_SUM_SHAPES = {
    "f16": _WIDE,
    "f32": (*_WIDE, (16, 16, 8)),
    "s32": (*_WIDE, (8, 8, 32), (8, 8, 128)),
    "f64": ((8, 8, 4),),
}


def _product(op: Op, kinds: Sequence[str], layouts: Sequence[Layout]) -> Action:
    """Both are in the order D, A, B, C."""
    vectors = [
        Words.of(op, operand, kind, each.places.shape[1])
        for operand, kind, each in zip(op.operands(4), kinds, layouts, strict=True)
    ]
    result, *operands = map(Operand, kinds, layouts, [each.registers for each in vectors])
    product = Product(op, result, operands)
    target, sources = vectors[0].targets(), [each.sources() for each in vectors[1:]]
    return lambda frame: target.write(frame, product(frame, [s.read(frame) for s in sources]))


def _kinds(op: Op) -> list[str]:
    kinds = types(op)
    if op.opcode == "wmma" and len(kinds) == 2:
        kinds[1:1] = "f16", "f16"
    if len(kinds) != 4 or not {"sp", "sp::ordered_metadata"}.isdisjoint(op.modifiers):
        raise op.unsupported()
    check_types(op, *kinds)
    return kinds


@warp_wide("mma")
def _mma(op: Op) -> Action:
    (m, n, k), kinds = Extents.of(op), _kinds(op)
    left, right = op.required(_ORDERS), op.required(_ORDERS)
    if (m, n, k, kinds[1]) == (8, 8, 4, "f16"):
        d, c = (quad_pair_layout(8, "f32" if kind == "f32" else "along") for kind in kinds[::3])
        a = quad_pair_layout(4, "along" if left == "row" else "across")
        b = quad_pair_layout(4, "along" if right == "col" else "across")
        return _product(op, kinds, (d, a, b, c))
    if (left, right, n) != ("row", "col", 8) or (m, k) not in _MMA_SHAPES[WIDTHS[kinds[1]]]:
        raise op.unsupported()
    run, sums = per_register(kinds[1]), layout(m, n, 2)
    return _product(op, kinds, (sums, layout(m, k, run), layout(n, k, run), sums))


@warp_wide("wmma")
def _wmma(op: Op) -> Action | None:
    verb, extents = op.required(("load", "store", "mma")), Extents.of(op)
    order = op.required(_ORDERS)
    if verb == "mma":  # A fragment is the same whichever way it lay in memory.
        op.required(_ORDERS)
        kinds = _kinds(op)
        if extents not in _WMMA_SHAPES.get(kinds[1], ()):
            raise op.unsupported()
        return _product(op, kinds, list(map(wmma_layout, "dabc", [extents] * 4, kinds)))
    operand, kind = op.required(tuple("d" if verb == "store" else "abc")), op.required(WIDTHS)
    crosswise = (order == "col") != (operand == "b")
    shapes = _WMMA_SHAPES if operand in "ab" else _WMMA_SUM_SHAPES
    if extents not in shapes.get(kind, ()) or (crosswise and WIDTHS[kind] < 8):
        raise op.unsupported()
    fragment = wmma_layout(operand, extents, kind)
    # From shared memory a GPU reads these with ldmatrix, which needs rows that are aligned.
    by_rows = operand in "ab" and (WIDTHS[kind] == 16 or (WIDTHS[kind] < 16 and not crosswise))
    return matrix_moves.tile(op, fragment.transposed() if crosswise else fragment, kind, by_rows)
