"""Comparison and selection."""

from __future__ import annotations

import numpy as np

from ..._image.ptx import type_bits
from ..engine.primitives import width_of
from ..ir.datatypes import BITS, INTEGERS, WORDS, dtype_of, raw_dtype
from ..ir.operations import Primitive
from . import real
from .formats import format_of
from .op import NOWHERE, Op
from .table import action
from .values import Formula, Value, computing, joined

_ORDERED: dict[str, Formula] = {
    "eq": Value.equals,
    "ne": Value.differs,
    "lt": Value.__lt__,
    "le": Value.__le__,
    "gt": Value.__gt__,
    "ge": Value.__ge__,
}
_UNSIGNED = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}
#: For reals, the outcomes for which each test holds.
_OUTCOMES: dict[str, tuple[str, ...]] = {
    "eq": ("equal",),
    "ne": ("less", "greater"),
    "lt": ("less",),
    "le": ("less", "equal"),
    "gt": ("greater",),
    "ge": ("greater", "equal"),
}
_OUTCOMES |= {name + "u": (*outcomes, "unordered") for name, outcomes in _OUTCOMES.items()}
_OUTCOMES |= {"num": ("less", "equal", "greater"), "nan": ("unordered",)}
_COMPARABLE = (*BITS, *INTEGERS, *real.TYPES)


def _real_test(name: str, kind: str, flushes: bool = False) -> Formula:
    options = _OUTCOMES[name] + ("flush_in",) * flushes
    return computing(Primitive("real_compare", kind, "pred", options=options))


def _answers(op: Op, kind: str) -> list[Value]:
    """Decode `a, b`. A pair gives two answers."""
    a, b = (op.value(operand, kind) for operand in op.operands(3, 4)[1:3])
    if kind not in real.TYPES:
        name = op.required((*_ORDERED, *_UNSIGNED) if kind[0] != "s" else _ORDERED)
        return [_ORDERED[_UNSIGNED.get(name, name)](a, b)]
    one = kind.removesuffix("x2")
    test = _real_test(op.required(_OUTCOMES), one, op.flag("ftz"))
    return [*map(test, a.parts(one), b.parts(one))]


def _combined(op: Op, answers: list[Value]) -> list[Value]:
    """Decode the optional `.and` and the like, with its last operand."""
    name = op.choice(("and", "or", "xor"))
    last = op.operands(4 if name else 3)[-1]
    return [answer.apply(name, op.value(last, "pred")) if name else answer for answer in answers]


@action("setp")
def _set_predicate(op: Op) -> None:
    answers, targets = _answers(op, op.required(_COMPARABLE)), op.pair(op.operands(3, 4)[0])
    if targets[1] is not NOWHERE and len(answers) == 1:
        answers.append(~answers[0])
    for target, answer in zip(targets, _combined(op, answers), strict=False):
        op.put(target, "pred", answer, last=len(answers) == 1)


@action("set")
def _set_value(op: Op) -> None:
    result, kind = op.required((*INTEGERS, *real.TYPES)), op.required(_COMPARABLE)
    answers = _combined(op, _answers(op, kind))
    if result in real.TYPES:
        op.flag("ftz")
        form = format_of(result)
        yes = op.number(form.narrow(np.ones(1)).view(raw_dtype(form.name)).item(), form.name)
    else:
        yes = op.number(-1, "u16" if kind.endswith("x2") else result)
    if yes.bits * len(answers) > width_of(result):
        raise op.unsupported()
    op.put(op.instruction.operands[0], result, joined([yes.where(each, 0) for each in answers]))


@action("selp")
def _select(op: Op) -> None:
    kind = op.required(WORDS)
    op.compute(lambda a, b, condition: a.where(condition, b), kind, kind, kind, "pred")


@action("slct")
def _select_by_sign(op: Op) -> None:
    flushes, kind, tested = op.flag("ftz"), op.required(WORDS), op.required(("s32", "f32"))
    test = _real_test("ge", tested, flushes) if tested == "f32" else _ORDERED["ge"]
    op.compute(lambda a, b, c: a.where(test(c, c.like(0)), b), kind, kind, kind, tested)


@action("testp")
def _classify(op: Op) -> None:
    kind = op.required(("f32", "f64"))
    least = 1 << np.finfo(dtype_of(kind)).nmant
    infinite = (1 << type_bits(kind) - 1) - least
    tests: dict[str, Formula] = {
        "finite": lambda size: size < infinite,
        "infinite": lambda size: size.equals(infinite),
        "number": lambda size: size <= infinite,
        "notanumber": lambda size: size > infinite,
        "normal": lambda size: (size < infinite) & (size - 1 >= least - 1),
        "subnormal": lambda size: size - 1 < least - 1,
    }
    test = tests[op.required(tests)]
    op.compute(lambda a: test(a << 1 >> 1), "pred", kind)
