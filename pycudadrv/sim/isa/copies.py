"""Asynchronous copies. They happen at once, so there is never anything to wait for."""

from __future__ import annotations

import numpy as np

from ..._image.ptx_operands import Number, Operand
from .. import access
from ..datatypes import spread
from ..faults import Invalid
from ..frame import Action, Frame, Reader
from ..op import Op
from .mbarrier import arrival
from .ordering import SPACES, memory_order, operands
from .table import action


@action("cp")
def _copy(op: Op) -> Action:
    op.required(("async",))
    bulk = op.flag("bulk")
    if op.choice(("commit_group", "wait_group", "wait_all")):
        op.flag("read")
        return lambda frame: None
    if op.flag("mbarrier") and op.flag("arrive"):  # Without .noinc it undoes its own arrival.
        op.required(("b64",))
        return arrival(op, None, op.operands(1)[0], Number(int(op.flag("noinc"))))
    memory_order(op)
    return _bulk(op) if bulk else _small(op)


def _small(op: Op) -> Action:
    op.required(("shared", "shared::cta"))
    op.required(("global",))
    to, origin, length, *rest = operands(op, 3, 4)
    size = getattr(length, "value", 0)
    if size not in (4, 8, 16):
        raise Invalid("cp.async copies 4, 8 or 16 bytes")
    target, source = op.address(op.base(to), "shared"), op.address(op.base(origin), "global")
    wanted = _copied_bytes(op, rest[0] if rest else length, size)
    byte = np.dtype(np.uint8)
    one, whole = access.Access("read", "global", byte), access.Access("read", "global", byte, size)
    write = access.Access("write", "shared", byte, size, op.instruction.line)

    def run(frame: Frame) -> None:
        count = len(frame.lanes)
        starts, lengths = spread(source(frame), count), spread(wanted(frame), count)
        data = np.zeros((size, count), byte)
        for length in np.unique(lengths[lengths > 0]).tolist():
            chosen = lengths == length
            part, at = frame.select(chosen), starts[chosen]
            if length >= size:
                data[:, chosen] = access.load(part, whole, at)
            else:
                data[:length, chosen] = [access.load(part, one, at + i)[0] for i in range(length)]
        access.store(frame, write, target(frame), list(data))

    return run


def _copied_bytes(op: Op, operand: Operand, size: int) -> Reader:
    """Decode a number of bytes, or a predicate that says to copy none; the rest are zeroed."""
    register = op.register(operand)
    if register is None or register.dtype.kind != "b":
        return op.source(operand, "u32")
    ignores = op.source(operand, "pred")
    return lambda frame: np.where(ignores(frame), 0, size)


def _bulk(op: Op) -> Action:
    to_space, from_space, *_ = *(SPACES[m] for m in op.modifiers if m in SPACES), "", ""
    op.modifiers = [m for m in op.modifiers if m not in SPACES]
    signals = op.required(("mbarrier::complete_tx::bytes", "bulk_group")) != "bulk_group"
    if op.modifiers or not from_space:
        raise op.unsupported()
    to, origin, length, *barrier = operands(op, 3 + signals)
    target, source = op.address(op.base(to), to_space), op.address(op.base(origin), from_space)
    wanted = op.source(length, "u32")
    signal = arrival(op, None, barrier[0], completes=length) if signals else None
    read, write = (
        access.Access(verb, space, np.dtype(np.uint64), 2, op.instruction.line)
        for verb, space in (("read", from_space), ("write", to_space))
    )

    def run(frame: Frame) -> None:
        sources, targets, lengths = (
            spread(each(frame), len(frame.lanes)) for each in (source, target, wanted)
        )
        for at in range(0, lengths.max(), read.size):
            part = frame.select(chosen := lengths > at)
            data = access.load(part, read, sources[chosen] + at)
            access.store(part, write, targets[chosen] + at, data)
        if signal:
            signal(frame)

    return run
