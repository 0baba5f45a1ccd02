"""Loads, stores and transposes of a warp's matrices.

Each lane moves whole words between memory and registers, with the checks of any other access. Where
it must, a shuffle then hands each element to the lane that holds it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..._image.ptx_operands import Number
from ...errors import MisalignedAddressCudaException
from ..engine import access
from ..engine.faults import Fault, whereabouts
from ..engine.frame import Action, Frame
from ..ir.datatypes import Array, spread
from ..ir.operations import Access, Address, Callback, MachineAccess, Register, Transfer
from .fragments import LANES, WIDTHS, Layout, Shuffle, Words, layout
from .op import Op
from .ordering import SPACES
from .warp import warp_wide

#: Returns a row of addresses for each word that the lanes move.
_Addresses = Callable[[Frame], Sequence[Array]]

_ROW_BYTES = 16


class _Moves(NamedTuple):
    """The words that each lane moves: their addresses, and how a GPU asks for each."""

    at: _Addresses
    requests: list[MachineAccess]


def _as_one(count: int) -> list[MachineAccess]:
    """Each word is a matrix of one ldmatrix or stmatrix, which takes up to four."""
    return [MachineAccess(continues=word % 4 != 0) for word in range(count)]


def _transfers(op: Op, moves: _Moves) -> Iterator[tuple[Address, MachineAccess]]:
    """Have NumPy work out the addresses, for the engine's own loads and stores."""
    registers = [op.temporary("u64").register for _ in moves.requests]

    def run(frame: Frame) -> None:
        for register, addresses in zip(registers, moves.at(frame), strict=True):
            frame[register] = addresses.view(np.uint64)

    op.operations.append(Callback(run))
    return zip(map(Address, registers), moves.requests, strict=True)


def _load(op: Op, space: str, data: Words, moves: _Moves, order: Shuffle | None) -> Action | None:
    """Load words, which may be fewer than the registers that they are spread over."""
    data.targets()
    carriers = [Register(data.dtype) for _ in moves.requests] if order else []
    op.writes.update(carriers)
    for (address, request), register in zip(
        _transfers(op, moves), carriers or data.registers, strict=True
    ):
        how = op.access(Access("read", space, data.dtype, registers=[register], request=request))
        op.operations.append(Transfer(how, address, results=[register]))
    if not order:
        return None

    def run(frame: Frame) -> None:
        words = frame.read_all(carriers, data.dtype)
        data.write(frame, order(frame, words, carriers, data.registers))

    return run


def _store(op: Op, space: str, data: Words, moves: _Moves, order: Shuffle | None) -> None:
    carriers, op.reports_moves = data.sources().values, True
    if order:
        carriers = [Register(data.dtype) for _ in data.registers]
        op.writes.update(carriers)

        def run(frame: Frame) -> None:
            frame.write_all(carriers, order(frame, data.read(frame), data.registers, carriers))

        op.operations.append(Callback(run))
    for (address, request), carrier in zip(_transfers(op, moves), carriers, strict=True):
        how = op.access(Access("write", space, data.dtype, registers=[carrier], request=request))
        op.operations.append(Transfer(how, address, [carrier]))


def _squares(count: int, transposes: bool) -> Shuffle:
    """Return the shuffle of `count` matrices of 8 by 8, a register each."""
    row, column = np.divmod(
        (layout(8, 8, 2).transposed() if transposes else layout(8, 8, 2)).places, 2
    )
    return Shuffle((row[:, None] * count + np.arange(count)[:, None]) * 2 + column[:, None], 2)


@warp_wide("movmatrix")
def _transpose(op: Op) -> Action:
    for modifier in ("m8n8", "trans", "b16"):
        op.required((modifier,))
    to, origin = (Words(op, [operand], "f16") for operand in op.operands(2))
    to.targets()
    origin.sources()
    order, op.reports_moves = _squares(1, transposes=True), True
    return lambda frame: to.write(
        frame, order(frame, origin.read(frame), origin.registers, to.registers)
    )


