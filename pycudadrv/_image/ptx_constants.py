"""The arithmetic of PTX's constant expressions, as ptxas does it.

A constant is an .s64, a .u64 or an .f64. An operator raises ValueError or ArithmeticError for
what ptxas refuses.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

Constant = int | float
_Unary = Callable[[Constant], Constant]
_Binary = Callable[[Constant, Constant], Constant]
_Operation = Callable[[Any, Any], Any]


class _Unsigned(int):
    """A .u64. Any other `int` is an .s64."""


def integral(value: Constant) -> int:
    if isinstance(value, float):
        raise ValueError(value)
    return value


def signed(value: Constant) -> int:
    return (integral(value) + 2**63) % 2**64 - 2**63


def unsigned(value: Constant) -> int:
    return _Unsigned(integral(value) % 2**64)


def masked(value: Constant, mask: int) -> int:
    """Return the bits that an initialiser's mask picks, moved down to bit 0."""
    return (integral(value) & mask) // (mask & -mask)


def _like(model: Constant, value: Constant) -> Constant:
    if isinstance(model, float):
        return value
    return unsigned(value) if isinstance(model, _Unsigned) else signed(value)


def _common(a: Constant, b: Constant) -> tuple[Constant, Constant]:
    """An unsigned operand makes the other unsigned. Integers and reals do not mix."""
    if isinstance(a, float) != isinstance(b, float):
        raise ValueError(a, b)
    if isinstance(a, _Unsigned) or isinstance(b, _Unsigned):
        return unsigned(a), unsigned(b)
    return a, b


def _arithmetic(apply: _Operation) -> _Binary:
    def result(a: Constant, b: Constant) -> Constant:
        a, b = _common(a, b)
        return _like(a, apply(a, b))

    return result


def _bitwise(apply: _Operation) -> _Binary:
    return _arithmetic(lambda a, b: apply(integral(a), b))


def _comparison(apply: _Operation) -> _Binary:
    return lambda a, b: int(apply(*_common(a, b)))


def _logical(apply: _Operation) -> _Binary:
    return lambda a, b: int(apply(integral(a) != 0, integral(b) != 0))


def _shift(apply: _Operation) -> _Binary:
    return lambda a, count: _like(a, apply(integral(a), integral(count) & 63))


def _divide(a: Constant, b: Constant) -> Constant:
    if isinstance(a, float):
        return a / b
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


CASTS: dict[str, _Unary] = {".s64": signed, ".u64": unsigned}
UNARY: dict[str, _Unary] = {
    "-": lambda value: _like(value, -value),
    "+": lambda value: value,
    "~": lambda value: unsigned(~integral(value)),  # Unsigned whatever its operand, unlike in C.
    "!": lambda value: int(not integral(value)),
}
#: Each operator's precedence and meaning.
BINARY: dict[str, tuple[int, _Binary]] = {
    "||": (1, _logical(operator.or_)),
    "&&": (2, _logical(operator.and_)),
    "|": (3, _bitwise(operator.or_)),
    "^": (4, _bitwise(operator.xor)),
    "&": (5, _bitwise(operator.and_)),
    "==": (6, _comparison(operator.eq)),
    "!=": (6, _comparison(operator.ne)),
    "<": (7, _comparison(operator.lt)),
    ">": (7, _comparison(operator.gt)),
    "<=": (7, _comparison(operator.le)),
    ">=": (7, _comparison(operator.ge)),
    "<<": (8, _shift(operator.lshift)),
    ">>": (8, _shift(operator.rshift)),
    "+": (9, _arithmetic(operator.add)),
    "-": (9, _arithmetic(operator.sub)),
    "*": (10, _arithmetic(operator.mul)),
    "/": (10, _arithmetic(_divide)),
    "%": (10, lambda a, b: unsigned(unsigned(a) % unsigned(b))),  # Always unsigned, too.
}
