"""Decodes a kernel, and all that it calls, into blocks of closures."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from .._image import externals, origins
from .._image.ptx import Function
from .._image.ptx_body import Instruction, Scope
from ..errors import GpuNotSupportedException, InvalidPtxCudaException
from . import calls, flow
from .faults import Invalid, Undefined, Unsupported
from .flow import Block, Step, Transfer
from .frame import Action, Frame, Register
from .isa import ACTIONS, GATES, TRANSFERS, control
from .isa.table import TransferDecoder
from .kernel import Kernel
from .op import Op
from .runtime import BUILT_IN
from .strict.accumulators import Accumulators
from .strict.influence import Influence
from .symbols import Symbols

_TURNS = 1024  # Of a loop that does not poll, before the wave's other threads get theirs.
_REPEATED = 2048  # Tracing every call of a debug build apart would take longer than running it.


def _repeat(frame: Frame, latch: Block) -> Block | None:
    """Go round a loop, or first let the others run, since it may be waiting for them."""
    wave = frame.wave
    wave.turns += 1
    if latch.polls or wave.turns % _TURNS == 0:
        wave.parked.append((frame, latch))
        return None
    return latch.successors[0]


class Routine:
    """One function. It exists before it is decoded, so that calls can refer to it."""

    def __init__(self, program: Program, function: Function) -> None:
        self.program, self.function, self.symbols = program, function, program.symbols
        self.body = program.module.bodies[function.name]
        self.start = self._current = Block()
        self.blocks = [self.start]
        self.callees: dict[Routine, None] = {}
        #: Filled in once the whole call graph is known.
        self.recursive = [False]
        #: Which of the program's calls to return to.
        self.link = Register(np.dtype(np.uint32))
        self.carry = Register(np.dtype(bool))
        self._labelled: dict[int, Block] = {}
        self._return = Instruction("ret", (), (), None, function.line, (), Scope(None))

    def block_at(self, scope: Scope, label: str) -> Block:
        for outer in scope.chain():
            if label in outer.labels:
                return self._labelled[outer.labels[label]]
        raise Invalid(f"there is no label {label}")

    def decode(self) -> None:
        scopes = {outer for scope in {i.scope for i in self.body} for outer in scope.chain()}
        self._labelled = {index: Block() for scope in scopes for index in scope.labels.values()}
        with self.as_a_whole():
            self.start.steps += calls.prologue(self)
        for index, instruction in enumerate([*self.body, self._return]):
            if index in self._labelled:
                self._current.successors.append(self._labelled[index])
                self._begin(self._labelled[index])
            try:
                self._instruction(instruction)
            except (Unsupported, Invalid) as problem:
                raise self.program.refusal(instruction, problem) from None

    def arrange(self) -> None:
        """Order the blocks, once it is known which calls may poll."""
        with self.as_a_whole():
            self.blocks = flow.arrange(self.start, _repeat)
            flow.trace_registers(self.blocks)

    @contextmanager
    def as_a_whole(self) -> Iterator[None]:
        """Report at the function's first line what is no one instruction's fault."""
        try:
            yield
        except (Unsupported, Invalid) as problem:
            raise self.program.refusal(self._return, problem) from None

    def _begin(self, block: Block) -> None:
        self._current = block
        self.blocks.append(block)

    def _instruction(self, instruction: Instruction) -> None:
        if instruction.guard is None:
            self._unguarded(Op(instruction, self))
            return
        # A guarded instruction is a branch around it; a guarded branch is just that.
        op, after = Op(instruction, self), Block()
        branch = control.branch_on(op.source(instruction.guard, "pred"))
        if instruction.opcode == "bra":
            self._end(op, branch, [control.destination(op), after])
        else:
            guarded, op.modifiers = Block(), []
            self._end(op, branch, [guarded, after])
            self._begin(guarded)
            self._unguarded(Op(instruction, self))
            self._current.successors.append(after)
        self._begin(after)

    def _unguarded(self, op: Op) -> None:
        name = calls.callee_name(op) if op.opcode == "call" else ""
        if name in BUILT_IN and name not in self.program.module.bodies:
            self._append(op, BUILT_IN[name](op))
        elif decoder := TRANSFERS.get(".".join([op.opcode, *op.modifiers[:1]])):
            self._transfer(op, decoder)
        elif op.opcode in ACTIONS:
            if op.opcode in GATES:
                self._transfer(Op(op.instruction, self), GATES[op.opcode])
            self._append(op, ACTIONS[op.opcode](op))
        elif op.opcode in TRANSFERS:
            self._transfer(op, TRANSFERS[op.opcode])
        else:
            raise op.unsupported()

    def _transfer(self, op: Op, decoder: TransferDecoder) -> None:
        after = Block()
        transfer, successors = decoder(op, after)
        self._current.reads_late = True
        self._end(op, transfer, successors)
        self._begin(after)

    def _append(self, op: Op, action: Action) -> None:
        if op.modifiers:
            raise op.unsupported()
        step = Step(action, op.instruction, op.reads, op.writes)
        step.accesses, step.addresses = op.accesses, op.addresses
        step.follows_unset, step.formula = op.follows_unset, op.formulas.get(action)
        self._current.steps.append(step)
        self._current.polls |= op.polls

    def _end(self, op: Op, transfer: Transfer, successors: list[Block]) -> None:
        if op.modifiers:
            raise op.unsupported()
        block = self._current
        block.transfer, block.successors, block.instruction = transfer, successors, op.instruction
        block.reads, block.writes, block.decides = op.reads, op.writes, op.reads - op.passed


class Program:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel: Kernel = kernel
        self.module, self.name = kernel.module, kernel.name
        self.symbols = Symbols(kernel)
        self.calls: list[calls.Call] = []
        #: The functions that each call might reach, summed.
        self.candidates = 0
        #: Whether threads may take locks.
        self.locks = False
        #: Whether threads meet anywhere but at a barrier of the whole block.
        self.subtle = False
        self.meeting_kinds: dict[tuple[str, ...], int] = {}
        self.accumulators = Accumulators()
        self.entry = Routine(self, kernel.function)
        self._routines, self._pending = {kernel.function.name: self.entry}, [self.entry]
        while self._pending:
            self._pending.pop().decode()
        if self.accumulators:
            with self.entry.as_a_whole():
                self.symbols.pack_shared(kernel.model.shared)
        # Functions that call one another form a group, and callees' groups come first.
        groups = flow.components([self.entry], lambda routine: routine.callees)
        group_of = {routine: group for group in groups for routine in group}
        for call in self.calls:
            call.recursive = {to for to in call.callees if group_of[to] is group_of[call.caller]}
            call.caller.recursive[0] |= bool(call.recursive)
        self.recursive = any(call.recursive for call in self.calls)
        self._spread_polling(groups)
        for routine in group_of:
            routine.arrange()
        #: By rank. Callees come before their callers, so that threads return together.
        self.blocks = [block for routine in group_of for block in routine.blocks]
        for rank, block in enumerate(self.blocks):
            block.rank = rank
        if self.module.strict:
            self.accumulators.watch(self.blocks)

    @functools.cached_property
    def influence(self) -> Influence:
        return Influence(self)

    @functools.cached_property
    def _origins(self) -> origins.Origins | None:
        module, kernel = self.module, self.kernel.function
        return origins.trace(module.outline, kernel, lambda f: module.bodies[f.name], _REPEATED)

    def arguments_of(self, step: Step) -> set[int]:
        """Return the arguments that a step's address is made from: none, unless all are known."""
        traced, parameters = self._origins, self.kernel.function.parameters
        found = traced.accesses.get(step.instruction, ()) if traced and step.instruction else ()
        # An asynchronous copy has an address in shared memory as well.
        if any(access.space == "shared" for access in step.accesses):
            found = {each for each in found if each.kind != "shared"}
        known = all(
            each.kind == "argument" and not each.loaded and parameters[each.number].size == 8
            for each in found
        )
        return {each.number for each in found} if known else set()

    def _spread_polling(self, groups: list[list[Routine]]) -> None:
        polling = set[Routine]()
        for group in groups:
            if any(
                any(block.polls for block in routine.blocks)
                or not polling.isdisjoint(routine.callees)
                for routine in group
            ):
                polling.update(group)
        for call in self.calls:
            call.after.polls |= not polling.isdisjoint(call.callees)

    def routine(self, name: str) -> Routine:
        if name not in self._routines:
            self._routines[name] = Routine(self, self.module.outline.functions[name])
            self._pending.append(self._routines[name])
        return self._routines[name]

    def routine_of(self, instruction: Instruction) -> Routine:
        return next((r for r in self._routines.values() if instruction in r.body), self.entry)

    def refusal(self, instruction: Instruction, problem: Exception) -> Exception:
        place = f"PTX line {instruction.line}"
        if source := self.module.source(instruction):
            place += f" ({source})"
        line = self.module.line(instruction.line)
        if isinstance(problem, Invalid):
            return InvalidPtxCudaException(f"at {place}, {problem}; correct it:\n    {line}")
        if isinstance(problem, Undefined) and externals.unresolved([problem.symbol]):
            return GpuNotSupportedException(
                f"cannot launch {self.name}: {place} uses {problem}, and "
                f"{externals.advice([problem.symbol], 'the module')}. If the driver supplies it, "
                f"run this kernel on a GPU:\n    {line}"
            )
        return GpuNotSupportedException(
            f"cannot launch {self.name}: {place} uses {problem}, which the simulator does not "
            f"know; run this kernel on a GPU:\n    {line}"
        )
