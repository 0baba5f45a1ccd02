"""Barriers in shared memory, which cuda::barrier and cuda::pipeline are made of.

The object is opaque, so the layout is ours: the arrivals still pending, those that a phase
expects, the phase's parity, and the bytes still to be copied. Threads wait by polling it.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..._image.ptx_operands import Number, Operand
from .. import access
from ..datatypes import Array, spread
from ..frame import Action, Frame, Reader
from ..memory import Region
from ..op import Op
from .ordering import SPACES, memory_order, releasing
from .table import action

_FIELD, _PHASE, _BYTES = 20, 40, 41
_COUNT = (1 << _FIELD) - 1
_U64, _NONE = np.dtype(np.uint64), Number(0)


def _place(op: Op, operand: Operand, verb: str) -> tuple[access.Access, Reader]:
    op.choice(SPACES)
    space = "shared" if SPACES.keys() & op.instruction.modifiers else "generic"
    how = op.access(access.Access(verb, space, _U64, order="mbarrier", scope="block"))
    return how, op.address(op.base(operand), space)


def arrival(
    op: Op,
    target: Operand | None,
    place: Operand,
    count: Operand = _NONE,
    *,
    drops: bool = False,
    expects: Operand = _NONE,
    completes: Operand = _NONE,
) -> Action:
    """Decode `count` arrivals, and bytes that are announced or delivered.

    An instruction that copies stands for the thread's copies, and any other for the thread itself.
    """
    how, address = _place(op, place, "atomic update")
    amounts = [op.source(amount, "u32") for amount in (count, expects, completes)]
    write = target and op.target(target, "b64")
    flipped: dict[Region, list[int]] = {}  # The barriers whose phase this run of it has ended.

    def update(region: Region, cells: Array, index: Array, values: Sequence[Array]) -> Array:
        found = []
        for at, arriving, more, fewer in zip(*(v.tolist() for v in (index, *values)), strict=True):
            found.append(state := cells.item(at))
            pending, phase = state - arriving & _COUNT, state >> _PHASE & 1
            expected = (state >> _FIELD) - arriving * drops & _COUNT
            owed = ((state >> _BYTES) + more - fewer) % (1 << 64 - _BYTES)
            if not pending and not owed:
                pending, phase = expected, phase ^ 1
                flipped.setdefault(region, []).append(at)
            cells[at] = owed << _BYTES | phase << _PHASE | expected << _FIELD | pending
        return np.array(found, _U64)

    def run(frame: Frame) -> None:
        at = spread(address(frame), len(frame.lanes))
        states = access.modify(frame, how, at, [amount(frame) for amount in amounts], update)
        if strict := frame.wave.strict:
            nodes = (strict.order.copies if op.opcode == "cp" else strict.order.snapshot)(
                frame.lanes
            )
            for region, chosen, offsets in access.locate(frame, how, at):
                ended = np.isin(offsets >> how.shift, flipped.pop(region, []))
                strict.order.arrive(region, offsets, nodes[chosen], ended)
        flipped.clear()
        if write:
            write(frame, states)

    return releasing("release", run)


@action("mbarrier")
def _mbarrier(op: Op) -> Action:
    memory_order(op)
    op.required(("b64",))
    if kind := op.choice(("arrive", "arrive_drop")):
        op.flag("noComplete")
        target, place, count, *_ = *op.operands(2, 3), Number(1)
        count, expects = (Number(1), count) if op.flag("expect_tx") else (count, _NONE)
        return arrival(op, target, place, count, drops=kind == "arrive_drop", expects=expects)
    if kind := op.choice(("expect_tx", "complete_tx")):
        place, size = op.operands(2)
        expects, completes = (size, _NONE) if kind == "expect_tx" else (_NONE, size)
        return arrival(op, None, place, expects=expects, completes=completes)
    if op.choice(("test_wait", "try_wait")):
        return _test(op)
    if op.flag("pending_count"):
        return op.compute(lambda state: state & _COUNT, "u32", "b64")
    op.required(("init", "inval"))
    place, count, *_ = *op.operands(1, 2), _NONE
    (how, address), amount = _place(op, place, "write"), op.source(count, "u32")
    return lambda frame: access.store(
        frame, how, address(frame), [amount(frame).astype(_U64) * (1 << _FIELD | 1)]
    )


def _test(op: Op) -> Action:
    by_parity, (target, place, token, *_) = op.flag("parity"), op.operands(3, 4)
    how, address = _place(op, place, "read")
    awaited, write = op.source(token, "b32" if by_parity else "b64"), op.target(target, "pred")
    op.polls = True

    def run(frame: Frame) -> None:
        (state,) = access.load(frame, how, at := address(frame))
        over = (state >> _PHASE ^ awaited(frame) >> _PHASE * (not by_parity)) & 1
        if (strict := frame.wave.strict) and over.any():
            passing = spread(over != 0, len(frame.lanes))
            for region, chosen, offsets in access.locate(frame, how, spread(at, len(passing))):
                own = passing[chosen]
                strict.order.pass_mbarrier(region, frame.lanes[chosen][own], offsets[own])
        write(frame, over)

    return run
