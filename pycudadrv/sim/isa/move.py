"""Moves between registers, and conversions of addresses."""

from __future__ import annotations

import numpy as np

from ..._image.ptx import type_bits
from ..._image.ptx_operands import Group, Operand
from ..engine import peers
from ..engine.frame import Action, Frame
from ..ir.datatypes import STORABLE, Array
from ..memory.regions import GLOBAL_BASE, SPACE_BASES
from .op import Op
from .ordering import SPACES, VECTORS
from .table import action
from .values import Value, joined

_SPACE_SIZE = 1 << 40


def _length(op: Op, operand: Operand) -> int:
    if isinstance(operand, Group):
        return len(operand.items)
    variable = op.variable(operand)
    return variable.vector if variable and variable.space == "reg" else 1


@action("mov")
def _move(op: Op) -> None:
    count, kind = VECTORS.get(op.choice(VECTORS), 1), op.required(("pred", *STORABLE))
    target, source = op.operands(2)
    pieces = 1 if count > 1 else max(_length(op, target), _length(op, source))
    if count == pieces == 1:
        op.compute(lambda a: a, kind, kind)
        return
    whole, element = f"b{type_bits(kind)}", kind if count > 1 else f"b{type_bits(kind) // pieces}"
    if not type_bits(element) or (count == 1 and type_bits(kind) % pieces):
        raise op.unsupported()
    if count == 1 and _length(op, source) == 1:
        values = op.value(source, whole).parts(element)
    else:
        values = [op.value(item, element) for item in op.vector(source, count * pieces)]
    if count > 1 or _length(op, target) > 1:
        values = values if _length(op, source) == 1 else [*map(op.copy, values)]
        for item, value in zip(op.vector(target, count * pieces), values, strict=True):
            op.put(item, element, value)
    elif whole != "b128":
        op.put(target, whole, joined(values), last=True)
    elif register := op.destination(target, whole):
        for at, word in enumerate(op.whole(register).parts("u64")):
            op.assign(word.register, joined(values[at * pieces // 2 :][: pieces // 2]))


@action("cvta")
def _convert_address(op: Op) -> None:
    inward, space, kind = op.flag("to"), SPACES[op.required(SPACES)], op.required(("u64",))
    if inward:
        op.compute(lambda a: a - SPACE_BASES[space] if space in SPACE_BASES else a, kind, kind)
        return
    target, source = op.operands(2)
    register, offset, wraps, bias = op.place(source, space)
    start = Value(op, register, kind)
    generic = (start + offset & 0xFFFFFFFF) + bias if wraps else start + (offset + bias)
    op.put(target, kind, generic, last=True)


@action("isspacep")
def _is_in_space(op: Op) -> Action | None:
    space, anywhere = SPACES[op.required(SPACES)], "shared::cluster" in op.instruction.modifiers
    target, source = op.operands(2)

    # A block from alloca has its window among those of global memory.
    by_region = space in ("local", "global") and op.symbols.module.allocating

    if not by_region and space in ("global", "local"):  # Constant memory lies within global.
        register, offset, _, bias = op.place(source, "generic")
        start = Value(op, register, "u64") + (offset + bias)
        inside = (
            start - SPACE_BASES[space] < _SPACE_SIZE
            if space == "local"
            else start.view("s64") >= GLOBAL_BASE
        )
        op.put(target, "pred", inside, last=True)
        return None
    address, write = op.address(source, "generic"), op.target(target, "pred")

    def test(frame: Frame, addresses: Array) -> Array:
        if by_region:
            regions = map(frame.wave.region, addresses.tolist())
            local = np.array([region is not None and region.space == "local" for region in regions])
            return local if space == "local" else (addresses >= GLOBAL_BASE) & ~local
        if space in SPACE_BASES:
            base = SPACE_BASES[space]
            inside = (addresses >= base) & (addresses < base + _SPACE_SIZE)
            if space == "shared" and not anywhere and frame.wave.launch.clusters.mapped:
                return inside & (peers.split(frame, addresses)[1] == peers.own_ranks(frame))
            return inside

        regions = map(frame.wave.region, addresses.tolist())
        return np.array([region is not None and region.space == "const" for region in regions])

    return lambda frame: write(frame, test(frame, address(frame)))
