"""Adds to a module a checked twin of each kernel, with its own copies of what it calls.

The kernels themselves stay, for whoever launches one without the hidden parameter: another library
by its handle, or a kernel from the device.
"""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from .._image import origins, places, ptx
from .._image.names import demangle
from .._image.ptx_body import Instruction, call_parts
from ..errors import GpuNotSupportedException
from . import accesses, checks, indirect, layout, notes
from .arrays import Arrays, given_register
from .checks import Check
from .code import Body, Code, Flat, Statement
from .placing import Placer
from .pointers import Pointers
from .ranges import Ranges

_HIDDEN = "__pycudadrv_bounds"
_PARAMETER_BYTES = 4096
_REALIGNMENT = 128  # A driver may move a parameter with a wide alignment by up to this.


def rewrite(text: str) -> tuple[str, dict[str, layout.Checked]]:
    """Return the PTX with its twins, and what describes each, by the symbol of its kernel."""
    code, module = ptx.without_comments(text), ptx.parse(text)
    targets = indirect.targets(module)
    module.functions = {name: indirect.by_name(f, targets) for name, f in module.functions.items()}
    flats, parts, found = dict[str, Flat](), [code, notes.REPORT], {}
    kernels = [
        each for each in module.functions.values() if each.is_entry and each.body is not None
    ]
    for number, kernel in enumerate(kernels):
        twin = _Twin(code, module, kernel, flats, f"__pycudadrv{number}_")
        parts += twin.texts()
        found[kernel.name] = twin.description()
    return "\n".join(parts), found


