"""Cuts one function's instructions into blocks of steps."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from ..._image.ptx_body import Instruction, Scope
from ..._image.ptx_operands import Name
from ..ir.code import Block, Branch, Ending, Routine, Step
from ..ir.operations import Callback, Register
from ..ir.refusals import Invalid, Unsupported
from ..isa import arguments, control
from ..isa.op import Op
from ..isa.symbols import Symbols
from ..isa.table import ACTIONS, ENDINGS, GATES, Decoder, EndingDecoder
from .calls import CallGraph, prologue


def _step(op: Op, instruction: Instruction | None, writes: set[Register]) -> Step:
    temporaries = [each for each in op.temporaries if each not in writes]
    return Step(
        op.operations,
        instruction,
        op.reads,
        writes,
        temporaries,
        op.accesses,
        op.addresses,
        op.reports_moves,
        op.sums,
    )


class Builder:
    """`supplied` has the decoders for calls of the functions that the driver supplies."""

    def __init__(
        self, routine: Routine, symbols: Symbols, graph: CallGraph, supplied: Mapping[str, Decoder]
    ) -> None:
        self._routine, self._symbols, self._supplied = routine, symbols, supplied
        self._endings = ENDINGS | {"call": graph.call, "ret": graph.ret}
        self._current = routine.start

    def build(self, refusing: Callable[[Instruction, Exception], Exception]) -> None:
        routine, instruction = self._routine, closing(self._routine)
        scopes = {outer for scope in {i.scope for i in routine.body} for outer in scope.chain()}
        routine.labelled = {index: Block() for scope in scopes for index in scope.labels.values()}
        try:
            prologue(op := self._op(instruction))
            if op.operations:
                routine.start.steps.append(_step(op, None, op.writes))
            for index, instruction in enumerate([*routine.body, closing(routine)]):
                if index in routine.labelled:
                    self._current.successors.append(routine.labelled[index])
                    self._begin(routine.labelled[index])
                self._instruction(instruction)
        except (Unsupported, Invalid) as problem:
            raise refusing(instruction, problem) from None

    def _op(self, instruction: Instruction) -> Op:
        return Op(instruction, self._routine, self._symbols)

    def _begin(self, block: Block) -> None:
        self._current = block
        self._routine.blocks.append(block)

    def _instruction(self, instruction: Instruction) -> None:
        if (guard := instruction.guard) is None:
            self._unguarded(self._op(instruction))
            return
        # A guarded instruction is a branch around it; a guarded branch is just that.
        op, after, order = self._op(instruction), Block(), -1 if guard.negated else 1
        branch = Branch(op.deciding(Name(guard.name), "pred"))
        if instruction.opcode == "bra":
            self._end(op, branch, [control.destination(op), after][::order])
        else:
            guarded, op.modifiers = Block(), []
            self._end(op, branch, [guarded, after][::order])
            self._begin(guarded)
            self._unguarded(self._op(instruction))
            self._current.successors.append(after)
        self._begin(after)

    def _unguarded(self, op: Op) -> None:
        name = arguments.parts(op)[1].name if op.opcode == "call" else ""
        if name in self._supplied and name not in self._symbols.module.defined:
            self._append(op, self._supplied[name])
        elif decoder := self._endings.get(".".join([op.opcode, *op.modifiers[:1]])):
            self._ending(op, decoder)
        elif op.opcode in ACTIONS:
            if op.opcode in GATES:
                self._ending(self._op(op.instruction), GATES[op.opcode])
            self._append(op, ACTIONS[op.opcode])
        elif op.opcode in self._endings:
            self._ending(op, self._endings[op.opcode])
        else:
            raise op.unsupported()

    def _append(self, op: Op, decoder: Decoder) -> None:
        if action := decoder(op):
            op.operations.append(Callback(action))
        if op.modifiers:
            raise op.unsupported()
        self._current.steps.append(_step(op, op.instruction, op.writes))
        self._current.polls |= op.polls

    def _ending(self, op: Op, decoder: EndingDecoder) -> None:
        self._end(op, *decoder(op, after := Block()))
        self._begin(after)

    def _end(self, op: Op, ending: Ending, successors: list[Block]) -> None:
        if op.modifiers:
            raise op.unsupported()
        block, named = self._current, arguments.variables(op.decides | op.passes)
        if op.operations:  # They prepare its operands.
            block.steps.append(_step(op, op.instruction, named.intersection(op.temporaries)))
        block.ending, block.successors, block.instruction = ending, successors, op.instruction
        block.reads, block.writes, block.decides = named, op.writes, named & op.decides


def closing(routine: Routine) -> Instruction:
    """Return the `ret` that ends any function. It also stands for the function as a whole."""
    return Instruction("ret", (), (), None, routine.function.line, (), Scope(None))
