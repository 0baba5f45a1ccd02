"""A warpgroup's matrix products. Each of its four warps computes its own 16 rows, at once."""

from __future__ import annotations

import functools

import numpy as np

from ..._image.ptx_operands import Group, Number
from ..._image.ptx_operands import Operand as Written
from ..engine import access
from ..engine.frame import Action, Frame
from ..ir.code import Barrier, Block, Ending
from ..ir.datatypes import Array, spread
from ..ir.operations import THREAD_NUMBER, Access, Register
from ..ir.refusals import Invalid
from ..memory.packing import ROOM
from ..memory.regions import SPACE_BASES
from ..memory.swizzle import swizzled
from .fragments import (
    LANES,
    WIDTHS,
    Extents,
    Layout,
    Words,
    layout,
    per_register,
    side_by_side,
    types,
)
from .op import Op
from .products import Operand, Product, check_types
from .table import ends_block
from .warp import warp_wide

_PIECE, _DEPTH = 16, 32  # In bytes: what a lane reads at a time, and k.
#: The bytes in a row of the pattern, by a descriptor's top two bits. 16 is no swizzle at all.
_SWIZZLES = np.array([16, 128, 64, 32])
_GROUP = 128


@functools.cache
def _pieces(rows: int, depth: int, crosswise: bool) -> tuple[Array, Array, Layout]:
    """Cut a matrix into the pieces that lanes read; `crosswise` if they do not lie along k.

    Returns the row and the k at which each starts, with a row of 32 for each read, and where
    their elements go.
    """
    length, reads = depth * _PIECE // _DEPTH, -(-2 * rows // 32)
    piece = (np.arange(reads)[:, None] * 32 + LANES) % (2 * rows)
    if crosswise:
        row, k, step = piece // depth * length, piece % depth, depth
    else:
        row, k, step = piece // 2, piece % 2 * length, 1
    places = (row * depth + k).T[..., None] + np.arange(length) * step
    return row, k, Layout(places.reshape(32, -1), (rows, depth))


