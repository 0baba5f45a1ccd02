"""Matrices that are spread over a warp's registers, and which lane holds which element.

A factor is kept with k along its rows, so B is the transpose of the matrix that the manual draws.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..._image.ptx_operands import Operand
from ..engine.frame import Frame
from ..engine.observer import Registers
from ..ir.datatypes import Array, DType, raw_dtype
from ..ir.operations import Register
from .op import Op

#: The width of each type of element.
WIDTHS = {
    "f64": 64,
    "f32": 32,
    "tf32": 32,
    "s32": 32,
    "f16": 16,
    "bf16": 16,
    "e4m3": 8,
    "e5m2": 8,
    "s8": 8,
    "u8": 8,
    "s4": 4,
    "u4": 4,
    "b1": 1,
}
LANES = np.arange(32)


class Extents(NamedTuple):
    m: int
    n: int
    k: int

    @classmethod
    def of(cls, op: Op) -> Extents:
        """Take the modifier that looks like `m16n8k16`."""
        for modifier in op.modifiers:
            if match := re.fullmatch(r"m(\d{1,2})n(\d{1,3})k(\d{1,3})", modifier):
                op.flag(modifier)
                return cls(*map(int, match.groups()))
        raise op.unsupported()


def types(op: Op) -> list[str]:
    """Take the modifiers that name types, in their order."""
    return list(iter(lambda: op.choice(WIDTHS), ""))


def per_register(kind: str) -> int:
    return max(32 // WIDTHS[kind], 1)


class Layout:
    """`places` has a row for each lane, of where its elements lie in a matrix of that `shape`."""

    def __init__(self, places: Array, shape: tuple[int, ...]) -> None:
        self.places, self.shape = places, shape
        #: For each element of the matrix, its first position among all the lanes' elements.
        self.holders: Array = np.unique(places, return_index=True)[1]

    def gather(self, elements: Array) -> Array:
        """Turn a row for each thread into a matrix for each warp."""
        warps = elements.reshape(-1, self.places.size)
        return warps.take(self.holders, 1).reshape(-1, *self.shape[-2:])

    def scatter(self, matrices: Array) -> Array:
        warps = matrices.reshape(-1, len(self.holders))
        return warps.take(self.places.ravel(), 1).reshape(-1, self.places.shape[1])

    def transposed(self) -> Layout:
        rows, columns = self.shape
        return Layout(self.places % columns * rows + self.places // columns, (columns, rows))


@functools.cache
def layout(rows: int, columns: int, run: int, height: int = 16, count: int = 0) -> Layout:
    """Return the layout in which lane 4g + t holds `run` neighbours in row g, from column t * run.

    Its further runs go down a strip of `height` rows in steps of 8, then along the strip, then
    on to the next strip. If its `count` of elements is more than it needs, they begin again.
    """
    height = min(height, rows)
    step, offset = np.divmod(np.arange(count or rows * columns // 32), run)
    step, down = np.divmod(step, height // 8)
    strip, along = np.divmod(step, columns // (4 * run))
    row = (LANES[:, None] // 4 + 8 * down + height * strip) % rows
    column = (LANES[:, None] % 4 + 4 * along) * run + offset
    return Layout(row * columns + column, (rows, columns))


@functools.cache
def quad_pair_layout(columns: int, form: str) -> Layout:
    """Return a layout of the half-precision m8n8k4, which is four products of eight lanes each.

    In the `form` "along", a lane holds a row; in "across", part of a column; and "f32" is that of
    float32 sums.
    """
    lane, i = LANES[:, None], np.arange(columns)
    row, column = {
        "along": (lane % 4, i),
        "across": (i, lane % 4),
        "f32": (lane & 1 | i & 2, i & 5 | lane & 2),
    }[form]
    return Layout((lane // 4 % 4 * 8 + lane // 16 * 4 + row) * columns + column, (4, 8, columns))


@functools.cache
def wmma_layout(operand: str, extents: Extents, kind: str) -> Layout:
    """The manual leaves these open. They are what a GPU of compute capability 9.0 does."""
    m, n, k = extents
    if operand in "cd":
        return layout(n, m, 2).transposed() if n > m else layout(m, n, 2)
    height = 8 if operand == "b" and n == 16 else 16
    return layout(m if operand == "a" else n, k, per_register(kind), height, 16 * (kind == "f16"))


class Words:
    """A list of registers, as an array with a row for each thread."""

    def __init__(self, op: Op, items: Sequence[Operand], kind: str) -> None:
        self._op, self._items, self._kind = op, items, "b64" if kind == "f64" else "b32"
        self.dtype: DType = raw_dtype(self._kind)
        self.registers: Sequence[Register | None] = op.registers(items)

    @classmethod
    def of(cls, op: Op, operand: Operand, kind: str, count: int) -> Words:
        """Decode a vector that holds `count` elements."""
        return cls(op, op.vector(operand, count // per_register(kind)), kind)

    def sources(self) -> Words:
        self.values = [self._op.value(item, self._kind).register for item in self._items]
        return self

    def targets(self) -> Words:
        self._targets = [self._op.destination(item, self._kind) for item in self._items]
        return self

    def read(self, frame: Frame) -> Array:
        return frame.read_all(self.values, self.dtype)

    def write(self, frame: Frame, elements: Array) -> None:
        frame.write_all(self._targets, elements.view(self.dtype))


def side_by_side(frame: Frame, values: Sequence[Array]) -> Array:
    rows = np.empty((len(frame.lanes), len(values)), values[0].dtype)
    for column, value in zip(rows.T, values, strict=True):
        column[:] = value
    return rows


class Shuffle:
    """Hands elements of `size` bytes round a warp. `sources` is as `Layout.places`."""

    def __init__(self, sources: Array, size: int) -> None:
        self._sources, self._dtype = sources.ravel(), np.dtype(f"u{size}")
        self._bytes = (self._sources[:, None] * size + np.arange(size)).ravel()

    def __call__(self, frame: Frame, words: Array, origin: Registers, to: Registers) -> Array:
        """`words` are the values of the registers `origin`; return those that go `to` others."""
        frame.wave.observer.permute(frame.lanes, origin, to, words.itemsize, self._bytes)
        moved = words.view(self._dtype).reshape(len(words) // 32, -1).take(self._sources, 1)
        return moved.reshape(len(words), -1).view(words.dtype)
