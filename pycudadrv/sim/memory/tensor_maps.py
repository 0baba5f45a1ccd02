"""What the 128 bytes of a tensor map mean here, and where the pieces of a tile lie.

A GPU's format is opaque. Ours is the backend's `TILING`, and then the array's address.
"""

from __future__ import annotations

import functools
import itertools
import struct
from typing import NamedTuple

import numpy as np

from ..._backend.protocol import TILING
from ..ir.datatypes import Array
from .swizzle import swizzled

PIECE = 16  # The bytes that the copy engine moves at a time.
#: By the driver's number for it: the element's PTX type, and its bytes.
_TYPES = ("u8", "u16", "u32", "s32", "u64", "s64", "f16", "f32", "f64", "bf16", *["f32"] * 3)
_SIZES = (1, 2, 4, 4, 8, 8, 2, 4, 8, 2, 4, 4, 4)
_FLUSHING, _TENSOR_FLOATS = (10, 12), (11, 12)
_INTERLEAVES, _SWIZZLES = (0, 16, 32), (PIECE, 32, 64, 128)
_MOST_AXES, _MOST_BOX, _MOST_STEP, _MOST_BYTES = 5, 256, 8, 256 << 10
#: Where `tensormap.replace` finds each field: its offset, its size, and how many there are.
FIELDS = {
    "elemtype": (0, 1, 1),
    "rank": (1, 1, 1),
    "interleave_layout": (2, 1, 1),
    "swizzle_mode": (3, 1, 1),
    "fill_mode": (5, 1, 1),
    "global_dim": (8, 8, 5),
    "global_stride": (48, 8, 4),
    "box_dim": (80, 4, 5),
    "element_stride": (100, 4, 5),
    "global_address": (TILING.size, 8, 1),
}


class Pieces(NamedTuple):
    """The pieces of one tile for each of some threads, thread after thread."""

    shared: Array
    array: Array
    #: How many of each one's bytes lie within the array's extents.
    inside: Array


class TensorMap:
    """Axes run from the innermost. Raises `ValueError` with the field that is wrong."""

    def __init__(self, data: bytes) -> None:
        code, self.rank, interleave, swizzle, _, fill, *axes = TILING.unpack_from(data)
        self.address: int = struct.unpack_from("q", data, TILING.size)[0]
        self._extents, strides, box, steps = (
            axes[start : start + self.rank - (start == 5)] for start in (0, 5, 9, 14)
        )
        for name, is_right in (
            ("rank", (3 if interleave else 1) <= self.rank <= _MOST_AXES),
            ("element type", code < len(_TYPES)),
            ("interleave", interleave < len(_INTERLEAVES)),
            ("swizzle", swizzle < len(_SWIZZLES)),
            ("address", self.address % PIECE == 0),
            ("extents", all(0 < extent <= 1 << 32 for extent in self._extents)),
            ("strides", all(stride % PIECE == 0 and stride < 1 << 40 for stride in strides)),
            ("box", all(0 < extent <= _MOST_BOX for extent in box)),
            ("steps", all(0 < step <= _MOST_STEP for step in steps)),
        ):
            if not is_right:
                raise ValueError(name)
        self.kind, self.size = _TYPES[code], _SIZES[code]
        self.flushes, self.rounds = code in _FLUSHING, code in _TENSOR_FLOATS
        #: What lies outside the array, for each two bytes. It is a NaN in every format.
        self.fill = 0x7FF7 if fill else 0
        self._strides, self._span = np.array(strides, np.int64), _SWIZZLES[swizzle]
        self._lay_out(box, steps, _INTERLEAVES[interleave])

    def _lay_out(self, box: list[int], steps: list[int], interleave: int) -> None:
        #: The bytes that the innermost coordinate, extent and box count in.
        self.unit = interleave or self.size
        if interleave:  # The last axis but one picks a slice of channels, whatever its box.
            box[-2] = 1
            starts = np.arange(0, box[0], steps[0]) * interleave
            self._columns = (starts[:, None] + np.arange(0, interleave, PIECE)).ravel()
            pitch = PIECE * len(self._columns)
        else:  # A row that is shorter than the swizzle leaves a gap.
            self._columns = np.arange(0, box[0] * self.size, PIECE)
            pitch = max(box[0] * self.size, self._span)
        outer = [range(0, extent, step) for extent, step in zip(box[1:], steps[1:], strict=True)]
        self.tile_bytes = PIECE * len(self._columns) * int(np.prod([*map(len, outer)]))
        if pitch % PIECE or self.tile_bytes > _MOST_BYTES:
            raise ValueError("box")
        self._rows = np.array([*itertools.product(*outer[::-1])], np.int64)[:, ::-1]
        self._places = np.arange(len(self._rows))[:, None] * pitch
        self._places = (self._places + np.arange(len(self._columns)) * PIECE).ravel()

    def pieces(self, starts: Array, coordinates: Array) -> Pieces:
        """`starts` are the tiles' shared addresses, and `coordinates` has a row for each."""
        rows = coordinates[:, None, 1:] + self._rows
        present = np.asarray(((rows >= 0) & (rows < np.array(self._extents[1:], np.int64))).all(2))
        columns = coordinates[:, :1] * self.unit + self._columns
        inside = np.clip(self._extents[0] * self.unit - columns, 0, PIECE) * (columns >= 0)
        return Pieces(
            swizzled(starts[:, None] + self._places, self._span).ravel(),
            ((self.address + rows @ self._strides)[:, :, None] + columns[:, None]).ravel(),
            (present[:, :, None] * inside[:, None]).ravel(),
        )


read = functools.lru_cache(maxsize=256)(TensorMap)


def to_tensor_float(words: Array) -> Array:
    """Round the bits of float32 to the nearest TensorFloat-32, as a load does."""
    rounded = (words + 0xFFF + (words >> 13 & 1)) & 0xFFFFE000
    return np.where(words & 0x7FFFFFFF > 0x7F800000, np.uint32(0x7FFFE000), rounded)