class _Described:
    """A factor in shared memory, as a descriptor gives it. `own_rows`: each warp has others."""

    def __init__(
        self, op: Op, operand: Written, kind: str, rows: int, crosswise: bool, own_rows: bool
    ) -> None:
        self._descriptor = op.source(operand, "s64")
        op.addresses.update(filter(None, op.registers([operand])))
        self._row, k, placed = _pieces(rows, _DEPTH * 8 // WIDTHS[kind], crosswise)
        self._k = k if crosswise else k * WIDTHS[kind] // 8
        self._crosswise, self._own_rows, word = crosswise, own_rows, np.dtype(np.uint32)
        carriers = [[Register(word) for _ in range(_PIECE // 4)] for _ in self._row]
        self._reads = [
            op.access(Access("read", "shared", word, 4, asynchronous="wgmma", registers=each))
            for each in carriers
        ]
        self.carriers = [register for each in carriers for register in each]
        op.writes.update(self.carriers)
        self.operand = Operand(kind, placed, self.carriers)

    def _offsets(self, frame: Frame) -> Array:
        """Return the shared addresses of the pieces, by warp, read and lane."""
        fields, row, k = self._descriptor(frame)[::32, None, None], self._row, self._k
        if (fields == fields[0]).all():
            fields = fields[:1]
        start, leading, stride = ((fields >> shift & 0x3FFF) << 4 for shift in (0, 16, 32))
        width, phase = _SWIZZLES[fields >> 62 & 3], fields >> 49 & 7
        if self._own_rows:
            row = row + (frame.lanes[::32, None, None] % frame.wave.block_stride % _GROUP >> 1)
        plain = width == _PIECE
        if self._crosswise:
            along, across = np.where(plain, stride, leading), np.where(plain, leading, stride)
            at = 2 * row % width + 2 * row // width * along + k % 8 * width + k // 8 * across
        else:
            at = row // 8 * stride + row % 8 * width + np.where(plain, k // _PIECE * leading, k)
        return swizzled(start + at, width, phase) % ROOM

    def read(self, frame: Frame) -> Array:
        shape = len(frame.lanes) // 32, *self._row.shape
        addresses = np.broadcast_to(self._offsets(frame) + SPACE_BASES["shared"], shape)
        loaded = (
            access.load(frame, how, addresses[:, position].ravel())
            for position, how in enumerate(self._reads)
        )
        return side_by_side(frame, [value for values in loaded for value in values])


def _immediates(op: Op, given: list[Written], allowed: tuple[int, int]) -> list[int]:
    values = [int(each.value) for each in given if isinstance(each, Number)]
    if len(values) < len(given) or not {*values} <= {*allowed}:
        raise Invalid(f"{op.instruction} takes {allowed[0]} or {allowed[1]} there")
    return values


@warp_wide("wgmma")
def _wgmma(op: Op) -> Action | None:
    verb = op.required(("mma_async", "fence", "commit_group"))
    if verb == "mma_async":
        return _product(op)

    if verb == "commit_group":
        op.notify(lambda seen, frame: seen.commit(frame.lanes, "wgmma"))
    return None


def _product(op: Op) -> Action:
    (m, n, k), kinds = Extents.of(op), types(op)
    if len(kinds) != 3 or "sp" in op.modifiers:
        raise op.unsupported()
    result, left, right = kinds
    check_types(op, result, left, right, result)
    width = WIDTHS[left]
    if m != 64 or n % 8 or not 0 < n <= 256 or k * width != 8 * _DEPTH or width in (4, 64):
        raise op.unsupported()
    in_registers = isinstance(op.operands(4, 8)[1], Group)
    signs, transposes = 2 * (result != "s32"), (2 - in_registers) * (width == 16)
    d, a, b, scale, *rest = op.operands(4 + signs + transposes)
    sign = int(np.prod(_immediates(op, rest[:signs], (1, -1))))
    *_, cross_a, cross_b = 0, 0, *_immediates(op, rest[signs:], (0, 1))
    keeps, sums = op.source(scale, "pred"), Words.of(op, d, result, n // 2).sources().targets()
    second = _Described(op, b, right, n, bool(cross_b), own_rows=False)
    first: Words | _Described
    if in_registers:
        first = Words.of(op, a, left, k // 2).sources()
        factor = Operand(left, layout(16, k, per_register(left)), first.registers)
    else:
        first = _Described(op, a, left, 16, bool(cross_a), own_rows=True)
        factor = first.operand
    total = Operand(result, layout(16, n, 2), sums.registers)
    product = Product(op, total, (factor, second.operand, total))
    op.sums.update(filter(None, sums.registers))

    def run(frame: Frame) -> None:
        words = [each.read(frame) for each in (first, second, sums)]
        kept = spread(keeps(frame), len(frame.lanes))[::32]
        sums.write(frame, product(frame, words, sign, kept))

    return run


@ends_block("wgmma.wait_group")
def _wait(op: Op, after: Block) -> tuple[Ending, list[Block]]:
    """A wait covers the whole warpgroup's product, so one thread may report its buffer free."""
    for modifier in ("wait_group", "sync", "aligned"):
        op.required((modifier,))
    (pending,) = op.operands(1)
    if not isinstance(pending, Number):
        raise Invalid(f"{op.instruction} takes a number")
    op.notify(lambda seen, frame: seen.wait(frame.lanes, "wgmma", int(pending.value)))
    number = (~op.special(THREAD_NUMBER).to("u64").apply("div", _GROUP)).register
    op.decides.add(number)
    return Barrier(number, op.deciding(Number(_GROUP), "u32")), [after]


@warp_wide("setmaxnreg")
def _register_budget(op: Op) -> None:
    """There are no registers to run out of."""
    op.required(("inc", "dec"))
    op.required(("u32",))
    (count,) = op.operands(1)
    if not isinstance(count, Number) or count.value not in range(24, 257, 8):
        raise Invalid("setmaxnreg takes a multiple of 8 from 24 to 256")
