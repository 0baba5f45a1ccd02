"""Calls and returns. Each function has its own registers; only recursion needs a stack."""

from __future__ import annotations

from functools import partial

import numpy as np

from ..._image.ptx import Variable
from ..._image.ptx_operands import Name, names_in
from ..engine.assemble import STACK
from ..engine.frame import Frame
from ..engine.observer import Observer
from ..ir.code import Block, Call, Edge, Ending, Exit, Routine, Switch
from ..ir.operations import Access, Address, Callback, Register, Transfer
from ..ir.refusals import Invalid, Undefined, Unsupported
from ..isa import arguments, stack
from ..isa.op import Op
from ..isa.symbols import Symbols
from ..memory.regions import SPACE_BASES

_MOST_CANDIDATES = 1 << 20


def _formal(symbols: Symbols, variables: list[Variable]) -> list[Register]:
    return [word for variable in variables for word in symbols.words(variable)]


class CallGraph:
    """The functions of one kernel that have been met so far, and their calls."""

    def __init__(self, symbols: Symbols) -> None:
        self._symbols, self._module = symbols, symbols.module
        self._routines: dict[str, Routine] = {}
        self.undecoded: list[Routine] = []
        self.calls: list[Call] = []
        self._returns: dict[Routine, Switch] = {}
        self._candidates = 0  # The functions that each call might reach, summed.

    def routine(self, name: str) -> Routine:
        if name not in self._routines:
            routine = Routine(self._module.outline.functions[name], self._module.body(name))
            self._symbols.constants[routine] = routine.frame_stride
            self._routines[name] = routine
            self.undecoded.append(routine)
        return self._routines[name]

    def _callees(self, op: Op, target: Name, shape: tuple[list[int], ...]) -> dict[int, Routine]:
        """Return, by address, the functions that a call with so many words may reach."""
        module, pointer = self._module, op.register(target)
        if not pointer and target.name not in module.defined:
            raise Undefined(target.name)
        found = {}
        candidates = sorted(module.pointed_to) if pointer else [target.name]
        self._candidates += len(candidates)
        if self._candidates > _MOST_CANDIDATES:
            raise Unsupported("this many calls through pointers, with this many functions to call")
        for name in candidates:
            function = module.outline.functions[name]
            own = tuple(
                [arguments.width(op.symbols.words(variable)) for variable in side]
                for side in (function.results, function.parameters)
            )
            if own == shape and not function.is_entry:
                found[module.function_addresses[name]] = self.routine(name)
            elif not pointer:
                raise Unsupported(f"a call that does not match the parameters of {name}")
        return dict(sorted(found.items()))

    def call(self, op: Op, after: Block) -> tuple[Ending, list[Block]]:
        op.flag("uni")
        results, target, given = arguments.parts(op)
        sides = [[arguments.words(op, each) for each in side] for side in (results, given)]
        callees = self._callees(op, target, tuple([*map(arguments.width, side)] for side in sides))
        targets, passed = ([word for words in side for word in words] for side in sides)
        if len(arguments.variables(targets)) < len(set(targets)):
            raise Invalid("a call's result is a number")
        switch = Switch("call", op.deciding(target, "u64"), [])
        op.routine.callees.update(dict.fromkeys(callees.values()))
        op.passes.update(passed)
        op.writes.update(targets)
        self.calls.append(Call(op.instruction, op.routine, callees, switch, after, passed, targets))
        return switch, [after]

    def ret(self, op: Op, after: Block) -> tuple[Ending, list[Block]]:
        op.flag("uni")
        routine = op.routine
        if at_entry := stack.pointer_at_entry(op):
            op.reads.add(at_entry)
            op.operations.append(Callback(lambda frame: stack.restore(frame, frame[at_entry])))
        if routine.function.is_entry:
            return Exit(), []
        op.decides.add(routine.link)
        op.passes.update(_formal(op.symbols, routine.function.results))
        return self._returns.setdefault(routine, Switch("return", routine.link, [])), []

    def _largest_frame(self, routine: Routine, saved: int) -> int:
        """A generous guess, which puts off asking the assembler until the stack may be full."""
        variables = self._module.declared_in(routine.function.name)
        return sum(each.size for each in variables if each.space != "reg") + 16 * saved + 128

    def link(self, blocks: list[Block]) -> None:
        """Give calls and returns their edges, once it is known which registers are live."""
        reached = set(blocks)
        for number, call in enumerate(self.calls):
            if call.after not in reached:
                continue
            live, link = call.after.live - {*call.targets}, self._symbols.constant(number, 32)
            for address, callee in call.callees.items():
                function, depth = callee.function, int(callee in call.recursive)
                saved, frame = [*live] * depth, depth and self._largest_frame(callee, len(live))
                parameters = _formal(self._symbols, function.parameters)
                moves = [*zip(parameters, call.arguments, strict=True), (callee.link, link)]
                call.switch.edges.append(Edge(address, callee.start, moves, depth, saved, frame))
                moves = [*zip(call.targets, _formal(self._symbols, function.results), strict=True)]
                self._returns[callee].edges.append(
                    Edge(number, call.after, moves, -depth, saved, frame)
                )


def prologue(op: Op) -> None:
    """Start a function's local memory afresh, and move there the parameters that need it."""
    function = op.routine.function
    if at_entry := stack.pointer_at_entry(op):
        op.writes.add(at_entry)
        op.assign(at_entry, op.whole(STACK))
    if function.is_entry:
        return
    for variable in op.symbols.module.declared_in(function.name):
        if variable.space == "local":
            op.notify(partial(_renew, op.start_of(variable)[1].register))
    addressed = {
        name
        for instruction in op.routine.body
        if instruction.opcode in ("mov", "cvta")
        for name in names_in(instruction.operands)
    }
    for variable in function.parameters:
        if variable.space == "param" and variable.name in addressed:
            if not variable.size:
                raise Unsupported(f"the unsized parameter {variable.name}")
            _spill(op, variable)


def _renew(start: Register, observer: Observer, frame: Frame) -> None:
    for address, part in frame.partition(frame[start]):
        if region := frame.wave.region(SPACE_BASES["local"] + address):
            observer.renew(part.lanes, region)


def _spill(op: Op, variable: Variable) -> None:
    start, words = op.start_of(variable)[1].register, op.symbols.words(variable)
    size = min(variable.size & -variable.size, 8)
    op.reads.update(words)
    for offset in range(0, variable.size, size):
        word, skip = words[offset // 8], offset % 8
        how = Access("write", "local", np.dtype(f"u{size}"), registers=[word], skip=skip)
        value = (op.whole(word) >> 8 * skip).to(f"u{8 * size}").register
        address = Address(start, offset, bias=SPACE_BASES["local"])
        op.operations.append(Transfer(op.access(how), address, [value]))
