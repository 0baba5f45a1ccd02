"""Calls and returns. Each function has its own registers; only recursion needs a stack."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from .._image.ptx import Variable
from .._image.ptx_body import Instruction, call_parts
from .._image.ptx_operands import Name, Number, Operand, names_in
from ..errors import HardwareStackErrorCudaException, InvalidPcCudaException
from . import access
from .datatypes import Array
from .faults import Fault, Invalid, Undefined, Unsupported
from .flow import Block, Step, Transfer
from .frame import Frame, Reader, Register, Writer
from .isa import control, stack
from .isa.table import ends_block
from .limits import STACK_SIZE
from .memory import SPACE_BASES
from .op import Op

if TYPE_CHECKING:
    from .program import Routine

_LEAST_DEPTH = 1024
_LEAST_FRAME_BYTES = 8  # A return address.
_MOST_CANDIDATES = 1 << 22


@dataclass(slots=True)
class Call:
    instruction: Instruction
    caller: Routine
    callees: list[Routine]
    results: list[Writer]
    writes: set[Register]
    after: Block
    #: The words that are passed, None for a number; and those that take the results.
    arguments: list[Register | None]
    targets: list[Register]
    #: The callees that may enter the caller again.
    recursive: set[Routine] = field(default_factory=set)

    @property
    def saved(self) -> set[Register]:
        return self.after.live - self.writes

    def moves(self) -> Iterator[tuple[Register, Register | None]]:
        """Yield each word that any callee takes or returns, and the word that it comes from."""
        for to in self.callees:
            yield from zip(_formal(to, to.function.parameters), self.arguments, strict=True)
            yield from zip(self.targets, _formal(to, to.function.results), strict=True)


def parts(op: Op) -> tuple[tuple[Operand, ...], Name, tuple[Operand, ...]]:
    if found := call_parts(op.instruction):
        return found
    raise Invalid("the call names no function")


def callee_name(op: Op) -> str:
    return parts(op)[1].name


def readers(op: Op, operand: Operand) -> list[Reader]:
    """Return what reads each word of an argument."""
    if isinstance(operand, Number):
        return [op.source(operand, "b32" if len(operand.raw) == 4 else "b64")]
    words = _words(op, operand)
    op.reads.update(words)
    return [(lambda frame, word=word: frame[word]) for word in words]  # type: ignore[misc]


def writers(op: Op, operand: Operand) -> list[Writer]:
    def writer(word: Register) -> Writer:
        return lambda frame, value: frame.__setitem__(word, value.astype(word.dtype, copy=False))

    words = _words(op, operand)
    op.writes.update(words)
    return list(map(writer, words))


def _words(op: Op, operand: Operand) -> list[Register]:
    if register := op.register(operand):
        return [register]
    variable = op.variable(operand)
    if variable is None or variable.space != "param":
        raise Invalid("a call's argument is neither a register nor a parameter")
    if op.symbols.in_memory(variable):
        raise Unsupported(f"{variable.name} both as an argument and through its address")
    return op.symbols.words(variable)


def _width(words: list[Register]) -> int:
    """Count words. A .b128 register, which fits only its like, counts as -1."""
    return -1 if words and words[0].dtype.itemsize > 8 else len(words)


def widths(op: Op, operands: tuple[Operand, ...]) -> list[int]:
    return [1 if isinstance(each, Number) else _width(_words(op, each)) for each in operands]


def _formal(routine: Routine, variables: list[Variable]) -> list[Register]:
    return [word for variable in variables for word in routine.symbols.words(variable)]


def _callees(op: Op, target: Name, shape: tuple[list[int], list[int]]) -> dict[int, Routine]:
    """Return, by address, the functions that a call with so many words may reach."""
    program = op.routine.program
    module, pointer = program.module, op.register(target)
    if not pointer and target.name not in module.bodies:
        raise Undefined(target.name)
    found = {}
    candidates = sorted(module.pointed_to & module.bodies.keys()) if pointer else [target.name]
    program.candidates += len(candidates)
    if program.candidates > _MOST_CANDIDATES:
        raise Unsupported("this many calls through pointers, with this many functions to call")
    for name in candidates:
        function = module.outline.functions[name]
        own = tuple(
            [_width(op.symbols.words(variable)) for variable in side]
            for side in (function.results, function.parameters)
        )
        if own == shape and not function.is_entry:
            found[module.function_addresses[name]] = program.routine(function.name)
        elif not pointer:
            raise Unsupported(f"a call that does not match the parameters of {name}")
    return found


@ends_block("call")
def _call(op: Op, after: Block) -> tuple[Transfer, list[Block]]:
    op.flag("uni")
    results, target, arguments = parts(op)
    outputs, inputs = [writers(op, r) for r in results], [readers(op, a) for a in arguments]
    callees = _callees(op, target, (widths(op, results), widths(op, arguments)))
    pointer, routine = op.source(target, "u64"), op.routine
    routine.callees.update(dict.fromkeys(callees.values()))
    written = [write for words in outputs for write in words]
    passed = [w for a in arguments for w in ([None] if isinstance(a, Number) else _words(op, a))]
    targets = [word for result in results for word in _words(op, result)]
    site = Call(
        op.instruction, routine, [*callees.values()], written, op.writes, after, passed, targets
    )
    op.passed.update(filter(None, passed))
    link = np.array([len(routine.program.calls)], np.uint32)
    routine.program.calls.append(site)
    formal = {to: _formal(to, to.function.parameters) for to in callees.values()}

    def transfer(frame: Frame, block: Block) -> None:
        for address, part in frame.partition(pointer(frame)):
            if address not in callees:
                what = f"call through {address:#x}, which is no function of that type"
                raise Fault(InvalidPcCudaException, part.lanes[0], what, "set the pointer first")
            callee, values = callees[address], [read(part) for words in inputs for read in words]
            if callee in site.recursive:
                _push(part, site.saved)
            if strict := part.wave.strict:
                strict.unset.taints.move(part.lanes, zip(formal[callee], passed, strict=True))
            part.flush()
            part.clear()
            for word, value in zip(formal[callee], values, strict=True):
                part[word] = value.astype(word.dtype, copy=False)
            part[callee.link] = link
            part.dirty.update(part)
            part.wave.send(part, callee.start)

    return transfer, [after]


@ends_block("ret")
def _return(op: Op, after: Block) -> tuple[Transfer, list[Block]]:
    op.flag("uni")
    transfer, successors = (control.leave if op.routine.function.is_entry else _to_caller)(
        op, after
    )
    if not (at_entry := stack.pointer_at_entry(op.routine)):
        return transfer, successors
    op.reads.add(at_entry)

    def release_first(frame: Frame, block: Block) -> Block | None:
        stack.restore(frame, frame[at_entry])
        return transfer(frame, block)

    return release_first, successors


def _to_caller(op: Op, after: Block) -> tuple[Transfer, list[Block]]:
    routine = op.routine
    words, sites = _formal(routine, routine.function.results), routine.program.calls
    op.reads.update(words, [routine.link])
    op.passed.update(words)

    def transfer(frame: Frame, block: Block) -> None:
        for index, part in frame.partition(frame[routine.link]):
            site, values = sites[index], [part[word] for word in words]
            part.clear()
            part.dirty.clear()
            if strict := part.wave.strict:
                strict.unset.taints.move(part.lanes, zip(site.targets, words, strict=True))
            if routine in site.recursive:
                _pop(part, site.saved)
            for write, value in zip(site.results, values, strict=True):
                write(part, value)
            part.dirty.update(part)
            part.wave.send(part, site.after)

    return transfer, []


def _push(frame: Frame, registers: set[Register]) -> None:
    wave = frame.wave
    depth = wave.depth[frame.lanes]
    deepest, room = int(depth.max()), wave.launch.limits[STACK_SIZE]
    if deepest >= max(_LEAST_DEPTH, room // _LEAST_FRAME_BYTES):
        what = f"recursion {deepest} calls deep overflows the stack of {room} bytes"
        advice = "end the recursion, or raise CudaDevice.Limit.STACK_SIZE"
        raise Fault(HardwareStackErrorCudaException, frame.lanes[depth.argmax()], what, advice)
    for register in registers:
        saved = wave.saved.get(register)
        if saved is None or deepest >= len(saved):
            grown = wave.saved[register] = np.empty((2 * deepest + 8, wave.size), register.dtype)
            if saved is not None:
                grown[: len(saved)] = saved
        wave.saved[register][depth, frame.lanes] = frame[register]
    if wave.strict:
        wave.strict.unset.taints.save(frame.lanes, depth, registers, restore=False)
    wave.depth[frame.where] += 1


def _pop(frame: Frame, registers: set[Register]) -> None:
    wave = frame.wave
    wave.depth[frame.where] -= 1
    if wave.strict:
        wave.strict.unset.taints.save(frame.lanes, wave.depth[frame.lanes], registers, restore=True)
    for register in registers:
        frame[register] = wave.saved[register][wave.depth[frame.where], frame.lanes]


def prologue(routine: Routine) -> list[Step]:
    """Start a function's local memory afresh, and move there the parameters that need it."""
    function, symbols = routine.function, routine.symbols
    steps = []
    if at_entry := stack.pointer_at_entry(routine):
        steps.append(Step(partial(_note_stack, at_entry), None, set(), {at_entry}))
    if function.is_entry:
        return steps
    declared = routine.program.module.declared_in(function.name)
    steps += [_forget(routine, variable) for variable in declared if variable.space == "local"]
    addressed = {
        name
        for instruction in routine.body
        if instruction.opcode in ("mov", "cvta")
        for name in names_in(instruction.operands)
    }
    for variable in function.parameters:
        if variable.space == "param" and variable.name in addressed:
            if not variable.size:
                raise Unsupported(f"the unsized parameter {variable.name}")
            symbols.place(variable)
            steps.append(_spill(routine, variable))
    return steps


