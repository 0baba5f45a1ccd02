"""The opcodes that integers and floats share."""

from __future__ import annotations

from ..frame import Action
from ..op import Op
from . import integer, real
from .table import action


@action(*integer.SHARED)
def _by_type(op: Op) -> Action:
    is_real = any(modifier in real.TYPES for modifier in op.modifiers)
    return (real.SHARED if is_real else integer.SHARED)[op.opcode](op)
