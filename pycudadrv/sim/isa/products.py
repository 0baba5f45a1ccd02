"""The arithmetic of the tensor cores, on whole tiles."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ..engine import primitives
from ..engine.frame import Frame
from ..engine.observer import Registers
from ..ir.datatypes import Array
from ..ir.operations import Primitive, Term
from .formats import FORMATS, ROUNDINGS
from .fragments import WIDTHS, Layout
from .op import Op

_TF32_BITS = np.uint32(0xFFFFE000)  # A tensor core ignores the rest.
#: Which types one product may mix, and the types of sum that go with them.
_FAMILIES = {
    ("f16",): ("f16", "f32"),
    ("bf16",): ("f32",),
    ("tf32",): ("f32",),
    ("f64",): ("f64",),
    ("e4m3", "e5m2"): ("f16", "f32"),
    ("s8", "u8"): ("s32",),
    ("s4", "u4"): ("s32",),
    ("b1",): ("s32",),
}


@functools.cache
def _meanings(kind: str) -> Array:
    """Return the number that each pattern of a narrow type stands for."""
    codes = np.arange(1 << WIDTHS[kind])
    if form := FORMATS.get(kind):
        return form.widen(codes.astype(f"u{form.dtype.itemsize}").view(form.dtype))
    return (codes - len(codes) * (kind[0] == "s") * (codes >= len(codes) // 2)).astype(np.float64)


@dataclass
class Operand:
    kind: str
    layout: Layout
    registers: Registers

    def numbers(self, words: Array) -> Array:
        """Turn the threads' registers into float64 matrices."""
        width = WIDTHS[self.kind]
        if width < 8:
            shifts = np.arange(0, 8, width, dtype=np.uint8)
            codes = words.view(np.uint8)[..., None] >> shifts & (1 << width) - 1
        else:
            codes = words.view(f"u{width // 8}")
        codes = self.layout.gather(codes)
        if width < 32:
            return _meanings(self.kind).take(codes)
        if self.kind == "tf32":
            codes &= _TF32_BITS
        dtype = {"s32": np.int32, "f64": np.float64}.get(self.kind, np.float32)
        return codes.view(dtype).astype(np.float64, copy=False)

    @property
    def term(self) -> Term:
        width = WIDTHS[self.kind]
        return Term(self.registers, max(width // 8, 4), width, self.layout.gather)


def check_types(op: Op, d: str, a: str, b: str, c: str) -> None:
    if not any({a, b} <= {*factors} and {c, d} <= {*sums} for factors, sums in _FAMILIES.items()):
        raise op.unsupported()


def _arithmetic(op: Op, result: str, factor: str) -> Callable[[Array, Array, Array], Array]:
    """Return D's elements as a function of A, B and C."""
    if factor == "f64":
        fused = Primitive("real_fma", factor, result, op.choice(ROUNDINGS, "rn"))

        def in_order(a: Array, b: Array, c: Array) -> Array:
            for k in range(a.shape[2]):
                terms = np.broadcast_arrays(a[:, :, None, k], b[:, None, :, k], c)
                c = primitives.apply(fused, c.dtype, *terms)
            return c

        return in_order
    if form := FORMATS.get(result):
        return lambda a, b, c: form.narrow(a @ b.mT + c)
    differing = factor == "b1" and op.required(("and", "xor")) == "xor"
    if factor == "b1":
        op.required(("popc",))
    saturates = op.flag("satfinite")

    def whole(a: Array, b: Array, c: Array) -> Array:
        total = (a @ (1 - b.mT) + (1 - a) @ b.mT if differing else a @ b.mT) + c
        total = total.astype(np.int64)
        return (np.clip(total, -(1 << 31), (1 << 31) - 1) if saturates else total).astype(np.int32)

    return whole


class Product:
    """D = A B + C, for each warp of a frame."""

    def __init__(self, op: Op, result: Operand, operands: Sequence[Operand]) -> None:
        self._result, self._operands = result, operands
        self._terms, self._sum = [each.term for each in operands], result.term
        self._compute = _arithmetic(op, result.kind, operands[0].kind)
        op.reports_moves = True

    def __call__(
        self, frame: Frame, words: Sequence[Array], sign: int = 1, keeps: Array | None = None
    ) -> Array:
        """Return D's elements by thread. `keeps` says for each warp whether to add C."""
        a, b, c = (each.numbers(own) for each, own in zip(self._operands, words, strict=True))
        kept = True if keeps is None else keeps[:, None, None]
        result = self._result
        frame.wave.observer.multiply(
            frame.lanes, self._terms, kept, self._sum, result.layout.scatter
        )
        c = c if np.all(kept) else np.where(kept, c, 0.0)
        return result.layout.scatter(self._compute(a if sign > 0 else -a, b, c))