def _note_stack(at_entry: Register, frame: Frame) -> None:
    frame[at_entry] = stack.pointer(frame)


def _forget(routine: Routine, variable: Variable) -> Step:
    _, address = routine.symbols.address(variable, routine.recursive)

    def run(frame: Frame) -> None:
        if not (strict := frame.wave.strict):
            return
        addresses = np.broadcast_to(address(frame), frame.lanes.shape)
        for start in np.unique(addresses).tolist():
            if region := frame.wave.region(SPACE_BASES["local"] + start):
                strict.unset.forget(region, frame.lanes[addresses == start])

    return Step(run, None, set(), set())


def _spill(routine: Routine, variable: Variable) -> Step:
    _, address = routine.symbols.address(variable, routine.recursive)
    words = routine.symbols.words(variable)
    unit = np.dtype(f"u{min(variable.size & -variable.size, 8)}")
    stores = {
        offset: access.Access(
            "write", "local", unit, registers=[words[offset // 8]], skip=offset % 8
        )
        for offset in range(0, variable.size, unit.itemsize)
    }

    def run(frame: Frame) -> None:
        start = address(frame) + SPACE_BASES["local"]
        for offset, how in stores.items():
            value: Array = frame[words[offset // 8]] >> np.uint64(offset % 8 * 8)
            access.store(frame, how, start + offset, [value.astype(unit)])

    return Step(run, None, set(words), set(), accesses=[stores[0]])
