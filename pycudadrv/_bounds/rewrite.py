"""Adds to a module a checked twin of each kernel, with its own copies of what it calls.

The kernels themselves stay, for whoever launches one without the hidden parameter: another library
by its handle, or a kernel from the device.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property

from .._image import ptx
from . import indirect, layout, notes
from .arrays import HEADER_REGISTERS
from .code import Body, Code, Flat, Statement
from .placing import Placer
from .plan import Plan

_HIDDEN = "__pycudadrv_bounds"


def rewrite(text: str) -> tuple[str, dict[str, layout.Checked]]:
    """Return the PTX with its twins, and what describes each, by the symbol of its kernel."""
    code, module = ptx.without_comments(text), ptx.parse(text)
    targets = indirect.targets(module)
    module.functions = {name: indirect.by_name(f, targets) for name, f in module.functions.items()}
    flats, parts, found = dict[str, Flat](), [code, notes.REPORT], {}
    kernels = (f for f in module.functions.values() if f.is_entry and f.body is not None)
    for number, kernel in enumerate(kernels):
        plan, prefix = Plan(module, kernel, flats), f"__pycudadrv{number}_"
        parts += _Twin(code, plan, prefix).texts()
        found[kernel.name] = plan.description(prefix + kernel.name)
    return "\n".join(parts), found


class _Twin:
    """Writes the copies that a plan needs. `prefix` starts their names."""

    def __init__(self, text: str, plan: Plan, prefix: str) -> None:
        self._text, self._plan, self._prefix = text, plan, prefix

    def texts(self) -> Iterator[str]:
        yield from (f"{self._header(self._plan.bodies[name])};" for name in self._plan.copied[1:])
        yield from (self._text_of(self._plan.bodies[name]) for name in self._plan.copied)

    @cached_property
    def _handed(self) -> list[str]:
        """The registers that each callee is given, so that it can hand them on."""
        return [notes.ADDRESS, *self._plan.arrays.registers(self._plan.copied[1:])]

    def _text_of(self, body: Body) -> str:
        statements: list[Statement] = []
        for each in body.flat.statements:
            statements += self._plan.pointers.before.get(each, ())
            statements += self._plan.prepared.get(each, ())
            statements.append(self._redirected(body, each))
            statements += self._plan.pointers.after.get(each, ())
        code = Code(body)
        for at, shadow in enumerate(self._plan.pointers.parameters(body.name)):
            code.set(shadow, "mov.b64", f"%_passed{at}")
        own = notes.Notes(code, is_shared=len(self._plan.copied) > 1)
        Placer(code, self._plan.checks, own.take).function(statements)
        own.finish(*HEADER_REGISTERS)
        first: list[str] = []
        if body.flat.function.is_entry:
            first += own.first_lines(len(self._plan.sites))
            for name, at in self._plan.arrays.registers(self._plan.copied).items():
                first.append(f".reg .b64 {name};\nld.param.u64 {name}, [{_HIDDEN}+{at}];")
        return "\n".join([self._header(body), "{", *body.lines(first, code), "}"])

    def _redirected(self, body: Body, statement: Statement) -> Statement:
        if (callee := self._plan.callee(statement)) is None or callee not in self._plan.copied:
            return statement
        added = self._handed + self._plan.pointers.arguments(body, statement, callee)
        operands = self._renamed(statement.operands, callee, lambda own: added + own, ", ")
        return replace(statement, operands=operands)

    def _header(self, body: Body) -> str:
        function, plan = body.flat.function, self._plan
        text = self._text[slice(*function.span)].partition("{")[0]
        if function.is_entry:
            hidden = f".param .align 8 .b8 {_HIDDEN}[{layout.hidden_size(len(plan.arrays.slots))}]"
            return ".visible " + self._renamed(text, function.name, lambda own: [*own, hidden])
        passed = (f"%_passed{at}" for at, _ in enumerate(plan.pointers.parameters(function.name)))
        added = [f".reg .b64 {each}" for each in (*self._handed, *passed)]
        # Ours come first, since a function's own last parameter may have any size.
        return self._renamed(text, function.name, lambda own: added + own)

    def _renamed(
        self, text: str, name: str, extend: Callable[[list[str]], list[str]], separator: str = ""
    ) -> str:
        """Put the copy's name in a header or a call, and add to the list that follows it."""

        def changed(found: re.Match[str]) -> str:
            items = extend([found[1]] if (found[1] or "").strip() else [])
            return f"{self._prefix}{name}{separator}({', '.join(items)})"

        pattern = rf"(?<![\w$%.]){re.escape(name)}(?![\w$])(?:\s*,?\s*\(([^)]*)\))?"
        return re.sub(pattern, changed, text, count=1)
