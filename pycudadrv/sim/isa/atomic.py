"""atom and red. Threads that hit the same address take effect in the order of their numbers."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from ..engine import access
from ..engine.frame import Action, Frame
from ..ir.datatypes import BITS, INTEGERS, Array, raw_dtype
from ..ir.operations import Access, Atomic, Callback, MachineAccess, Primitive, Transfer
from ..memory.regions import Region
from . import real
from .op import NOWHERE, Op
from .ordering import SPACES, VECTORS, memory_order, operands
from .table import ACTIONS, action

REDUCTIONS = ("add", "min", "max", "inc", "dec", "and", "or", "xor")
REALS = ("f16", "bf16", "f32", "f64")


def update_for(op: Op, name: str, kind: str, *, flushes: bool = True) -> Atomic:
    """`flushes`: whether a sum of float32 in global memory takes subnormals as zero."""
    if kind not in real.TYPES:
        primitive = Primitive("move" if name == "exch" else name, kind, kind)
        return Atomic(primitive, primitive)
    if name not in ("add", "min", "max"):
        raise op.unsupported()
    primitive = Primitive(f"real_{name}", kind, kind)
    # Global memory has an adder of its own, with other ways for subnormals and NaNs.
    options = {"f32": real.FLUSHING * flushes, "f64": ("signalling",)}.get(kind, ())
    return Atomic(primitive, primitive._replace(options=options) if name == "add" else primitive)


def _swap_wide(region: Region, offsets: Array, values: Sequence[Array]) -> Array:
    """A .b128 exchange; or with two values, a compare-and-swap."""
    cells, found = region.view(values[0].dtype), np.empty_like(values[0])
    for position, at in enumerate((offsets // 16).tolist()):
        found[position] = cells[at]
        if len(values) == 1 or found[position] == values[0][position]:
            cells[at] = values[-1][position]
    return found


def _wide(transfer: Transfer, frame: Frame) -> None:
    values = [frame[each] for each in transfer.sources]
    found = access.modify(
        frame, transfer.access, frame.address(transfer.address), values, _swap_wide
    )
    for register in filter(None, transfer.results):
        frame[register] = found


@action("atom", "red")
def _atomic(op: Op) -> Action | None:
    if op.opcode == "red" and "async" in op.modifiers:
        return ACTIONS["red.async"](op)
    ordering, space = memory_order(op, "relaxed"), SPACES.get(op.choice(SPACES), "generic")
    name, count = op.required((*REDUCTIONS, "exch", "cas")), VECTORS.get(op.choice(VECTORS), 1)
    kind = op.required((*BITS, *INTEGERS, *real.TYPES, *["b128"] * (name in ("exch", "cas"))))
    op.flag("noftz")
    update, returns = update_for(op, name, kind), op.opcode == "atom"
    given = operands(op, 2 + returns + (name == "cas"))
    address = op.place(op.base(given[returns]), space)
    sources = [[op.value(x, kind) for x in op.vector(each, count)] for each in given[returns + 1 :]]
    if count > 1:  # One element's result may replace another's operand.
        sources = [[*map(op.copy, each)] for each in sources]
        address = address._replace(register=op.copy(op.whole(address.register)).register)
    verb = "exchange" if name == "exch" else "atomic update"
    how = op.access(Access(verb, space, raw_dtype(kind), **ordering))
    how.expected = op.registers(op.vector(given[returns + 1], count)) if name == "cas" else ()
    how.request, op.polls = MachineAccess(count * how.size), returns
    for element, target in enumerate(op.vector(given[0], count) if returns else [NOWHERE] * count):
        at = address._replace(offset=address.offset + element * how.size)
        own = [each[element].register for each in sources]
        transfer = Transfer(how, at, own, [op.destination(target, kind)], update)
        by_numpy = Callback(partial(_wide, transfer), transfer=transfer)
        op.operations.append(by_numpy if kind == "b128" else transfer)
    return None
