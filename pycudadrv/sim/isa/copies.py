"""Asynchronous copies. They happen at once, so only the strict checks care about the waits."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ..._image.ptx_operands import Number, Operand
from .. import access
from ..access import Access
from ..datatypes import DType, spread
from ..faults import Invalid
from ..frame import Action, Frame, Reader, Register
from ..op import Op
from .mbarrier import arrival
from .ordering import SPACES, memory_order, operands
from .table import action


@action("cp")
def _copy(op: Op) -> Action:
    op.required(("async",))
    bulk = op.flag("bulk")
    if verb := op.choice(("commit_group", "wait_group", "wait_all")):
        return _group(op, verb, "bulk" if bulk else "small")
    if op.flag("mbarrier") and op.flag("arrive"):  # Without .noinc it undoes its own arrival.
        op.required(("b64",))
        return arrival(op, None, op.operands(1)[0], Number(int(op.flag("noinc"))))
    memory_order(op)
    return _bulk(op) if bulk else _small(op)


def _group(op: Op, verb: str, family: str) -> Action:
    op.flag("read")
    pending = op.source(op.operands(1)[0], "u32") if verb == "wait_group" else None

    def run(frame: Frame) -> None:
        if strict := frame.wave.strict:
            if verb != "wait_group":
                strict.commit_copies(frame, family)
            if verb != "commit_group":
                strict.wait_for_copies(frame, family, pending(frame).item(0) if pending else 0)

    return run


def _ends(
    op: Op, family: str, spaces: tuple[str, str], dtype: DType, count: int
) -> tuple[Access, Access]:
    """Return a read and a write, which hand on unset bytes through registers of their own."""
    carriers = [Register(dtype) for _ in range(count)]
    op.writes.update(carriers)
    read, write = (
        op.access(Access(verb, space, dtype, count, asynchronous=family, registers=carriers))
        for verb, space in zip(("read", "write"), spaces, strict=True)
    )
    return read, write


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
    whole, write = _ends(op, "small", ("global", "shared"), byte, size)
    ones = [replace(whole, count=1, registers=[each]) for each in whole.registers]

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
                data[:length, chosen] = [
                    access.load(part, ones[i], at + i)[0] for i in range(length)
                ]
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
    read, write = _ends(op, "bulk", (from_space, to_space), np.dtype(np.uint64), 2)

    def run(frame: Frame) -> None:
        sources, targets, lengths = (
            spread(each(frame), len(frame.lanes)) for each in (source, target, wanted)
        )
        for at in range(0, lengths.max(), read.size):
            part = frame.select(chosen := lengths > at)
            data = access.load(part, read, sources[chosen] + at)
            access.store(part, write, targets[chosen] + at, data)
            if strict := frame.wave.strict:
                strict.unset.taints.clear(part.lanes, op.writes)
        if signal:
            signal(frame)

    return run
