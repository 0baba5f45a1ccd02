"""What the code alone shows of each integer: its range and its alignment. That spares checks."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from .._image import ptx
from .code import Flat, Statement, result_bits
from .terms import constant

_LIMIT = 1 << 31  # Below it, neither a width nor a sign changes a number.
_ANY_ALIGNMENT = 1 << 12


class Range(NamedTuple):
    """A multiple of `step`, from `low` to `high`, plus the address of `symbol` if it has one."""

    low: float = -math.inf
    high: float = math.inf
    step: int = 1
    symbol: str = ""

    @property
    def is_natural(self) -> bool:
        return self.low >= 0 and not self.symbol


_ANY = Range()


def _bounded(low: float, high: float, step: int, symbol: str = "") -> Range:
    step = math.gcd(step, _ANY_ALIGNMENT)
    return (
        Range(low, high, step, symbol)
        if -_LIMIT < low <= high < _LIMIT
        else Range(step=step, symbol=symbol)
    )


def _sum(a: Range, b: Range) -> Range:
    if a.symbol and b.symbol:
        return _ANY
    return _bounded(a.low + b.low, a.high + b.high, min(a.step, b.step), a.symbol or b.symbol)


def _product(a: Range, b: Range) -> Range:
    if a.symbol or b.symbol:
        return _ANY
    high = a.high * b.high if a.is_natural and b.is_natural else math.inf
    return _bounded(0, high, a.step * b.step)


def _masked(a: Range, b: Range) -> Range:
    high = min((each.high for each in (a, b) if each.is_natural), default=math.inf)
    return _bounded(0, high, max(1 if each.symbol else each.step for each in (a, b)))


def _mixed(a: Range, b: Range) -> Range:
    if a.symbol or b.symbol:
        return _ANY
    fits = a.is_natural and b.is_natural
    return _bounded(
        0,
        (1 << int(max(a.high, b.high)).bit_length()) - 1 if fits else math.inf,
        min(a.step, b.step),
    )


def _either(a: Range, b: Range) -> Range:
    if a.symbol != b.symbol:
        return _ANY
    return _bounded(min(a.low, b.low), max(a.high, b.high), min(a.step, b.step), a.symbol)


def _power(count: Range) -> int | None:
    return 1 << int(count.low) if count.is_natural and count.low == count.high < 32 else None


def _shifted_left(a: Range, count: Range) -> Range:
    return _product(a, _bounded(by, by, by)) if (by := _power(count)) else _ANY


def _shifted_right(a: Range, count: Range) -> Range:
    return _bounded(0, a.high // (_power(count) or 1), 1) if a.is_natural else _ANY


_RULES: dict[str, Callable[..., Range]] = {
    **dict.fromkeys(("mov", "cvta"), lambda a: a),
    "add": _sum,
    "sub": lambda a, b: _ANY if b.symbol else _sum(a, Range(-b.high, -b.low, b.step)),
    **dict.fromkeys(("mul.lo", "mul.wide"), _product),
    **dict.fromkeys(("mad.lo", "mad.wide"), lambda a, b, c: _sum(_product(a, b), c)),
    "shl": _shifted_left,
    "shr": _shifted_right,
    "and": _masked,
    "or": _mixed,
    "xor": _mixed,
    "selp": lambda a, b, _: _either(a, b),
    "cvt": lambda a: a if a.low >= 0 else Range(step=a.step, symbol=a.symbol),
}


class Ranges:
    """The order of statements is ignored: a register may have anything that is ever put in it."""

    def __init__(self, flat: Flat, variable: Callable[[str], ptx.Variable | None]) -> None:
        self._variable = variable
        directives = flat.function.directives
        self._threads = math.prod(directives.get("reqntid") or directives.get("maxntid") or [1024])
        statements = [each for each in flat.statements if each.targets]
        self._found: dict[str, Range | None] = {
            n: None for each in statements for n in each.targets
        }
        self._found |= {each.name: _ANY for each in flat.function.parameters if each.space == "reg"}
        is_first = has_grown = True
        while has_grown:
            has_grown = bool(sum(self._assign(each, may_count=is_first) for each in statements))
            is_first = False

    def __getitem__(self, operand: str) -> Range:
        return self._operand(operand) or _ANY

    def _operand(self, text: str) -> Range | None:
        if text in self._found:
            return self._found[text]
        if (number := constant(text)) is not None:
            return _bounded(number, number, number)
        if text.startswith(("%tid.", "%laneid")):
            return Range(0, self._threads - 1 if text[1] == "t" else 31)
        variable = self._variable(text)
        return Range(0, 0, _ANY_ALIGNMENT, text) if variable and variable.space != "reg" else _ANY

    def _result(self, statement: Statement) -> Range | None:
        name = statement.name
        if name.startswith("ld.") and name.endswith(".u8"):
            return Range(0, 255)
        opcode, _, rest = name.partition(".")
        rule = _RULES.get(opcode) or _RULES.get(f"{opcode}.{rest.partition('.')[0]}")
        if not (rule and statement.sources) or result_bits(name) < 32 or ".sat" in name:
            return _ANY
        if opcode == "cvt" and name.endswith(("8", "16")):
            return (
                Range(0, (1 << ptx.type_bits(name.rpartition(".")[2])) - 1)
                if ".u" in name[-4:]
                else _ANY
            )
        sources = [*map(self._operand, statement.sources)]
        return None if None in sources else rule(*sources)

    def _assign(self, statement: Statement, *, may_count: bool) -> bool:
        """Return whether anything changed. What still grows after one pass may never stop."""
        if not (result := self._result(statement)):
            return False
        has_grown = False
        for name in statement.targets:
            old = self._found[name]
            if (new := _either(old, result) if old else result) != old:
                is_endless = old and not may_count and new[:2] != old[:2]
                self._found[name] = (
                    new._replace(low=-math.inf, high=math.inf) if is_endless else new
                )
                has_grown = True
        return has_grown
