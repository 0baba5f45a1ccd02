"""The PTX parser's third level: operands and initialisers."""

from __future__ import annotations

import operator
import re
import struct
from collections.abc import Callable
from dataclasses import dataclass

from .limits import MAX_OPERAND_NESTING
from .ptx import IDENTIFIER, integer, syntax_error

_TOKEN = re.compile(
    rf"{IDENTIFIER}(?:\.\w+)?|0[fFdDxXbB]\w+|(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?U?|<<|>>|\S"
)
_UNARY: dict[str, Callable[[int], int]] = {
    "-": operator.neg,
    "+": operator.pos,
    "~": operator.invert,
    "!": lambda value: int(not value),
}
_BINARY: dict[str, tuple[int, Callable[[int, int], int]]] = {
    "|": (1, operator.or_),
    "^": (2, operator.xor),
    "&": (3, operator.and_),
    "<<": (4, lambda value, count: _shifted(value, count)),
    ">>": (4, operator.rshift),
    "+": (5, operator.add),
    "-": (5, operator.sub),
    "*": (6, lambda a, b: _signed(a * b)),
    "/": (6, lambda a, b: abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)),
}


@dataclass(slots=True, frozen=True)
class Name:
    """A register, variable, function or label. In an initialiser `mask` picks one byte of it."""

    name: str
    negated: bool = False
    offset: int = 0
    mask: int = 0


@dataclass(slots=True, frozen=True)
class Number:
    """A literal. One written in hexadecimal floating point keeps its exact bytes in `raw`."""

    value: int | float
    raw: bytes = b""


@dataclass(slots=True, frozen=True)
class Group:
    """Operands in `{}`, `()` or `[]`, or on either side of `|`; `bracket` says which."""

    bracket: str
    items: tuple[Operand, ...]


Operand = Name | Number | Group


class _TooDeep(Exception):
    pass


def parse_operands(text: str, line: int, lists: bool = False) -> tuple[Operand, ...]:
    """With `lists`, as in a call, outermost parentheses hold a list and never an expression."""
    try:
        return _Parser(text, lists).items("", 0)
    except _TooDeep:
        problem = f"an operand is nested more than {MAX_OPERAND_NESTING} deep"
    except (ValueError, ArithmeticError, struct.error):
        problem = f"cannot read the operands {text.strip()[:80]!r}"
    raise syntax_error(line, problem)


class _Parser:
    def __init__(self, text: str, lists: bool) -> None:
        self.tokens: list[str] = ["", "", *reversed(_TOKEN.findall(text))]
        self.lists = lists

    def accept(self, token: str) -> bool:
        if self.tokens[-1] != token:
            return False
        if token:
            self.tokens.pop()
        return True

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise ValueError(token)

    def items(self, end: str, depth: int) -> tuple[Operand, ...]:
        items: list[Operand] = []
        while not self.accept(end):
            if items:
                self.expect(",")
            item = self.operand(depth + 1)
            if self.accept("|"):
                item = Group("|", (item, self.operand(depth + 1)))
            items.append(item)
        return tuple(items)

    def operand(self, depth: int) -> Operand:
        if depth > MAX_OPERAND_NESTING:
            raise _TooDeep
        token, following = self.tokens[-1], self.tokens[-2]
        if token in ("{", "[") or (token == "(" and self.opens_list(following, depth)):
            self.tokens.pop()
            return Group(token, self.items({"{": "}", "[": "]", "(": ")"}[token], depth))
        if _is_name(token) or (token == "!" and _is_name(following)):
            return self.name(depth)
        if token[:1].isdigit() and following == "(":
            mask = integer(self.tokens.pop())
            self.expect("(")
            inner = self.operand(depth + 1)
            self.expect(")")
            if isinstance(inner, Name):
                return Name(inner.name, offset=inner.offset, mask=mask)
            raise ValueError(token)
        return self.real() or Number(self.expression(0, depth))

    def opens_list(self, following: str, depth: int) -> bool:
        return (self.lists and depth == 1) or following == ")" or _is_name(following)

    def name(self, depth: int) -> Name:
        negated, name = self.accept("!"), self.tokens.pop()
        if name == "generic" and self.accept("("):
            name = self.tokens.pop()
            self.expect(")")
        offset = self.expression(4, depth) if self.tokens[-1] in ("+", "-") else 0
        return Name(name, negated, offset)

    def real(self) -> Number | None:
        negative = self.tokens[-1] == "-"
        token = self.tokens[-1 - negative]
        if token[:2].lower() in ("0f", "0d"):
            raw = bytearray.fromhex(token[2:])[::-1]
            (value,) = struct.unpack("<" + token[1].lower(), raw)
            raw[-1] ^= 0x80 * negative
        elif re.match(r"\d*\.|\d+[eE]", token):
            raw, value = bytearray(), float(token)
        else:
            return None
        del self.tokens[-1 - negative :]
        return Number(-value if negative else value, bytes(raw))

    def expression(self, floor: int, depth: int) -> int:
        value = self.primary(depth + 1)
        while self.tokens[-1] in _BINARY and _BINARY[self.tokens[-1]][0] > floor:
            precedence, apply = _BINARY[self.tokens.pop()]
            value = apply(value, self.expression(precedence, depth + 1))
        return value

    def primary(self, depth: int) -> int:
        if depth > MAX_OPERAND_NESTING:
            raise _TooDeep
        token = self.tokens.pop()
        if token in _UNARY:
            return _UNARY[token](self.primary(depth + 1))
        if token != "(":
            return integer(token)
        value = self.expression(0, depth)
        self.expect(")")
        return value


def _signed(value: int) -> int:
    return (value + 2**63) % 2**64 - 2**63


def _shifted(value: int, count: int) -> int:
    value <<= count & 63
    return _signed(value) if value < 0 else value % 2**64


def _is_name(token: str) -> bool:
    return token[:1].isalpha() or token[:1] in ("_", "$", "%")
