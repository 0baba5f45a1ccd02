"""Floating-point formats, for the instructions that NumPy computes."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..engine import primitives
from ..ir.datatypes import Array, DType
from ..ir.operations import Primitive

ROUNDINGS = ("rn", "rz", "rm", "rp")
_WIDE = np.dtype(np.float64)


class Format(NamedTuple):
    """Values are kept in `dtype`: NumPy's own float where there is one, and otherwise bits."""

    name: str
    dtype: DType

    def widen(self, values: Array) -> Array:
        return primitives.apply(Primitive("real_move", self.name, "f64"), _WIDE, values)

    def narrow(self, wide: Array, mode: str = "rn") -> Array:
        return primitives.apply(Primitive("real_move", "f64", self.name, mode), self.dtype, wide)


_CODES = {
    "e4m3": "u1",
    "e5m2": "u1",
    "f16": "f2",
    "bf16": "u2",
    "tf32": "u4",
    "f32": "f4",
    "f64": "f8",
}
FORMATS = {name: Format(name, np.dtype(code)) for name, code in _CODES.items()}


def format_of(kind: str) -> Format:
    return FORMATS[kind.removesuffix("x2")]
