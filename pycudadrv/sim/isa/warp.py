"""Instructions across a warp: shuffles, votes, matches, reductions and its barrier."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..._image.ptx_operands import Number, Operand
from ...errors import IllegalInstructionCudaException
from ..engine.faults import Fault
from ..engine.frame import Action, Frame
from ..ir.code import Block, Ending, Meeting
from ..ir.operations import Callback, Primitive, Register
from .op import Op
from .table import GATES, Decoder, action, ends_block


def _meeting(
    op: Op, after: Block, exchange: str, mask: Operand, **operands: Any
) -> tuple[Ending, list[Block]]:
    op.required(("sync",))
    kind = op.opcode, *sorted(op.instruction.modifiers)
    return Meeting(exchange, kind, op.deciding(mask, "b32"), **operands), [after]


def _results(op: Op, targets: Operand, kind: str) -> dict[str, Register | None]:
    result, flag = op.pair(targets)
    return {"result": op.destination(result, kind), "flag": op.destination(flag, "pred")}


def synchronize(op: Op, after: Block) -> tuple[Ending, list[Block]]:
    return _meeting(op, after, "sync", op.operands(1)[0])


def _whole_warps(frame: Frame) -> bool:
    lanes = frame.lanes
    if isinstance(frame.where, slice):
        return not (frame.where.start | frame.where.stop) & 31
    return len(lanes) % 32 == 0 and bool((lanes[::32] & ~31 == lanes[31::32] - 31).all())


def _converge(op: Op, after: Block) -> tuple[Ending, list[Block]]:
    """Gather each warp's threads. Like a shuffle, this publishes no write."""
    op.modifiers = ["sync"]
    return _meeting(op, after, "gather", Number(0xFFFFFFFF))


def warp_wide(*opcodes: str) -> Callable[[Decoder], Decoder]:
    """Register a `.sync.aligned` instruction, whose action gets whole warps."""

    def register(decoder: Decoder) -> Decoder:
        def decode(op: Op) -> Action | None:
            op.required(("sync",))
            op.flag("aligned")
            op.operations.append(Callback(partial(_require_whole_warps, op.opcode)))
            return decoder(op)

        GATES.update(dict.fromkeys(opcodes, _converge))
        return action(*opcodes)(decode)

    return register


def _require_whole_warps(opcode: str, frame: Frame) -> None:
    if _whole_warps(frame):
        return
    _, firsts, counts = np.unique(frame.lanes >> 5, return_index=True, return_counts=True)
    short = (counts < 32).argmax()
    what = f"only {counts[short]} of a warp's 32 threads execute this {opcode}"
    advice = "launch whole warps, and let no branch or return part their threads before it"
    raise Fault(IllegalInstructionCudaException, frame.lanes[firsts[short]], what, advice)


@ends_block("shfl")
def _shuffle(op: Op, after: Block) -> tuple[Ending, list[Block]]:
    mode, kind = op.required(("up", "down", "bfly", "idx")), op.required(("b32",))
    targets, *given, mask = op.operands(5)
    offer, *choosers = (op.passing(operand, kind) for operand in given)
    return _meeting(
        op, after, mode, mask, offer=offer, choosers=choosers, **_results(op, targets, kind)
    )


@ends_block("vote")
def _vote(op: Op, after: Block) -> tuple[Ending, list[Block]]:
    mode = op.required(("all", "any", "uni", "ballot"))
    target, vote, mask = op.operands(3)
    result = op.destination(target, op.required(("b32" if mode == "ballot" else "pred",)))
    return _meeting(op, after, mode, mask, offer=op.passing(vote, "pred"), result=result)


@ends_block("match")
def _match(op: Op, after: Block) -> tuple[Ending, list[Block]]:
    mode, kind = op.required(("any", "all")), op.required(("b32", "b64"))
    targets, value, mask = op.operands(3)
    offer = op.passing(value, kind)
    return _meeting(op, after, f"match_{mode}", mask, offer=offer, **_results(op, targets, "b32"))


@ends_block("redux")
def _reduce(op: Op, after: Block) -> tuple[Ending, list[Block]]:
    name = op.required(("add", "min", "max", "and", "or", "xor"))
    kind, (target, value, mask) = op.required(("u32", "s32", "b32")), op.operands(3)
    operands = {"offer": op.passing(value, kind), "result": op.destination(target, kind)}
    return _meeting(op, after, "redux", mask, reduction=Primitive(name, kind, kind), **operands)


@ends_block("elect")
def _elect(op: Op, after: Block) -> tuple[Ending, list[Block]]:
    targets, mask = op.operands(2)
    return _meeting(op, after, "elect", mask, **_results(op, targets, "b32"))


@action("activemask")
def _active_mask(op: Op) -> None:
    kind = op.required(("b32",))
    op.compute(lambda: op.emit(Primitive("active", kind, kind)), kind)
