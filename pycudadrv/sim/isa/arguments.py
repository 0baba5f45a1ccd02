"""The operands of a call, which lie in registers."""

from __future__ import annotations

from collections.abc import Iterable

from ..._image.ptx_body import call_parts
from ..._image.ptx_operands import Name, Number, Operand
from ..ir.operations import Register
from ..ir.refusals import Invalid, Unsupported
from .op import Op


def parts(op: Op) -> tuple[tuple[Operand, ...], Name, tuple[Operand, ...]]:
    if found := call_parts(op.instruction):
        return found
    raise Invalid("the call names no function")


def words(op: Op, operand: Operand) -> list[Register]:
    """Return the registers that hold an argument or a result."""
    if isinstance(operand, Number):
        return [op.value(operand, "b32" if len(operand.raw) == 4 else "b64").register]
    if register := op.register(operand):
        return [register]
    variable = op.variable(operand)
    if variable is None or variable.space != "param":
        raise Invalid("a call's argument is neither a register nor a parameter")
    if op.symbols.layout.in_memory(variable):
        raise Unsupported(f"{variable.name} both as an argument and through its address")
    return op.symbols.words(variable)


def width(registers: list[Register]) -> int:
    """Count words. A .b128 register, which fits only its like, counts as -1."""
    return -1 if registers and registers[0].dtype.itemsize > 8 else len(registers)


def variables(registers: Iterable[Register]) -> set[Register]:
    return {each for each in registers if each.constant is None}
