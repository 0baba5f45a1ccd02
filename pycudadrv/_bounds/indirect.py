"""Turns a call through a pointer into calls by name, which can be given their pointers' bounds."""

from __future__ import annotations

import re
from dataclasses import replace

from .._image import ptx
from .code import NAME

_MOST_TARGETS = 16
# Compilers put each call in braces of its own, with its arguments and its prototype.
_BLOCK = re.compile(r"\{(?:[^{}]++|\{[^{};]*+\})*+\}")
_PROTOTYPE = re.compile(rf"{ptx.IDENTIFIER}\s*:\s*\.callprototype([^;]*;)")
_CALL = re.compile(
    r"(?<=[;{\s])call(?:\.uni)?\s*(\([^()]*\)\s*,)?\s*(%[\w$]+)\s*,\s*(\([^()]*\))[^;]*"
)
_TAKEN = re.compile(rf"\bmov\.[bu]64\s[^,;]*,\s*({ptx.IDENTIFIER})")
_LOCATION = re.compile(r"\.loc\s[^\n]*")


def _sizes(function: ptx.Function) -> list[list[int]]:
    return [[each.size for each in side] for side in (function.results, function.parameters)]


def targets(module: ptx.Module) -> list[ptx.Function]:
    """Return the functions whose address is taken."""
    functions = {n: f for n, f in module.functions.items() if f.body is not None and not f.is_entry}
    if not functions:
        return []
    taken = {n for each in module.variables.values() for n in NAME.findall(each.initializer or "")}
    taken.update(n for each in module.functions.values() for n in _TAKEN.findall(each.body or ""))
    return [function for name, function in functions.items() if name in taken]


def by_name(function: ptx.Function, known: list[ptx.Function]) -> ptx.Function:
    """Return it with a test for each target before such a call. No line moves."""

    def tested(block: re.Match[str]) -> str:
        prototype, call = _PROTOTYPE.search(block[0]), _CALL.search(block[0])
        if not (prototype and call):
            return block[0]
        sizes = _sizes(ptx.read_function(ptx.Scanner(f".func {prototype[1]}")))
        fitting = [each.name for each in known if _sizes(each) == sizes][:_MOST_TARGETS]
        parts = ["{ .reg .pred %_other; .reg .b64 %_target;"]
        for at, name in enumerate(fitting):
            direct = block[0].replace(call[0], f"call {call[1] or ''} {name}, {call[3]}")
            direct = " ".join(_LOCATION.sub("", direct.replace(prototype[0], "")).split())
            parts.append(f"mov.u64 %_target, {name}; setp.ne.u64 %_other, %_target, {call[2]};")
            parts.append(f"@%_other bra $_not{at}; {direct} bra $_called; $_not{at}:")
        return " ".join([*parts, block[0], "$_called: }"])

    if not (known and ".callprototype" in (function.body or "")):
        return function
    return replace(function, body=_BLOCK.sub(tested, function.body or ""))
