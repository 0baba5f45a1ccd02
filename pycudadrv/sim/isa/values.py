"""Formulas. An operator on values adds a primitive to the instruction that is being decoded."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from ..engine.primitives import width_of
from ..ir.datatypes import raw_dtype_of_width
from ..ir.operations import Compute, Operation, Primitive, Register


class Emitter:
    """Collects one instruction's operations. `constant` returns a register that holds a number."""

    def __init__(self, constant: Callable[[int, int], Register]) -> None:
        self._constant = constant
        self.operations: list[Operation] = []
        self.temporaries: list[Register] = []

    def number(self, value: int, kind: str) -> Value:
        bits = width_of(kind)
        return Value(self, self._constant(value % (1 << bits), bits), kind)

    def temporary(self, kind: str) -> Value:
        self.temporaries.append(Register(raw_dtype_of_width(width_of(kind))))
        return Value(self, self.temporaries[-1], kind)

    def emit(self, primitive: Primitive, *sources: Value) -> Value:
        result = self.temporary(primitive.result)
        registers = tuple([each.register for each in sources])
        self.operations.append(Compute(primitive, result.register, registers))
        return result


class Value:
    """A register, seen as a PTX type. Operators work on integers, and give the left one's type."""

    __slots__ = ("emitter", "kind", "register")

    def __init__(self, emitter: Emitter, register: Register, kind: str) -> None:
        self.emitter, self.register, self.kind = emitter, register, kind

    @property
    def bits(self) -> int:
        return width_of(self.kind)

    def like(self, other: Value | int) -> Value:
        return self.emitter.number(other, self.kind) if isinstance(other, int) else other

    def apply(self, name: str, *others: Value | int, result: str = "") -> Value:
        primitive = Primitive(name, self.kind, result or self.kind)
        return self.emitter.emit(primitive, self, *map(self.like, others))

    def view(self, kind: str) -> Value:
        """The same bits, as a type that is no narrower."""
        return Value(self.emitter, self.register, kind)

    def to(self, kind: str) -> Value:
        """Cut the bits, or extend them as its own type says."""
        bits = width_of(kind)
        if bits == self.bits or (bits > self.bits and self.kind[0] != "s"):
            return self.view(kind)
        return self.apply("move", result=kind)

    def parts(self, kind: str) -> list[Value]:
        """Split it into narrower values, from the lowest up."""
        if self.bits > 64:
            words = (Register(np.dtype(np.uint64), word_of=(self.register, at)) for at in range(2))
            return [part for w in words for part in Value(self.emitter, w, "u64").parts(kind)]
        whole = self.view(f"u{self.bits}")
        return [
            (whole >> at if at else whole).to(kind) for at in range(0, self.bits, width_of(kind))
        ]

    def __add__(self, other: Value | int) -> Value:
        return self.apply("add", other)

    def __sub__(self, other: Value | int) -> Value:
        return self.apply("sub", other)

    def __rsub__(self, other: int) -> Value:
        return self.like(other) - self

    def __mul__(self, other: Value | int) -> Value:
        return self.apply("mad", other)

    def __and__(self, other: Value | int) -> Value:
        return self.apply("and", other)

    def __or__(self, other: Value | int) -> Value:
        return self.apply("or", other)

    def __xor__(self, other: Value | int) -> Value:
        return self.apply("xor", other)

    def __invert__(self) -> Value:
        return self ^ -1

    def __lshift__(self, count: Value | int) -> Value:
        """A count beyond the width shifts all the bits out."""
        return self.apply("shl", count)

    def __rshift__(self, count: Value | int) -> Value:
        return self.apply("shr", count)

    def __lt__(self, other: Value | int) -> Value:
        return self.apply("lt", other, result="pred")

    def __le__(self, other: Value | int) -> Value:
        return self.apply("le", other, result="pred")

    def __gt__(self, other: Value | int) -> Value:
        return self.like(other).view(self.kind) < self

    def __ge__(self, other: Value | int) -> Value:
        return self.like(other).view(self.kind) <= self

    def equals(self, other: Value | int) -> Value:
        return self.apply("eq", other, result="pred")

    def differs(self, other: Value | int) -> Value:
        return self.apply("ne", other, result="pred")

    def min(self, other: Value | int) -> Value:
        return self.apply("min", other)

    def max(self, other: Value | int) -> Value:
        return self.apply("max", other)

    def where(self, condition: Value, otherwise: Value | int) -> Value:
        return self.apply("select", otherwise, condition)


Formula = Callable[..., Value]


def joined(parts: Sequence[Value]) -> Value:
    """Put values side by side, the first lowest, in at most 64 bits."""
    bits = parts[0].bits
    wide = [part.view(f"u{bits * len(parts)}") for part in parts]
    return functools.reduce(
        Value.__or__, (x << bits * at if at else x for at, x in enumerate(wide))
    )


def each_part(formula: Formula, kind: str) -> Formula:
    """Apply a formula to the parts of packed operands."""
    return lambda *words: joined([*map(formula, *(word.parts(kind) for word in words))])


def computing(primitive: Primitive) -> Formula:
    return lambda *sources: sources[0].emitter.emit(primitive, *sources)
