"""What a texture's or a surface's handle stands for, and where its texels lie."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ..._backend.formats import ARRAY_FORMATS
from ..._backend.protocol import Sampling, Texels
from ..ir.datatypes import Array, DType

_DTYPES = {number: np.dtype(code) for code, number in ARRAY_FORMATS.items()}
_REFERENCE_HANDLES = itertools.count(0x4EF << 44)


@dataclass(frozen=True, eq=False)
class Image:
    """Texels in global memory, row after row."""

    address: int
    texels: Texels
    #: None for a surface.
    sampling: Sampling | None

    @property
    def kind(self) -> str:
        return "texture" if self.sampling else "surface"

    @property
    def dtype(self) -> DType:
        return _DTYPES[self.texels.format]

    @property
    def texel_bytes(self) -> int:
        return self.dtype.itemsize * self.texels.channels

    @property
    def extents(self) -> tuple[int, ...]:
        return self.texels.extents or (self.texels.linear_bytes // self.texel_bytes,)

    @property
    def pitch(self) -> int:
        """The bytes from one row to the next, which keep the widest access aligned."""
        row = self.extents[0] * self.texel_bytes
        return row if self.texels.linear_bytes else row + -row % 16

    @property
    def size(self) -> int:
        return self.pitch * math.prod(self.extents[1:])

    def offsets(self, indices: Sequence[Array], width: int) -> Array:
        """Return where elements of `width` bytes lie, by x, y and z; -1 for those outside."""
        columns, rows, slices = (*self.extents, 1, 1)[:3]
        extents = columns * self.texel_bytes // width, rows, slices
        strides = width, self.pitch, self.pitch * rows
        total, inside = np.zeros(1, np.int64), np.ones(1, bool)
        for index, extent, stride in zip(indices, extents, strides, strict=False):
            total, inside = total + index * stride, inside & (index >= 0) & (index < extent)
        return np.where(inside, total, -1)

    def __str__(self) -> str:
        if self.texels.linear_bytes:
            return "a texture over a buffer"
        return f"a {len(self.extents)}D {self.kind} of {' x '.join(map(str, self.extents))} texels"


@dataclass(eq=False)
class Reference:
    """A .texref or a .surfref, and what has been bound to it."""

    name: str
    kind: str
    handle: int = field(default_factory=_REFERENCE_HANDLES.__next__)
    image: Image | None = None
