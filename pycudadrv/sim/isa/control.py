"""Branches, exits, traps and a block's barriers."""

from __future__ import annotations

from ..._image.ptx_operands import Name
from ..ir.code import Barrier, Block, Ending, Exit, Jump, Switch, Trap
from ..ir.refusals import Invalid
from . import warp
from .op import Op
from .table import ends_block


def destination(op: Op) -> Block:
    op.flag("uni")
    (label,) = op.operands(1)
    if not isinstance(label, Name):
        raise Invalid("the branch names no label")
    return op.routine.block_at(op.instruction.scope, label.name)


@ends_block("bra")
def _jump(op: Op, after: Block) -> tuple[Ending, list[Block]]:
    return Jump(), [destination(op)]


@ends_block("brx")
def _jump_table(op: Op, after: Block) -> tuple[Ending, list[Block]]:
    op.required(("idx",))
    op.flag("uni")
    position, table = op.operands(2)
    index, scope, name = (
        op.deciding(position, "u32"),
        op.instruction.scope,
        getattr(table, "name", ""),
    )
    labels = next((outer.tables[name] for outer in scope.chain() if name in outer.tables), None)
    if labels is None:
        raise Invalid("brx.idx names no .branchtargets")

    return Switch("table", index, []), [op.routine.block_at(scope, label) for label in labels]


@ends_block("exit", "trap", "brkpt")
def _leave(op: Op, after: Block) -> tuple[Ending, list[Block]]:
    return Exit() if op.opcode == "exit" else Trap(), []


@ends_block("bar", "barrier")
def _barrier(op: Op, after: Block) -> tuple[Ending, list[Block]]:
    if op.flag("warp"):
        return warp.synchronize(op, after)
    op.flag("cta")
    aligned = op.flag("aligned") or op.opcode == "bar"
    mode = op.required(("sync", "arrive", "red"))
    given = op.operands(3, 4)[1:-1] if mode == "red" else op.operands(1, 2)
    number, count, *_ = *(op.deciding(operand, "u32") for operand in given), None
    tally = None
    if mode == "red":
        how, kind = op.required(("popc", "and", "or")), op.required(("u32", "pred"))
        result, *_, vote = op.instruction.operands
        tally = how, op.deciding(vote, "pred"), op.destination(result, kind)
    assert number
    return Barrier(number, count, mode != "arrive", aligned, tally), [after]
