"""Clusters of blocks. A launch numbers its blocks cluster by cluster."""

from __future__ import annotations

import math
from typing import TypeVar

from ..._backend.protocol import Dims, Shape
from ..ir.datatypes import Array

_Numbers = TypeVar("_Numbers", int, Array)


def coordinate(numbers: _Numbers, extents: Dims, axis: int) -> _Numbers:
    return numbers // math.prod(extents[:axis]) % extents[axis]


class Clusters:
    """One launch's. Without any, each block is a cluster of its own."""

    def __init__(self, shape: Shape) -> None:
        self.explicit = shape.cluster is not None
        self.extents = x, y, z = shape.cluster or (1, 1, 1)
        self.grid = shape.grid[0] // x, shape.grid[1] // y, shape.grid[2] // z
        self.size = x * y * z
        #: Whether the launch may have made an address that holds a rank.
        self.mapped = self.size > 1

    def block_coordinate(self, numbers: _Numbers, axis: int) -> _Numbers:
        first = coordinate(numbers // self.size, self.grid, axis) * self.extents[axis]
        return first + coordinate(numbers, self.extents, axis)

    def block_index(self, number: int) -> Dims:
        x, y, z = (self.block_coordinate(number, axis) for axis in range(3))
        return x, y, z
