"""Floating-point arithmetic. The engine's primitives take the modifiers as options."""

from __future__ import annotations

import functools

from ..._image.ptx import type_bits
from ..ir.operations import Primitive
from .formats import ROUNDINGS, format_of
from .op import Op
from .table import Decoder, action
from .values import computing

TYPES = ("f16", "f16x2", "bf16", "bf16x2", "f32", "f32x2", "f64")
#: What IEEE 754 defines exactly, with the number of operands.
_ROUNDED = {"add": 2, "sub": 2, "mul": 2, "div": 2, "fma": 3, "mad": 3, "rcp": 1, "sqrt": 1}
_APPROXIMATE = ("div", "rcp", "sqrt", "rsqrt", "sin", "cos", "lg2", "ex2", "tanh")
FLUSHING = ("flush_in", "flush_out")


def taken(op: Op, *names: str) -> tuple[str, ...]:
    """Take those of the modifiers that it has."""
    return tuple(name for name in names if op.flag(name))


def _compute(
    op: Op, name: str, kind: str, arity: int, options: tuple[str, ...], rounding: str = "rn"
) -> None:
    primitive = Primitive(f"real_{name}", kind, kind, rounding, options + FLUSHING * op.flag("ftz"))
    op.compute(computing(primitive), *[kind] * (1 + arity))


@action("fma", *_APPROXIMATE[1:])
def _arithmetic(op: Op) -> None:
    kind, opcode = op.required(TYPES), op.opcode
    options = () if kind == "f64" else taken(op, "sat") or taken(op, "relu")
    if opcode in _APPROXIMATE and op.flag("approx"):
        options += ("upper",) * (kind == "f64" and "ftz" in op.modifiers)
        _compute(
            op, "quotient" if opcode == "div" else opcode, kind, _ROUNDED.get(opcode, 1), options
        )
    elif opcode in _ROUNDED:
        if opcode == "div":
            op.flag("full")
        if opcode == "fma" and format_of(kind).dtype.itemsize == 2:
            options += taken(op, "oob")
        name = "fma" if opcode == "mad" else opcode
        _compute(op, name, kind, _ROUNDED[opcode], options, op.choice(ROUNDINGS, "rn"))
    else:
        raise op.unsupported()


def _sign(op: Op) -> None:
    _compute(op, op.opcode, op.required(TYPES), 1, ())


def _extreme(op: Op) -> None:
    kind, arity = op.required(TYPES), len(op.operands(3, 4)) - 1
    options = taken(op, "NaN", "xorsign", "abs") + FLUSHING * op.flag("ftz")
    of_two = computing(Primitive(f"real_{op.opcode}", kind, kind, options=options))
    op.compute(lambda *values: functools.reduce(of_two, values), *[kind] * (1 + arity))


@action("copysign")
def _copy_sign(op: Op) -> None:
    kind = op.required(("f32", "f64"))
    top = 1 << type_bits(kind) - 1
    op.compute(lambda sign, size: sign & top | size & top - 1, kind, kind, kind)


SHARED: dict[str, Decoder] = {
    **dict.fromkeys(("add", "sub", "mul", "mad", "div"), _arithmetic),
    **dict.fromkeys(("abs", "neg"), _sign),
    **dict.fromkeys(("min", "max"), _extreme),
}