@warp_wide("ldmatrix", "stmatrix")
def _rows(op: Op) -> Action | None:
    op.required(("m8n8",))
    op.required(("b16",))
    count, transposes = int(op.required(("x1", "x2", "x4"))[1]), op.flag("trans")
    space, loads = SPACES.get(op.choice(("shared", "shared::cta")), "generic"), op.opcode[0] == "l"
    vector, place = op.operands(2)[:: 1 if loads else -1]
    data, address = Words.of(op, vector, "s32", count), op.address(op.base(place), space)
    # Even a generic address must lead to shared memory.
    row = Access("read" if loads else "write", "shared", np.dtype(np.uint8), _ROW_BYTES)
    givers, within = np.arange(count)[:, None] * 8 + LANES // 4, LANES % 4 * 4

    def addresses(frame: Frame) -> Sequence[Array]:
        starts = spread(address(frame), len(frame.lanes))
        # So that a fault names the thread that gave the row's address.
        giving = frame.lanes & 31 < 8 * count
        access.locate(Frame(frame.wave, frame.lanes[giving]), row, starts[giving])
        return [(starts.reshape(-1, 32).take(each, 1) + within).ravel() for each in givers]

    order, moves = _squares(count, transposes), _Moves(addresses, _as_one(count))
    if loads:
        return _load(op, "shared", data, moves, order if transposes else None)
    _store(op, "shared", data, moves, order)
    return None


def tile(op: Op, fragment: Layout, kind: str, by_rows: bool) -> Action | None:
    """Decode `wmma.load` or `wmma.store`, of a matrix whose rows lie along memory."""
    space = SPACES.get(op.choice(("global", "shared", "shared::cta")), "generic")
    loads, width, columns = "load" in op.instruction.modifiers, WIDTHS[kind], fragment.shape[1]
    first, second, stride, *_ = *op.operands(2, 3), Number(columns)
    vector, place = (first, second) if loads else (second, first)
    data = Words.of(op, vector, kind, fragment.places.shape[1])
    address, pitch = op.address(op.base(place), space), op.source(stride, "s32")
    op.addresses.update(filter(None, op.registers([stride])))

    # The matrix in units of an element, or of a byte if elements are smaller.
    unit, packed, word = max(width // 8, 1), max(8 // width, 1), data.dtype.itemsize
    places, line = fragment.places[:, ::packed] // packed, columns * width // 8
    count = fragment.shape[0] * line // word // 32
    starts = (np.arange(count)[:, None] * 32 + LANES) * word
    if by_rows and fragment.shape[0] % 8 == line % _ROW_BYTES == 0:  # As ldmatrix reads them.
        down, across = np.divmod(np.arange(count)[:, None], line // _ROW_BYTES)
        starts = (8 * down + LANES // 4) * line + across * _ROW_BYTES + LANES % 4 * word
    moved = Layout((starts.T[..., None] // unit + np.arange(word // unit)).reshape(32, -1), ())
    run = int(np.argmax(np.append(np.diff(places[0]), 0) != 1)) + 1
    alignment = _ROW_BYTES if by_rows and space == "shared" else max(run * unit, word)

    order = None
    if run % (word // unit):
        order = Shuffle(moved.holders[places] if loads else fragment.holders[moved.places], unit)
    else:  # Each register's elements lie side by side, so its own lane can move them.
        starts, count = places[:, :: word // unit].T * unit, len(data.registers)
    rows, within = np.divmod(starts[:, None], line)

    def addresses(frame: Frame) -> Sequence[Array]:
        origin = spread(address(frame), len(frame.lanes))
        step = spread(pitch(frame).astype(np.int64) * width >> 3, len(frame.lanes))
        if (odd := (origin | step) & alignment - 1).any():
            raise _misaligned(frame, int(odd.astype(bool).argmax()), origin, step, alignment)
        origin, step = origin.reshape(-1, 32), step.reshape(-1, 32)
        return [*(origin + rows * step + within).reshape(count, -1)]

    # A GPU moves a lane's neighbouring words as one vector, and a repeated word only once.
    together = 1 if order else min(run * unit, _ROW_BYTES) // word
    distinct = len(np.unique(starts, axis=0))
    requests = [MachineAccess(0 if i % together else together * word) for i in range(distinct)]
    requests = _as_one(distinct) if by_rows and space == "shared" else requests
    moves = _Moves(addresses, requests + [MachineAccess(0)] * (count - distinct))
    if loads:
        return _load(op, space, data, moves, order)
    _store(op, space, data, moves, order)
    return None


def _misaligned(frame: Frame, position: int, origins: Array, steps: Array, alignment: int) -> Fault:
    lane = frame.lanes.item(position)
    return Fault(
        MisalignedAddressCudaException,
        lane,
        f"the rows of a matrix are not aligned to {alignment} bytes",
        "align its start to 32 bytes, and make its leading dimension a multiple of 16 bytes",
        whereabouts(frame.wave, lane, origins.item(position), 1),
        f"its rows are {steps.item(position)} bytes apart",
    )
