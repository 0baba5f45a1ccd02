"""How unset values pass through the matrix instructions."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ..engine.observer import Registers
from ..ir.datatypes import Array
from ..ir.operations import Term
from ..memory.regions import SET
from .taint import COMPUTED, Taint, Taints


def _collect(taints: Taints, lanes: Array, registers: Registers, size: int) -> Taint | None:
    """Return the bits of all the registers side by side, and origins for each of their bytes."""
    if taints.held.keys().isdisjoint(registers):
        return None
    bits = np.zeros((len(lanes), len(registers), size), np.uint8)
    origins = np.zeros((2, *bits.shape), np.int64)
    for position, register in enumerate(registers):
        if taint := taints.get(lanes, register):
            bits[:, position], origins[:, :, position] = taint.bits, taint.origins[..., None]
    return Taint(bits.reshape(len(lanes), -1), origins.reshape(2, -1)) if bits.any() else None


def _spread(
    taints: Taints, lanes: Array, to: Registers, bits: Array, at: Array, origins: Array
) -> None:
    """Give each register its share of `bits`. `at` says where in `origins` each byte's is."""
    bits, at = (each.reshape(len(lanes), len(to), -1) for each in (bits, at))
    chosen = np.where(bits != 0, at, 0).max(2)
    for position, register in enumerate(to):
        taints.put(lanes, register, Taint(bits[:, position], origins[:, chosen[:, position]]))


def shuffle(
    taints: Taints, lanes: Array, origin: Registers, to: Registers, size: int, order: Array
) -> None:
    """Within each warp, the bytes of the registers `to` are those of `origin` in that order."""
    if (taint := _collect(taints, lanes, origin, size)) is None:
        taints.clear(lanes, filter(None, to))
        return
    at = np.arange(taint.bits.size).reshape(len(lanes) // 32, -1).take(order, 1)
    _spread(taints, lanes, to, taint.bits.take(at), at, taint.origins)


def product(
    taints: Taints,
    lanes: Array,
    terms: Sequence[Term],
    keeps: Array | bool,
    result: Term,
    scatter: Callable[[Array], Array],
) -> None:
    """An element is unset if any in its row of A or B is, or if `keeps` and that of C is."""
    found, marks, count = [np.zeros((2, 1), np.int64)], [], 1
    for axis, (registers, size, width, gather) in zip((2, 1, None), terms, strict=True):
        if (taint := _collect(taints, lanes, registers, size)) is None:
            continue
        at = np.arange(count, count + taint.bits.size).reshape(taint.bits.shape) * (taint.bits != 0)
        at = at.reshape(len(lanes), -1, max(width // 8, 1)).max(2).repeat(max(8 // width, 1), 1)
        matrices = gather(at)
        marks.append(np.expand_dims(matrices.max(2), axis) if axis else matrices * keeps)
        found.append(taint.excused().marked(COMPUTED).origins)
        count += taint.bits.size
    if not marks:
        taints.clear(lanes, filter(None, result.registers))
        return
    elements = len(result.registers) * result.size * 8 // result.width
    at = result.gather(np.zeros((len(lanes), elements), np.int64))
    for each in marks:
        at = np.maximum(at, each)
    at = scatter(at).repeat(result.width // 8, 1)
    _spread(taints, lanes, result.registers, (at != 0) * np.uint8(SET), at, np.hstack(found))
