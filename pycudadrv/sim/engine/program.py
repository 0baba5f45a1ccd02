"""A decoded kernel, with all that it calls."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from ..._image.ptx_body import Instruction
from ..ir.code import Block, Call, Routine
from ..ir.operations import Callback
from ..memory.layout import Layout
from .assemble import Code
from .kernel import Kernel

_Derived = TypeVar("_Derived")


@dataclass(eq=False)
class Program:
    kernel: Kernel
    layout: Layout
    routines: list[Routine]
    calls: list[Call]
    #: By rank. Callees come before their callers, so that threads return together.
    blocks: list[Block]
    code: Code

    def __post_init__(self) -> None:
        self.module, self.name = self.kernel.module, self.kernel.name
        self.entry = next(each for each in self.routines if each.function is self.kernel.function)
        self.recursive = any(call.recursive for call in self.calls)
        steps = self.code.step_list
        #: Whether threads may take locks.
        self.locks = any(a.expected or a.verb == "exchange" for s in steps for a in s.accesses)
        #: Whether it has instructions that NumPy computes. Calls, such as printf's, are seldom run.
        self.needs_numpy = any(
            isinstance(operation, Callback) and not operation.notifies
            for step, operation in self.code.operation_list
            if step.instruction and step.instruction.opcode != "call"
        )
        self._derived: dict[object, Any] = {}

    def derived(self, make: Callable[[Program], _Derived]) -> _Derived:
        """Return an analysis of this program, which is made once."""
        if make not in self._derived:
            self._derived[make] = make(self)
        return self._derived[make]

    def stack_frame(self, start: Block) -> int:
        """Return the least stack that each level takes, of the recursion that a function is in."""
        callee = next(each for each in self.routines if each.start is start)
        callers = {call.caller for call in self.calls if callee in call.recursive}
        return min(self.kernel.stack_frame(each.function.name) for each in {callee, *callers})

    def routine_of(self, instruction: Instruction) -> Routine:
        return next((each for each in self.routines if instruction in each.body), self.entry)
