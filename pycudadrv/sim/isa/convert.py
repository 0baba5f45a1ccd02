"""cvt, between all the integer and floating-point types."""

from __future__ import annotations

import functools

import numpy as np

from ..ir.datatypes import INTEGERS, dtype_of
from ..ir.operations import Primitive
from .formats import ROUNDINGS, format_of
from .op import Op
from .real import taken
from .table import action
from .values import Formula, Value, computing, each_part, joined

_WHOLE = (*INTEGERS, "u8", "s8")
_PAIRS = ("f16x2", "bf16x2", "e4m3x2", "e5m2x2")
_REALS = ("f16", "bf16", "tf32", "f32", "f64", *_PAIRS)
#: The register type of those that are not one.
_HELD_AS = {"tf32": "b32", "e4m3x2": "b16", "e5m2x2": "b16"}
_WHOLE_MODES = tuple(mode + "i" for mode in ROUNDINGS)
_PACKED = ("u16", "s16", "u8", "s8", "u4", "s4", "u2", "s2")


@action("cvt")
def _convert(op: Op) -> None:
    if op.flag("pack"):
        _pack_integers(op)
        return
    result, kind = (op.required((*_WHOLE, *_REALS)) for _ in range(2))
    arity, plain = 1, not (result in _PAIRS or kind in _PAIRS)
    formula: Formula
    if kind in _WHOLE and result in _WHOLE:
        formula = _clamp(kind, result) if op.flag("sat") else lambda a: a
    elif kind in _WHOLE and plain:
        op.flag("ftz")  # No integer is subnormal.
        mode = op.choice(ROUNDINGS, "rn")
        formula = computing(Primitive("whole_to_real", kind, result, mode, taken(op, "sat")))
    elif result in _WHOLE and plain:
        op.flag("sat")  # It always does.
        options = ("flush_in",) * (op.flag("ftz") and kind == "f32")
        mode = op.required(_WHOLE_MODES)[:2]
        formula = computing(Primitive("real_to_whole", kind, result, mode, options))
    elif kind in _WHOLE or result in _WHOLE:
        raise op.unsupported()
    else:
        formula = single = _between_reals(op, format_of(kind).name, format_of(result).name)
        if kind in _PAIRS:
            if result not in _PAIRS:
                raise op.unsupported()
            formula = each_part(single, format_of(kind).name)
        elif result in _PAIRS:
            formula, arity = (lambda high, low: joined([single(low), single(high)])), 2
    op.compute(formula, _HELD_AS.get(result, result), *[_HELD_AS.get(kind, kind)] * arity)


def _clamp(source: str, result: str) -> Formula:
    had, wanted = np.iinfo(dtype_of(source)), np.iinfo(dtype_of(result))
    return lambda a: a.max(max(had.min, wanted.min)).min(min(had.max, wanted.max))


def _between_reals(op: Op, source: str, result: str) -> Formula:
    if not op.modifiers and source == result and source in ("f32", "f64"):
        return lambda a: a
    if not op.modifiers and (source, result) == ("bf16", "f32"):
        return lambda a: a.to("b32") << 16
    if (source, result) == ("f32", "tf32") and op.flag("rna"):
        return functools.partial(_tf32_ties_away, finite=op.flag("satfinite"))
    whole, mode, flushes = op.choice(_WHOLE_MODES), op.choice(ROUNDINGS, "rn"), op.flag("ftz")
    options = (taken(op, "sat") or taken(op, "relu")) + taken(op, "satfinite")
    options += ("flush_in",) * (flushes and source == "f32" and result != "f16")
    options += ("flush_out",) * (flushes and result == "f32")
    options += ("whole",) * bool(whole) + ("payload",) * (source == "f64")
    return computing(Primitive("real_move", source, result, whole[:2] or mode, options))


def _tf32_ties_away(a: Value, finite: bool) -> Value:
    """A GPU does this with integers, which shows in its NaNs."""
    unit, infinite = 1 << 13, 0x7F800000
    rounded = (a + unit // 2).where(a & infinite < infinite, a) & -unit
    return rounded.where(rounded & infinite < infinite, rounded - unit * finite)


def _pack_integers(op: Op) -> None:
    op.required(("sat",))
    kind, source = op.required(_PACKED), op.required(("s32",))
    bits, has_rest = int(kind[1:]), op.flag("b32")
    low = -(1 << bits - 1) if kind[0] == "s" else 0

    def convert(a: Value, b: Value, *rest: Value) -> Value:
        upper, lower = (x.max(low).min(low + (1 << bits) - 1) & (1 << bits) - 1 for x in (a, b))
        return upper << bits | lower | (rest[0] << 2 * bits if rest else 0)

    op.compute(convert, "u32", *[source] * (2 + has_rest))
