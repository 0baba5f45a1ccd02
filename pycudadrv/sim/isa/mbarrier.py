"""Barriers in shared memory, which cuda::barrier and cuda::pipeline are made of.

The object is opaque, so the layout is ours: the arrivals still pending, those that a phase
expects, the phase's parity, and the bytes still to be copied. Threads wait by polling it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from ..._image.ptx_operands import Number, Operand
from ...errors import IllegalAddressCudaException
from ..engine import access, peers
from ..engine.faults import Fault
from ..engine.frame import Action, Frame, Reader
from ..engine.observer import Arrival
from ..ir.datatypes import Array, spread
from ..ir.operations import Access
from ..memory.regions import Region
from .op import Op
from .ordering import SPACES, memory_order
from .table import action

_FIELD, _PHASE, _BYTES = 20, 40, 41
_COUNT, _OWED = (1 << _FIELD) - 1, 1 << 64 - _BYTES
_U64, _NONE, _ZERO = np.dtype(np.uint64), Number(0), np.zeros(1, np.int64)


def _place(op: Op, operand: Operand, verb: str) -> tuple[Access, Reader]:
    op.choice(SPACES)
    space = "shared" if SPACES.keys() & op.instruction.modifiers else "generic"
    # Whatever its scope says: right programs arrive in another block with that of their own.
    how = op.access(Access(verb, space, _U64, order="mbarrier"))
    how.peers = "shared::cluster" in op.instruction.modifiers
    return how, op.address(op.base(operand), space)


def _apply(
    frame: Frame,
    how: Access,
    at: Array,
    amounts: Sequence[Array],
    carried: Arrival,
    drops: bool = False,
) -> Array:
    """Count arrivals, and bytes that are announced and delivered. Returns the states before."""
    flipped: dict[Region, list[int]] = {}  # The barriers whose phase this has ended.

    def update(region: Region, offsets: Array, values: Sequence[Array]) -> Array:
        cells, index, found = region.view(_U64), offsets >> how.shift, []
        for at, arriving, more, fewer in zip(*(v.tolist() for v in (index, *values)), strict=True):
            found.append(state := cells.item(at))
            pending, phase = state - arriving & _COUNT, state >> _PHASE & 1
            expected = (state >> _FIELD) - arriving * drops & _COUNT
            owed = ((state >> _BYTES) + more - fewer) % _OWED
            if not pending and not owed:
                pending, phase = expected, phase ^ 1
                flipped.setdefault(region, []).append(at)
            cells[at] = owed << _BYTES | phase << _PHASE | expected << _FIELD | pending
        return np.array(found, _U64)

    states = access.modify(frame, how, at, amounts, update)
    frame.wave.observer.arrive_at_mbarrier(frame.lanes, how, at, carried, flipped)
    return states


def arrival(
    op: Op,
    target: Operand | None,
    place: Operand,
    count: Operand = _NONE,
    *,
    drops: bool = False,
    expects: Operand = _NONE,
    completes: Operand = _NONE,
) -> Action:
    """Decode `count` arrivals, and bytes that are announced or delivered.

    An instruction that copies stands for the thread's copies, and any other for the thread itself.
    """
    how, address = _place(op, place, "atomic update")
    readers = [op.source(amount, "u32") for amount in (count, expects, completes)]
    write = target and op.target(target, "b64")
    carried = Arrival("copies" if op.opcode == "cp" else "thread")

    def run(frame: Frame) -> None:
        at, amounts = spread(address(frame), len(frame.lanes)), [read(frame) for read in readers]
        states = _apply(frame, how, at, amounts, carried, drops)
        if write:
            write(frame, states)

    return run


class Completion:
    """The mbarrier that an asynchronous copy or store tells of its bytes."""

    def __init__(self, op: Op, place: Operand) -> None:
        self._how, self.address = _place(op, place, "atomic update")

    @contextmanager
    def of(self, frame: Frame, targets: Array, at: Array) -> Iterator[Callable[[Array], None]]:
        """Surround the copies to `targets`. Yields what takes each thread's number of bytes."""
        remote, since = np.zeros(len(at), bool), frame.wave.launch.clock.now
        if frame.wave.launch.clusters.mapped:
            ranks, wanted = (peers.split(frame, each)[1] for each in (at, targets))
            remote = ranks != peers.own_ranks(frame)
            if (apart := ranks != wanted).any():
                what = "a copy's mbarrier is in another block than its target"
                advice = "map both addresses to the same rank"
                raise Fault(IllegalAddressCudaException, frame.lanes[apart.argmax()], what, advice)

        def deliver(byte_counts: Array) -> None:
            _apply(
                frame, self._how, at, [_ZERO, _ZERO, byte_counts], Arrival("copy", since, remote)
            )

        yield deliver


@action("mbarrier")
def _mbarrier(op: Op) -> Action | None:
    memory_order(op)
    op.required(("b64",))
    if kind := op.choice(("arrive", "arrive_drop")):
        op.flag("noComplete")
        target, place, count, *_ = *op.operands(2, 3), Number(1)
        count, expects = (Number(1), count) if op.flag("expect_tx") else (count, _NONE)
        return arrival(op, target, place, count, drops=kind == "arrive_drop", expects=expects)
    if kind := op.choice(("expect_tx", "complete_tx")):
        place, size = op.operands(2)
        expects, completes = (size, _NONE) if kind == "expect_tx" else (_NONE, size)
        return arrival(op, None, place, expects=expects, completes=completes)
    if op.choice(("test_wait", "try_wait")):
        return _test(op)
    if op.flag("pending_count"):
        op.compute(lambda state: state & _COUNT, "u32", "b64")
        return None
    op.required(("init", "inval"))
    op.flag("layout::v0")
    place, count, *_ = *op.operands(1, 2), _NONE
    (how, address), amount = _place(op, place, "write"), op.source(count, "u32")
    return lambda frame: access.store(
        frame, how, address(frame), [amount(frame).astype(_U64) * (1 << _FIELD | 1)]
    )


def _describe(state: int) -> str:
    owed = ((state >> _BYTES) + _OWED // 2) % _OWED - _OWED // 2
    text = f"its phase of parity {state >> _PHASE & 1} lacks {state & _COUNT} of "
    text += f"{state >> _FIELD & _COUNT} arrivals"
    if owed:
        text += f", and {abs(owed)} bytes {'fewer' if owed > 0 else 'more'} than expected have come"
    return text


def _test(op: Op) -> Action:
    by_parity, (target, place, token, *_) = op.flag("parity"), op.operands(3, 4)
    op.flag("phase_type::primary")
    how, address = _place(op, place, "read")
    awaited, write = op.source(token, "b32" if by_parity else "b64"), op.target(target, "pred")
    op.polls = True

    def run(frame: Frame) -> None:
        (state,) = access.load(frame, how, at := address(frame))
        over = (state >> _PHASE ^ awaited(frame) >> _PHASE * (not by_parity)) & 1
        if over.any():
            frame.wave.observer.pass_mbarrier(frame.lanes[over != 0], how, at[over != 0])
        if not over.all():
            waiting = spread(over == 0, len(frame.lanes))
            states = spread(state, len(waiting))[waiting]
            stall = op.instruction, frame.lanes[waiting], lambda at: _describe(states.item(at))
            frame.wave.stalls.append(stall)
        write(frame, over)

    return run
