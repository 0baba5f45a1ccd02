"""discard, after which memory holds nothing that a kernel may rely on."""

from __future__ import annotations

import numpy as np

from ..engine import access
from ..engine.frame import Action, Frame
from ..ir.datatypes import spread
from ..ir.operations import Access
from ..memory.regions import GARBAGE
from .op import Op
from .table import action

_LINE = 128  # The only size that PTX allows.


@action("discard")
def _discard(op: Op) -> Action:
    op.required(("L2",))
    op.flag("global")
    address = op.address(op.base(op.operands(2)[0]), "global")
    how = op.access(Access("write", "global", np.dtype(np.uint64), _LINE // 8))
    garbage = [np.full(8, GARBAGE, np.uint8).view(how.dtype)] * how.count

    def run(frame: Frame) -> None:
        addresses = spread(address(frame), len(frame.lanes))
        access.store(frame, how, addresses, garbage)
        for part in access.locate(frame, how, addresses):
            if part.region.written is not None:
                part.region.written[part.offsets[:, None] + np.arange(_LINE)] = 0

    return run
