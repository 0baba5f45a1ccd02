"""The opcodes that integers and floats share."""

from __future__ import annotations

from . import integer, real
from .op import Op
from .table import action


@action(*integer.SHARED)
def _by_type(op: Op) -> None:
    is_real = any(modifier in real.TYPES for modifier in op.modifiers)
    (real.SHARED if is_real else integer.SHARED)[op.opcode](op)
