"""Works out the checks of one kernel, and of the functions that it calls."""

from __future__ import annotations

import math
import re
from collections import Counter

from .._image import origins, places, ptx
from .._image.names import demangle
from .._image.ptx_body import Instruction, call_parts
from ..errors import GpuNotSupportedException
from . import accesses, checks, layout
from .arrays import Arrays, slot_registers
from .checks import Check
from .code import Body, Code, Flat, Statement
from .pointers import Pointers
from .ranges import Ranges

_REALIGNMENT = 128  # A driver may move a parameter with a wide alignment by up to this.


def _room(module: ptx.Module, kernel: ptx.Function) -> int:
    """Return how many slots fit beside the kernel's own parameters."""
    is_roomy = [*map(int, re.findall(r"\d+", module.version))] >= [8, 1] and module.target >= 70
    used = sum(ptx.lay_out(kernel.parameters)[-1]) if kernel.parameters else 0
    return ((32764 if is_roomy else 4096) - _REALIGNMENT - used) // layout.SLOT.size


class Plan:
    def __init__(self, module: ptx.Module, kernel: ptx.Function, flats: dict[str, Flat]) -> None:
        """`flats` keeps the functions that have been read, for the module's other kernels."""
        self._module, self._kernel, self._flats = module, kernel, flats
        self.bodies: dict[str, Body] = {}
        details = origins.Details()
        if not origins.trace(module, kernel, self._read, details=details):
            raise GpuNotSupportedException(
                f"the pointers of {demangle(kernel.name).name} are too tangled to follow"
            )
        self.arrays = Arrays(module, kernel, details, _room(module, kernel))
        self.pointers = Pointers(self.bodies, details, self.arrays)
        self.sites: dict[tuple[str, str, int], int] = {}
        self._ranges: dict[str, Ranges] = {}
        self._counts, self._by_tag = Counter[str](), Counter[str]()
        self.checks: dict[Statement, list[Check]] = {}
        #: The code that computes what a statement's checks need.
        self.prepared: dict[Statement, Code] = {}
        every = [each for body in self.bodies.values() for each in body.flat.instructions]
        self._has_peers = any(each.opcode == "mapa" for each in every)
        called = self._called()
        for body in self.bodies.values():
            for statement in body.flat.statements:
                self._add_checks(body, statement, is_reached=body.name in called)
        self.pointers.write_shadows()
        #: The functions that need a copy, with the kernel first.
        self.copied = self._with_checks(called)

    def _read(self, function: ptx.Function) -> list[Instruction]:
        if function.name not in self._flats:
            self._flats[function.name] = Flat(function)
        flat = self._flats[function.name]
        self.bodies.setdefault(function.name, Body(flat))
        return flat.instructions

    def callee(self, statement: Statement) -> str | None:
        instruction = statement.instruction
        parts = call_parts(instruction) if instruction and instruction.opcode == "call" else None
        return parts[1].name if parts and parts[1].name in self.bodies else None

    def _called(self) -> dict[str, set[str]]:
        """Return the functions that the kernel reaches by name, with those that each calls."""
        found: dict[str, set[str]] = {}
        pending = [self._kernel.name]
        while pending:
            if (name := pending.pop()) not in found:
                found[name] = {*filter(None, map(self.callee, self.bodies[name].flat.statements))}
                pending += sorted(found[name])
        return found

    def _with_checks(self, called: dict[str, set[str]]) -> list[str]:
        """A thread that ends in a function must report there, so that needs a copy too."""
        found = {self._kernel.name} | {
            name
            for name in called
            if self.pointers.passed[name]
            or any(
                each in self.checks or each.name == "exit"
                for each in self.bodies[name].flat.statements
            )
        }
        while more := {name for name, callees in called.items() if callees & found} - found:
            found |= more
        return [name for name in called if name in found]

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
            self.checks[statement], self.prepared[statement] = made, code
            self._by_tag.update({each.tag for each in made} if all(k for _, k in found) else ())

    def _check(
        self, code: Code, statement: Statement, instruction: Instruction, touch: accesses.Touch
    ) -> tuple[Check | None, bool]:
        """Also return whether the access is held to an array."""
        pointers, space = self.pointers, touch.space.partition("::")[0]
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
        site = self.sites.setdefault((place, touch.verb, touch.item_size), len(self.sites))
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
        is_one = not self.pointers.is_cut(body.name, symbol) or address.name.startswith("%SP")
        room = declared.size - touch.skipped - touch.size if isinstance(touch.size, int) else -1
        return is_one and low + address.offset >= 0 and high + address.offset <= room, is_aligned

    def description(self, twin: str) -> layout.Checked:
        counts, arrays = self._counts, self.arrays
        return layout.Checked(
            twin=twin,
            slots=[*arrays.slots],
            variables=[*arrays.variables],
            sites=[*self.sites],
            accesses=counts["accesses"],
            unknown=counts["unknown"],
            unsupported=counts["unsupported"],
            by_slot=[self._by_tag[[*slot_registers(each)][2]] for each in arrays.slots.values()],
            is_recursive=bool(self.pointers.recursive),
        )
