"""How unset values pass between the lanes of a warp."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..engine.assemble import OFFERS, SOURCES
from ..engine.frame import lowest_lane, warp_bits
from ..engine.wave import Wave
from ..ir.code import Block, Meeting
from ..ir.datatypes import Array
from ..ir.operations import Register
from ..memory.regions import SET
from .taint import COMPUTED, Taint, Taints, all_bits
from .unset import Unset

_SHUFFLES = ("up", "down", "bfly", "idx")


def follow(unset: Unset, wave: Wave, parts: Sequence[tuple[Array, Block]]) -> None:
    """The parts have met all at once, and each has its results."""
    meetings = [(*part, part[1].ending) for part in parts if isinstance(part[1].ending, Meeting)]
    for lanes, _, meeting in meetings:
        unset.taints.move(lanes, [(OFFERS, meeting.offer)])
    for lanes, block, meeting in meetings:
        members, sources = np.divmod(wave.row(SOURCES)[lanes], 1 << 32)
        if meeting.exchange in _SHUFFLES:
            present = members >> sources & 1 != 0
            _shuffle(unset, lanes, block, meeting.choosers, sources.astype(np.int64), present)
        else:
            _combine(
                unset.taints,
                lanes,
                block,
                wave.row(OFFERS),
                members.astype(np.uint32),
                meeting.exchange,
            )
    for lanes, *_ in meetings:
        unset.taints.clear(lanes, [OFFERS])


def _shuffle(
    unset: Unset,
    lanes: Array,
    block: Block,
    choosers: Sequence[Register | None],
    source: Array,
    present: Array,
) -> None:
    """Each lane has read the `source` lane, which the registers `choosers` picked."""
    taints = unset.taints
    if not taints.held and present.all():
        return
    bits, origins = taints.get(lanes & ~31 | source, OFFERS) or Taint(
        np.zeros((len(lanes), 8), np.uint8), np.zeros((2, len(lanes)), np.int64)
    )
    bits[~present] = SET
    origins = np.where(present, origins, unset.absent(block.instruction, lanes, source))
    for register in choosers:
        if taint := taints.get(lanes, register):
            bits[taint.flags != 0] = SET
            origins = np.where(taint.flags != 0, taint.excused().marked(COMPUTED).origins, origins)
    for register in block.writes:
        is_value = register.dtype.kind != "b"
        taints.put(lanes, register, Taint(bits, origins) if is_value else None)


def _combine(
    taints: Taints, lanes: Array, block: Block, offers: Array, members: Array, vote: str
) -> None:
    """Each lane has a result that depends on the offers of its `members`."""

    offered = taints.held.get(OFFERS)
    if offered is None:
        taints.clear(lanes, block.writes)
        return
    doubtful = warp_bits(offered.flags != 0).take(lanes >> 5) & members
    if vote in ("any", "all"):  # One lane whose vote is set may settle it.
        settling = warp_bits((offers != 0) == (vote == "any")).take(lanes >> 5) & members
        doubtful *= settling & ~doubtful == 0
    first = np.maximum(lowest_lane(doubtful), 0)
    origins = offered.origins[:, lanes & ~31 | first] * (doubtful != 0)
    for register in block.writes:
        bits = all_bits(register, doubtful != 0)
        if vote == "ballot":
            bits = doubtful.view(np.uint8).reshape(-1, 4)
        taints.put(lanes, register, Taint(bits, origins).marked(COMPUTED))
