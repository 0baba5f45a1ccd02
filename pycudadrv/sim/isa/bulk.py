"""Bulk copies and reductions of plain ranges, and what they share with those of tiles."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from ..._image.ptx_operands import Operand
from ...errors import IllegalInstructionCudaException, MisalignedAddressCudaException
from ..engine import peers, pieces
from ..engine.faults import Fault
from ..engine.frame import Action, Frame, Reader
from ..ir.datatypes import BITS, INTEGERS, Array, dtype_of, spread
from ..ir.operations import Access
from ..memory.tensor_maps import PIECE
from . import atomic
from .mbarrier import Completion
from .op import Op
from .ordering import operands

SIGNALS = "mbarrier::complete_tx::bytes"
_SPACES = ("global", "shared", "shared::cta", "shared::cluster")
_MOST_BYTES = 1 << 18  # More than any shared memory, so that a longer copy fails all the same.

#: Moves the data. Takes each thread's target and its other operands, and returns its bytes.
Move = Callable[[Frame, Array, list[Array]], Array]


def require(frame: Frame, holds: Array, what: Callable[[int], str], advice: str) -> None:
    """Raise as a GPU's copy engine does. `what` takes the position of the first thread at fault."""
    if not holds.all():
        first = int(holds.argmin())
        raise Fault(IllegalInstructionCudaException, frame.lanes[first], what(first), advice)


def require_aligned(frame: Frame, addresses: Array, size: int, what: str) -> None:
    if (over := addresses % size).any():
        first = int((over != 0).argmax())
        raise Fault(
            MisalignedAddressCudaException,
            frame.lanes[first],
            f"{what} starts {over[first]} bytes past a multiple of {size}",
            f"align it to {size} bytes",
        )


class Route:
    """Where a bulk operation goes, and how it tells that it is done."""

    def __init__(self, op: Op, family: str, reduces: bool) -> None:
        to, origin = op.required(_SPACES), op.required(_SPACES)
        self.to, self.origin = (space.partition("::")[0] for space in (to, origin))
        self._op, self._signals = op, op.required((SIGNALS, "bulk_group")) == SIGNALS
        self._multicasts = self._signals and op.flag("multicast::cluster")
        if self._signals != (self.to == "shared") or "shared" not in (self.to, self.origin):
            raise op.unsupported()
        self._peers, word = to == "shared::cluster", np.dtype(np.uint64)
        verb, order = ("atomic update", "relaxed") if reduces else ("write", "weak")
        read = Access("read", self.origin, word, 2, asynchronous=family)
        write = Access(verb, self.to, word, 2, order, asynchronous=family, peers=self._peers)
        self.mover = pieces.Mover(op.access(read), op.access(write))

    def operands(self, count: int) -> tuple[Operand, ...]:
        """Return those before the barrier, once all modifiers are taken."""
        if self._op.modifiers:
            raise self._op.unsupported()
        given = operands(self._op, count + self._signals + self._multicasts)
        self._completion = Completion(self._op, given[count]) if self._signals else None
        self._mask = self._op.source(given[-1], "b16") if self._multicasts else None
        return given[:count]

    def action(self, target: Reader, others: list[Reader], move: Move) -> Action:
        completion, mask = self._completion, self._mask

        def run(frame: Frame) -> None:
            count = len(frame.lanes)
            targets, *values = (spread(read(frame), count) for read in (target, *others))
            if not completion:
                move(frame, targets, values)
                return
            barriers = spread(completion.address(frame), count)
            if not mask:
                with completion.of(frame, targets, barriers) as deliver:
                    deliver(move(frame, targets, values))
                return
            for rank, chosen in _receivers(frame, spread(mask(frame), count)):
                part = frame.select(chosen)
                to, told = (peers.mapped(part, each[chosen], rank) for each in (targets, barriers))
                with completion.of(part, to, told) as deliver:
                    deliver(move(part, to, [each[chosen] for each in values]))

        return run


def _receivers(frame: Frame, masks: Array) -> Iterator[tuple[Array, Array]]:
    """Yield each rank that any mask names, with the positions of the threads that name it."""
    masks, size = masks.astype(np.int64), frame.wave.launch.clusters.size
    require(
        frame,
        masks >> size == 0,
        lambda at: f"the multicast mask {masks[at]:#x} names blocks beyond the cluster of {size}",
        "leave them out, or give CudaGrid a larger cluster=",
    )
    for rank in range(size):
        if len(chosen := np.flatnonzero(masks >> rank & 1)):
            yield np.array([rank]), chosen


def plain(op: Op, reduces: bool) -> Action:
    route, size = Route(op, "bulk", reduces), PIECE
    if reduces:
        name, kind = op.required(atomic.REDUCTIONS), op.required((*BITS, *INTEGERS, *atomic.REALS))
        op.flag("noftz")
        update, dtype = atomic.update_for(op, name, kind, flushes=False), dtype_of(kind)
        size = dtype.itemsize
    to, origin, length = route.operands(3)
    target, source = op.address(op.base(to), route.to), op.address(op.base(origin), route.origin)

    def move(frame: Frame, targets: Array, values: list[Array]) -> Array:
        sources, lengths = values[0], values[1].astype(np.int64)
        if (ragged := lengths % PIECE != 0).any():
            what = f"a bulk copy of {lengths[ragged][0]} bytes is undefined"
            frame.wave.observer.undefined(
                frame.lanes[ragged].item(0), what, f"copy a multiple of {PIECE}"
            )
        owners, numbers = pieces.cut(-(-np.minimum(lengths, _MOST_BYTES) // PIECE) * PIECE // size)
        ends = sources[owners] + numbers * size, targets[owners] + numbers * size
        if reduces:
            require_aligned(frame, sources, PIECE, "the source of a bulk reduction")
            require_aligned(frame, targets, PIECE, "the target of a bulk reduction")
            route.mover.reduce(frame, owners, *ends, dtype, update)
        else:
            route.mover.copy(frame, owners, *ends, PIECE)
        return lengths

    return route.action(target, [source, op.source(length, "u32")], move)


def prefetch(op: Op) -> None:
    """Only a hint, so it cannot fault."""
    op.required(("L2",))
    op.required(("global",))
    if op.flag("tensor"):
        op.required(("1d", "2d", "3d", "4d", "5d"))
        op.flag("tile")
