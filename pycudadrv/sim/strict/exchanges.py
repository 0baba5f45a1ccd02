"""How unset values pass between the lanes of a warp."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ..barriers import OFFER, lowest_lane, warp_bits
from ..datatypes import Array
from ..frame import Frame, Register
from ..memory import SET
from .taint import COMPUTED, Taint, all_bits
from .unset import Unset

if TYPE_CHECKING:
    from ..op import Op


def shuffle(
    unset: Unset,
    frame: Frame,
    op: Op,
    choosers: Sequence[Register | None],
    source: Array,
    present: Array,
) -> None:
    """Each lane has read the `source` lane, which the registers `choosers` picked."""
    taints, lanes = unset.taints, frame.lanes
    if not taints.held and present.all():
        return
    bits, origins = taints.get(lanes & ~31 | source, OFFER) or Taint(
        np.zeros((len(lanes), 8), np.uint8), np.zeros((2, len(lanes)), np.int64)
    )
    bits[~present] = SET
    origins = np.where(present, origins, unset.absent(op.instruction, lanes, source))
    for register in choosers:
        if taint := taints.get(lanes, register):
            bits[taint.flags != 0] = SET
            origins = np.where(taint.flags != 0, taint.excused().marked(COMPUTED).origins, origins)
    for register in op.writes:
        is_value = register.dtype.kind != "b"
        taints.put(lanes, register, Taint(bits, origins) if is_value else None)


def combine(
    unset: Unset, frame: Frame, op: Op, offers: Array, members: Array, vote: str = ""
) -> None:
    """Each lane has a result that depends on the offers of its `members`."""
    taints, lanes = unset.taints, frame.lanes
    offered = taints.held.get(OFFER)
    if offered is None:
        taints.clear(lanes, op.writes)
        return
    doubtful = warp_bits(offered.flags != 0).take(lanes >> 5) & members
    if vote in ("any", "all"):  # One lane whose vote is set may settle it.
        settling = warp_bits((offers != 0) == (vote == "any")).take(lanes >> 5) & members
        doubtful *= settling & ~doubtful == 0
    first = np.maximum(lowest_lane(doubtful), 0)
    origins = offered.origins[:, lanes & ~31 | first] * (doubtful != 0)
    for register in op.writes:
        bits = all_bits(register, doubtful != 0)
        if vote == "ballot":
            bits = doubtful.view(np.uint8).reshape(-1, 4)
        taints.put(lanes, register, Taint(bits, origins).marked(COMPUTED))
