"""The checks on a texture's reads: races, a stale cache, and unset texels."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from ..engine import access
from ..engine.frame import Frame
from ..engine.observer import Registers
from ..engine.wave import Wave
from ..ir.datatypes import Array, DType
from ..ir.operations import Access, Register
from ..memory.texels import Image
from .history import History
from .records import last_write
from .taint import COMPUTED, Taint, Taints, all_bits


@functools.cache
def _reading(dtype: DType, channels: int) -> Access:
    """It loads into registers of its own, since several texels may make one result."""
    registers = [Register(np.dtype(f"u{dtype.itemsize}")) for _ in range(channels)]
    return Access("read", "global", dtype, channels, registers=registers)


def sample(
    frame: Frame, taints: Taints, image: Image, offsets: Array, channels: Sequence[Registers]
) -> None:
    """Read the texels again as ordinary loads, which are checked like any other."""
    how = _reading(image.dtype, image.texels.channels)
    for row in offsets:
        if not len(lanes := frame.lanes[row >= 0]):
            continue
        access.load(Frame(frame.wave, lanes), how, image.address + row[row >= 0])
        for loaded, targets in zip(how.registers, channels, strict=False):
            if loaded and (taint := taints.get(lanes, loaded)):
                unset = taint.flags != 0
                for target in filter(None, targets):
                    whole = Taint(all_bits(target, unset[unset]), taint.origins[:, unset])
                    taints.put(lanes[unset], target, whole.marked(COMPUTED))
                taints.clear(lanes, [loaded])


def check_cache(wave: Wave, history: History, threads: Array, image: Image, offsets: Array) -> None:
    """No barrier or fence makes a texture see what its own launch has written."""
    region, describer, instruction = (
        wave.launch.memory[image.address],
        history.describer,
        wave.step.instruction,
    )
    if (records := history.records.get(region)) is None:
        return
    how, (rows, columns) = _reading(image.dtype, image.texels.channels), np.nonzero(offsets >= 0)
    offsets = offsets[rows, columns] + (image.address - region.base)
    writes = np.max(
        [last_write(records, offsets + at) for at in range(0, how.size, records.grain)], 0
    )
    for first in np.flatnonzero(writes)[:1].tolist():
        history.findings.add(
            (describer.place(instruction), describer.site(writes.item(first)).place),
            f"{describer.name}: a texture reads what the same launch has written, which its "
            "cache may not show; write to other memory, or read it in a later launch",
            history.element(region, offsets.item(first)),
            f"{how} by {describer.thread(threads.item(columns[first]))}, "
            f"at {describer.where(instruction)}",
            f"follows the {describer.describe(writes.item(first))}",
        )
