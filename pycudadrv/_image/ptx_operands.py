"""The PTX parser's third level: operands and initialisers."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

from .limits import MAX_OPERAND_NESTING
from .ptx import IDENTIFIER, WARP_SIZE, integer, syntax_error
from .ptx_constants import BINARY, CASTS, UNARY, Constant, integral, masked, signed, unsigned

_TOKEN = re.compile(
    rf"{IDENTIFIER}(?:\.\w+)?|0[fFdDxXbB]\w+|(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?U?"
    r"|\.[su]64|<<|>>|[<>=!]=|&&|\|\||\S"
)
_PLAIN_OPERAND = r"\s*+(?:%[\w$]++|-?[1-9]\d{0,17}+|0|\[%[\w$]++(?:\+[1-9]\d{0,17}+)?\])\s*+"
_PLAIN = re.compile(rf"{_PLAIN_OPERAND}(?:,{_PLAIN_OPERAND})*+", re.ASCII)
_DECIMAL_REAL = re.compile(r"\d*\.|\d+[eE]")


@dataclass(slots=True, frozen=True)
class Name:
    """A register, variable, function or label. In an initialiser `mask` picks one byte of it."""

    name: str
    negated: bool = False
    offset: int = 0  # An .s64.
    mask: int = 0


@dataclass(slots=True, frozen=True)
class Number:
    """A literal. One written in hexadecimal floating point keeps its exact bytes in `raw`."""

    value: int | float
    raw: bytes = b""


@dataclass(slots=True, frozen=True)
class Group:
    """Operands in `{}`, `()` or `[]`, around `|`, or a name after `-`; `bracket` says which."""

    bracket: str
    items: tuple[Operand, ...]


Operand = Name | Number | Group


def address_in(operand: Operand) -> Name | Number | None:
    """Return the address in `[...]`, or None for any other operand."""
    if not isinstance(operand, Group) or operand.bracket != "[":
        return None
    first = operand.items[0] if operand.items else None
    return first if isinstance(first, Name | Number) else Number(0)


def names_in(operands: Sequence[Operand]) -> Iterator[str]:
    for operand in operands:
        if isinstance(operand, Group):
            yield from names_in(operand.items)
        elif isinstance(operand, Name):
            yield operand.name


class _TooDeep(Exception):
    pass


def parse_operands(text: str, line: int, lists: bool = False) -> tuple[Operand, ...]:
    """With `lists`, as in a call, outermost parentheses hold a list and never an expression."""
    if _PLAIN.fullmatch(text):
        return tuple(map(_plain, text.split(",")))
    try:
        return _Parser(text, lists).items("", 0)
    except _TooDeep:
        problem = f"an operand is nested more than {MAX_OPERAND_NESTING} deep"
    except (ValueError, ArithmeticError, struct.error):
        problem = f"cannot read the operands {text.strip()[:80]!r}"
    raise syntax_error(line, problem)


@lru_cache(4096)
def _plain(text: str) -> Operand:
    """Read one of the operands that nearly all instructions have, and that come up often."""
    name = text.strip()
    return Name(name) if name[0] == "%" else _Parser(name, False).operand(1)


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
        if token == "-" and _is_name(following):
            return Group(self.tokens.pop(), (self.name(depth),))
        if token[:1].isdigit() and following == "(":
            mask = integer(self.tokens.pop())
            self.expect("(")
            inner = self.operand(depth + 1)
            self.expect(")")
            if isinstance(inner, Name):
                return Name(inner.name, offset=inner.offset, mask=mask)
            if not isinstance(inner, Number):
                raise ValueError(token)
            return Number(masked(inner.value, mask))
        return self.exact() or Number(self.expression(depth))

    def opens_list(self, following: str, depth: int) -> bool:
        return (self.lists and depth == 1) or following == ")" or _is_name(following)

    def name(self, depth: int) -> Name:
        negated, name = self.accept("!"), self.tokens.pop()
        if name == "generic" and self.accept("("):
            name = self.tokens.pop()
            self.expect(")")
        offset = signed(self.expression(depth)) if self.tokens[-1] in ("+", "-") else 0
        return Name(name, negated, offset)

    def exact(self) -> Number | None:
        """Read a hexadecimal real that stands alone."""
        negative = self.tokens[-1] == "-"
        token = self.tokens[-1 - negative]
        if token[:2].lower() not in ("0f", "0d") or self.tokens[-2 - negative] in BINARY:
            return None
        value, raw = _hexadecimal_real(token)
        raw[-1] ^= 0x80 * negative
        del self.tokens[-1 - negative :]
        return Number(-value if negative else value, bytes(raw))

    def expression(self, depth: int) -> Constant:
        value = self.binary(0, depth)
        if not self.accept("?"):
            return value
        chosen = integral(self.expression(depth + 1))
        self.expect(":")
        other = integral(self.expression(depth + 1))
        return chosen if integral(value) else other  # ptxas gives them no common type.

    def binary(self, floor: int, depth: int) -> Constant:
        value = self.primary(depth + 1)
        while self.tokens[-1] in BINARY and BINARY[self.tokens[-1]][0] > floor:
            precedence, apply = BINARY[self.tokens.pop()]
            value = apply(value, self.binary(precedence, depth + 1))
        return value

    def primary(self, depth: int) -> Constant:
        if depth > MAX_OPERAND_NESTING:
            raise _TooDeep
        token = self.tokens.pop()
        if token in UNARY:
            return UNARY[token](self.primary(depth + 1))
        if token != "(":
            return _literal(token)
        if self.tokens[-1] in CASTS:
            cast = CASTS[self.tokens.pop()]
            self.expect(")")
            return cast(self.primary(depth + 1))
        value = self.expression(depth)
        self.expect(")")
        return value


def _literal(token: str) -> Constant:
    if token[:2].lower() == "0d":  # PTX allows no 0f in an expression.
        return _hexadecimal_real(token)[0]
    if _DECIMAL_REAL.match(token):
        return float(token)
    value = integer(token)
    return unsigned(value) if value >> 63 or token[-1] == "U" else value


def _hexadecimal_real(token: str) -> tuple[float, bytearray]:
    raw = bytearray.fromhex(token[2:])[::-1]
    return struct.unpack("<" + token[1].lower(), raw)[0], raw


def _is_name(token: str) -> bool:
    return (token[:1].isalpha() or token[:1] in ("_", "$", "%")) and token != WARP_SIZE