class _Twin:
    def __init__(
        self,
        text: str,
        module: ptx.Module,
        kernel: ptx.Function,
        flats: dict[str, Flat],
        prefix: str,
    ) -> None:
        self._text, self._module, self._kernel, self._prefix = text, module, kernel, prefix
        self._flats, self._bodies = flats, dict[str, Body]()
        details = origins.Details()
        if not origins.trace(module, kernel, self._read, details=details):
            raise GpuNotSupportedException(
                f"the pointers of {demangle(kernel.name).name} are too tangled to follow"
            )
        used = sum(ptx.lay_out(kernel.parameters)[-1]) if kernel.parameters else 0
        room = (_PARAMETER_BYTES - _REALIGNMENT - used) // layout.SLOT.size
        self._arrays = Arrays(module, kernel, details, room)
        self._pointers = Pointers(self._bodies, details, self._arrays)
        self._sites: dict[tuple[str, str, int], int] = {}
        self._ranges: dict[str, Ranges] = {}
        self._counts = Counter[str]()
        self._checks: dict[Statement, list[Check]] = {}
        self._prepared: dict[Statement, Code] = {}
        every = [each for body in self._bodies.values() for each in body.flat.instructions]
        self._has_peers = any(each.opcode == "mapa" for each in every)
        called = self._called()
        for body in self._bodies.values():
            for statement in body.flat.statements:
                self._add_checks(body, statement, is_reached=body.name in called)
        self._pointers.write_shadows()
        self._copied = self._with_checks(called)

    def _read(self, function: ptx.Function) -> list[Instruction]:
        if function.name not in self._flats:
            self._flats[function.name] = Flat(function)
        return self._bodies.setdefault(
            function.name, Body(self._flats[function.name])
        ).flat.instructions

    def _callee(self, statement: Statement) -> str | None:
        instruction = statement.instruction
        parts = call_parts(instruction) if instruction and instruction.opcode == "call" else None
        return parts[1].name if parts and parts[1].name in self._bodies else None

    def _called(self) -> dict[str, set[str]]:
        """Return the functions that the kernel reaches by name, with those that each calls."""
        found: dict[str, set[str]] = {}
        pending = [self._kernel.name]
        while pending:
            if (name := pending.pop()) not in found:
                found[name] = {*filter(None, map(self._callee, self._bodies[name].flat.statements))}
                pending += sorted(found[name])
        return found

    def _with_checks(self, called: dict[str, set[str]]) -> list[str]:
        """Return the functions that need a copy, with the kernel first."""
        found = {self._kernel.name} | {
            name
            for name in called
            if self._pointers.passed[name]
            or any(
                each in self._checks or each.name == "exit"
                for each in self._bodies[name].flat.statements
            )
        }
        while more := {name for name, callees in called.items() if callees & found} - found:
            found |= more
        return [name for name in called if name in found]

    # Checks.

    def _add_checks(self, body: Body, statement: Statement, *, is_reached: bool) -> None:
        code, instruction = Code(body), statement.instruction
        if (touches := accesses.touches(statement, code)) == [] or not instruction:
            return
        self._counts["accesses"] += 1
        if touches is None or not is_reached:
            self._counts["unsupported"] += 1
            return
        found = [self._check(code, statement, instruction, each) for each in touches]
        self._counts["unknown"] += not all(is_known for _, is_known in found)
        if made := [check for check, _ in found if check]:
            self._checks[statement], self._prepared[statement] = made, code
            self._counts.update({each.tag for each in made} if all(k for _, k in found) else ())

    def _check(
        self, code: Code, statement: Statement, instruction: Instruction, touch: accesses.Touch
    ) -> tuple[Check | None, bool]:
        """Also return whether the access is held to an array."""
        pointers, space = self._pointers, touch.space.partition("::")[0]
        is_inside, is_aligned = self._proven(code.body, touch)
        if is_inside and is_aligned:
            return None, True
        touch = touch._replace(alignment=1) if is_aligned else touch
        is_remote = self._has_peers and touch.space in ("", "shared::cluster")
        if is_remote:
            kinds = {
                each.kind == "shared"
                for each in pointers.origins(instruction, touch.address, space)
            }
            if len(kinds) > 1:
                return None, False
            is_remote = True in kinds
        alternatives, is_known = pointers.find(code.body, instruction, touch.address, space)
        if not alternatives:
            return None, False
        span, tag = checks.span_of(code, touch, alternatives, is_remote)
        place = places.source_of(instruction, self._module.files) or f"PTX line {instruction.line}"
        site = self._sites.setdefault((place, touch.verb, touch.item_size), len(self._sites))
        return Check(span, code.all([statement.guard, touch.applies]), tag, site), is_known

    def _proven(self, body: Body, touch: accesses.Touch) -> tuple[bool, bool]:
        """Return whether the access surely lies in a variable, and whether it is surely aligned."""
        address, flat = touch.address, body.flat

        def variable(name: str) -> ptx.Variable | None:
            return flat.scope.find(name) or self._module.variables.get(name)

        if body.name not in self._ranges:
            self._ranges[body.name] = Ranges(flat, variable)
        low, high, step, symbol = self._ranges[body.name][address.name]
        if not (symbol and (declared := variable(symbol))):
            return False, False
        is_aligned = not math.gcd(step, declared.alignment, address.offset) % touch.alignment
        # A depot has several arrays, unless the compiler itself names a place in it.
        is_one = not self._pointers.is_cut(body.name, symbol) or address.name.startswith("%SP")
        room = declared.size - touch.skipped - touch.size if isinstance(touch.size, int) else -1
        return is_one and low + address.offset >= 0 and high + address.offset <= room, is_aligned

    # Text.

    def texts(self) -> Iterator[str]:
        yield from (f"{self._header(self._bodies[name])};" for name in self._copied[1:])
        yield from (self._text_of(self._bodies[name]) for name in self._copied)

    @cached_property
    def _handed(self) -> list[str]:
        """The registers that each callee is given, so that it can hand them on."""
        given = (self._arrays.given.get(name, ()) for name in self._copied[1:])
        return [notes.ADDRESS, *map(given_register, sorted({0, 1}.union(*given)))]

    def _text_of(self, body: Body) -> str:
        statements: list[Statement] = []
        for each in body.flat.statements:
            statements += self._pointers.before.get(each, ())
            statements += self._prepared.get(each, ())
            statements.append(self._redirected(body, each))
            statements += self._pointers.after.get(each, ())
        code = Code(body)
        for at, shadow in enumerate(self._pointers.parameters(body.name)):
            code.set(shadow, "mov.b64", f"%_passed{at}")
        own = notes.Notes(code, is_shared=len(self._copied) > 1)
        Placer(code, self._checks, own.take).function(statements)
        own.finish(given_register(0), given_register(1))
        first = []
        if body.flat.function.is_entry:
            first += own.first_lines(len(self._sites))
            for at in sorted({0, 1}.union(*self._arrays.given.values())):
                register = given_register(at)
                first += f".reg .b64 {register};", f"ld.param.u64 {register}, [{_HIDDEN}+{8 * at}];"
        return "\n".join([self._header(body), "{", *body.lines(first, code), "}"])

    def _redirected(self, body: Body, statement: Statement) -> Statement:
        if (callee := self._callee(statement)) is None or callee not in self._copied:
            return statement
        added = self._handed + self._pointers.arguments(body, statement, callee)
        return replace(statement, operands=self._renamed(statement.operands, callee, ", ", added))

    def _header(self, body: Body) -> str:
        function = body.flat.function
        text = self._text[slice(*function.span)].partition("{")[0]
        if function.is_entry:
            size = layout.hidden_size(len(self._arrays.slots))
            return ".visible " + self._renamed(
                text, function.name, "", [f".param .align 8 .b8 {_HIDDEN}[{size}]"], last=True
            )
        added = [f".reg .b64 {each}" for each in self._handed]
        added += [
            f".reg .b64 %_passed{at}" for at in range(len(self._pointers.parameters(function.name)))
        ]
        return self._renamed(text, function.name, "", added)

    def _renamed(
        self, text: str, name: str, separator: str, added: list[str], *, last: bool = False
    ) -> str:
        """Put the copy's name, and more items, in a list of parameters or arguments.

        A function takes them first, since its own last parameter may have any size.
        """

        def changed(found: re.Match[str]) -> str:
            own = [found[1]] if (found[1] or "").strip() else []
            return f"{self._prefix}{name}{separator}({', '.join(own + added if last else added + own)})"

        return re.sub(
            rf"(?<![\w$%.]){re.escape(name)}(?![\w$])(?:\s*,?\s*\(([^)]*)\))?",
            changed,
            text,
            count=1,
        )

    def description(self) -> layout.Checked:
        counts, slots = self._counts, self._arrays.slots
        tags = (layout.hidden_size(slot) + 16 for slot in slots.values())
        return layout.Checked(
            *(
                self._prefix + self._kernel.name,
                [*slots],
                [*self._arrays.variables],
                [*self._sites],
            ),
            *(counts["accesses"], counts["unknown"], counts["unsupported"]),
            [counts[given_register(at // 8)] for at in tags],
            bool(self._pointers.recursive),
        )
