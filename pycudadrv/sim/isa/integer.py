"""Integer arithmetic."""

from __future__ import annotations

from collections.abc import Callable

from ..ir.datatypes import INTEGERS, SIGNED
from .op import Op
from .table import Decoder, action
from .values import Formula, Value, each_part

_PAIRS = ("s16x2", "u16x2")
_CARRIED = ("u32", "s32", "u64", "s64")


def _saturated(wide: Value) -> Value:
    return wide.max(-(1 << 31)).min((1 << 31) - 1)


def _binary(op: Op, formula: Formula, kind: str) -> None:
    op.compute(each_part(formula, kind[:3]) if kind in _PAIRS else formula, kind, kind, kind)


def _product(op: Op) -> tuple[Formula, str, str]:
    """Return the part of a product that is asked for, its type, and that of the factors.

    The formula adds a third operand, if it is given one.
    """
    part, kind = op.required(("lo", "hi", "wide")), op.required(INTEGERS)
    in_24_bits = op.opcode.endswith("24")
    if (in_24_bits and (kind[1:] != "32" or part == "wide")) or (part, kind[1:]) == ("wide", "64"):
        raise op.unsupported()
    result = kind[0] + str(2 * int(kind[1:])) if part == "wide" else kind

    def multiply(a: Value, b: Value, *term: Value) -> Value:
        if in_24_bits:
            wide = (a << 8 >> 8).apply("mad", b << 8 >> 8, result="u64")
            product = (wide >> 16 * (part == "hi")).to(kind)
        elif part == "hi":
            product = a.apply("mulhi", b)
        else:
            return a.apply("mad", b, *term, result=result)
        return product + term[0] if term else product

    return multiply, result, kind


@action("mul24")
def _multiply(op: Op) -> None:
    product, result, kind = _product(op)
    op.compute(product, result, kind, kind)


@action("mad24", "madc")
def _multiply_add(op: Op) -> None:
    product, result, kind = _product(op)
    if op.opcode == "madc" or "cc" in op.modifiers:
        _with_carry(op, kind, 3, lambda a, b, c: (product(a, b), c))
    elif result == "s32" and op.flag("sat"):
        op.compute(lambda a, b, c: _saturated(product(a, b).to("s64") + c.to("s64")), *[kind] * 4)
    else:
        op.compute(product, result, kind, kind, result)


@action("addc", "subc")
def _add(op: Op) -> None:
    name = op.opcode[:3]
    if op.opcode.endswith("c") or "cc" in op.modifiers:
        _with_carry(op, op.required(_CARRIED), 2, lambda a, b: (a, ~b if name == "sub" else b))
    elif (kind := op.required((*INTEGERS, *_PAIRS))) == "s32" and op.flag("sat"):
        _binary(op, lambda a, b: _saturated(a.to("s64").apply(name, b.to("s64"))), kind)
    else:
        _binary(op, lambda a, b: a.apply(name, b), kind)


def _with_carry(op: Op, kind: str, count: int, terms: Callable[..., tuple[Value, Value]]) -> None:
    """As in hardware, a subtraction adds the complement, and its carry is "no borrow"."""
    target, *rest = op.operands(1 + count)
    carry, takes, gives = op.routine.carry, op.opcode.endswith("c"), op.flag("cc")
    op.reads.update([carry] * takes)
    op.writes.update([carry] * gives)
    a, b = (term.to("u" + kind[1:]) for term in terms(*(op.value(each, kind) for each in rest)))
    partial = a + b
    total = partial + (op.whole(carry) if takes else int(op.opcode == "sub"))
    if gives:
        op.assign(carry, (partial < a) | (total < partial), last=True)
    op.put(target, kind, total)


@action("rem")
def _divide(op: Op) -> None:
    _binary(op, lambda a, b: a.apply(op.opcode, b), op.required(INTEGERS))


def _sign(op: Op) -> None:
    kind = op.required(SIGNED)
    op.compute(lambda a: a.max(0 - a) if op.opcode == "abs" else 0 - a, kind, kind)


def _extreme(op: Op) -> None:
    kind, name = op.required((*INTEGERS, *_PAIRS)), op.opcode
    if op.flag("relu"):
        _binary(op, lambda a, b: a.apply(name, b).max(0), kind)
    else:
        _binary(op, lambda a, b: a.apply(name, b), kind)


@action("sad")
def _absolute_difference(op: Op) -> None:
    op.compute(lambda a, b, c: a.max(b) - a.min(b) + c, *[op.required(INTEGERS)] * 4)


@action("dp4a", "dp2a")
def _dot_product(op: Op) -> None:
    half = op.required(("lo", "hi")) if op.opcode == "dp2a" else ""
    first, second = (op.required(("u32", "s32"))[0] for _ in range(2))

    def dot(a: Value, b: Value, total: Value) -> Value:
        right = b.parts(second + "8")[2 * (half == "hi") :]
        for x, y in zip(a.parts(first + ("16" if half else "8")), right, strict=False):
            total = x.to("b32").apply("mad", y.to("b32"), total)
        return total

    op.compute(dot, *["b32"] * 4)


SHARED: dict[str, Decoder] = {
    "add": _add,
    "sub": _add,
    "mul": _multiply,
    "mad": _multiply_add,
    "div": _divide,
    "abs": _sign,
    "neg": _sign,
    "min": _extreme,
    "max": _extreme,
}
