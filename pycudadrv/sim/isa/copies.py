"""Asynchronous copies. They happen at once, so only observers care about the waits."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ..._image.ptx_operands import Number, Operand
from ..engine import access
from ..engine.frame import Action, Frame
from ..ir.operations import Access, Callback, MachineAccess, Register, Transfer
from ..ir.refusals import Invalid
from . import bulk, tensors
from .mbarrier import arrival
from .op import Op
from .ordering import memory_order, operands
from .table import action


@action("cp")
def _copy(op: Op) -> Action | None:
    op.required(("async",))
    reduces, is_bulk = op.flag("reduce"), op.flag("bulk")
    if verb := op.choice(("commit_group", "wait_group", "wait_all")):
        _group(op, verb, "bulk" if is_bulk else "small")
        return None
    if op.flag("mbarrier") and op.flag("arrive"):  # Without .noinc it undoes its own arrival.
        op.required(("b64",))
        return arrival(op, None, op.operands(1)[0], Number(int(op.flag("noinc"))))
    memory_order(op)
    if not is_bulk:
        if reduces:
            raise op.unsupported()
        _small(op)
        return None
    if op.flag("prefetch"):
        bulk.prefetch(op)
        return None
    return (tensors.copy if op.flag("tensor") else bulk.plain)(op, reduces)


def _group(op: Op, verb: str, family: str) -> None:
    sources_only = op.flag("read")
    pending = op.source(op.operands(1)[0], "u32") if verb == "wait_group" else None

    if verb != "wait_group":
        op.notify(lambda seen, frame: seen.commit(frame.lanes, family))
    if verb != "commit_group":
        op.notify(
            lambda seen, frame: seen.wait(
                frame.lanes, family, pending(frame).item(0) if pending else 0, sources_only
            )
        )


def _small(op: Op) -> None:
    op.required(("shared", "shared::cta"))
    op.required(("global",))
    to, origin, length, *rest = operands(op, 3, 4)
    size = getattr(length, "value", 0)
    if size not in (4, 8, 16):
        raise Invalid("cp.async copies 4, 8 or 16 bytes")
    rest = [each for each in rest if each != length]
    byte = np.dtype(np.uint8)
    unit = byte if rest else np.dtype(np.uint32)  # A copy that is cut short may end at any byte.
    carriers = [Register(unit) for _ in range(size // unit.itemsize)]
    op.writes.update(carriers)
    whole, write = (
        op.access(
            Access(verb, space, unit, len(carriers), asynchronous="small", registers=carriers)
        )
        for verb, space in (("read", "global"), ("write", "shared"))
    )
    target, source = op.place(op.base(to), "shared"), op.place(op.base(origin), "global")
    whole.request = MachineAccess(destination=target if "cg" in op.instruction.modifiers else None)
    write.request = MachineAccess(0)  # Nsight Compute does not count it as a store.
    if not rest:
        op.operations += (
            Transfer(whole, source, results=carriers),
            Transfer(write, target, carriers),
        )
        return
    wanted = _copied_bytes(op, rest[0], size)
    whole.request = whole.request._replace(length=wanted)
    ones = [replace(whole, count=1, registers=[each]) for each in whole.registers]

    def run(frame: Frame) -> None:
        count = len(frame.lanes)
        starts, lengths = frame.address(source), frame[wanted]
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
        access.store(frame, write, frame.address(target), list(data))

    op.operations.append(Callback(run, transfer=Transfer(whole, source)))


def _copied_bytes(op: Op, operand: Operand, size: int) -> Register:
    """Decode a number of bytes, or a predicate that says to copy none; the rest are zeroed."""
    register = op.register(operand)
    if register is None or register.dtype.kind != "b":
        return op.value(operand, "u32").register
    return op.number(0, "u32").where(op.value(operand, "pred"), size).register
