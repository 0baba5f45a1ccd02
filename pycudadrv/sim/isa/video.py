"""The video instructions: on one part of a word, or on two halves or four bytes at once.

No current GPU has the scalar ones. The assembler expands them into code that departs from the
manual in several ways. That is what a kernel gets, so it is what is done here.
"""

from __future__ import annotations

import re
from collections.abc import Callable

import numpy as np

from ..._image.ptx_operands import Group, Name, Operand
from ..engine.frame import Action, Frame, Reader
from ..ir.datatypes import Array, DType, columns, pack, unpack
from ..ir.refusals import Invalid
from .op import Op
from .table import action

_Function = Callable[..., Array]
_ORDERED = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
_SECOND = {"add": np.add, "min": np.minimum, "max": np.maximum}
_OPERATIONS: dict[str, _Function] = {
    "vadd": np.add,
    "vsub": np.subtract,
    "vabsdiff": lambda a, b: np.abs(a - b),
    "vmin": np.minimum,
    "vmax": np.maximum,
}
_SIMD_OPERATIONS = _OPERATIONS | {"vavrg": lambda a, b: a + b + (a + b >= 0) >> 1}
_SHIFTS: dict[str, _Function] = {"vshl": np.left_shift, "vshr": np.right_shift}
_SCALES = {"shr7": 7, "shr15": 15}
_PART = "b[0-3]|h[01]"


def _selected(op: Op, operand: Operand, pattern: str) -> tuple[Operand, str]:
    """Split `r.b1` into the register and its selector, which is "" where there is none."""
    if not isinstance(operand, Name) or not (found := re.search(r"\.([bh]\d+)$", operand.name)):
        return operand, ""
    if not re.fullmatch(pattern, found[1]):
        raise Invalid(f"{op.instruction} cannot select .{found[1]} there")
    return Name(operand.name[: found.start()]), found[1]


def _signs(op: Op) -> list[bool]:
    """Return whether the result and the two operands are signed."""
    own = [False] * op.opcode.startswith("vset")
    return own + [op.required(("u32", "s32")) == "s32" for _ in range(3 - len(own))]


def _element(signed: bool, size: int) -> DType:
    return np.dtype(f"{'i' if signed else 'u'}{size}")


def _place(selector: str) -> tuple[int, int]:
    """Return the bytes in a part of a word, and its position among its like."""
    return ({"b": 1, "h": 2}[selector[0]], int(selector[1])) if selector else (4, 0)


def _part(op: Op, operand: Operand, signed: bool) -> Reader:
    """Decode a word, a half or a byte, which is read as int64."""
    operand, selector = _selected(op, operand, _PART)
    (size, position), read = _place(selector), op.source(operand, "b32")
    element = _element(signed, size)
    return lambda frame: unpack(read(frame), element)[:, position].astype(np.int64)


def _saturate(values: Array, element: DType) -> Array:
    return np.clip(values, np.iinfo(element).min, np.iinfo(element).max)


def _scalar_function(op: Op) -> _Function:
    if op.opcode == "vset":
        return _ORDERED[op.required(_ORDERED)]
    if op.opcode not in _SHIFTS:
        return _OPERATIONS[op.opcode]
    shift, clamps = _SHIFTS[op.opcode], op.required(("clamp", "wrap")) == "clamp"
    return lambda a, b: shift(a, np.minimum(b, 32) if clamps else b & 31)


def _saturate_part(value: Array, element: DType, opcode: str) -> Array:
    if opcode in _SHIFTS:  # These see 34 bits of the value, and clamp it as a whole word.
        return _saturate(value << 30 >> 30, _element(element.kind == "i", 4)).astype(np.int32)
    if element.itemsize < 4:  # A negative value counts as a large one.
        return np.minimum(value.view(np.uint64), np.iinfo(element).max).view(np.int64)
    return np.maximum(value, 0) if element.kind == "u" else _saturate(value, element)


@action(*_OPERATIONS, *_SHIFTS, "vset")
def _scalar(op: Op) -> Action:
    signed, *signs = _signs(op)
    function, saturates = _scalar_function(op), op.flag("sat")
    second = _SECOND.get(op.choice(_SECOND))
    target, selector = _selected(op, op.operands(3, 4)[0], _PART)
    if second and selector:
        raise Invalid(f"{op.instruction} cannot also merge its result")
    _, left, right, *rest = op.operands(4 if second or selector else 3)
    a, b = _part(op, left, signs[0]), _part(op, right, signs[1])
    signed |= op.opcode == "vset" and signs[0]
    c, write = [_part(op, each, signed) for each in rest], op.target(target, "b32")
    size, position = _place(selector)
    shift = 8 * size * position
    mask, wide = (1 << 8 * size) - 1 << shift, _element(signed, 8)
    kept = np.int32 if op.opcode in ("vadd", "vsub") else np.int64
    if selector == "h1":  # This takes the result's own upper half.
        shift = 0

    def run(frame: Frame) -> None:
        value = function(a(frame), b(frame)).astype(np.int64)
        if saturates:
            value = _saturate_part(value, _element(signed, size), op.opcode).astype(np.int64)
        if second:
            value = second(value.astype(kept).astype(wide), c[0](frame).view(wide))
        elif selector:
            value = value << shift & mask | c[0](frame) & ~mask
        write(frame, value)

    return run


def _signless(operand: Operand) -> tuple[Operand, bool]:
    """Return an operand without its minus, and whether it had one."""
    if isinstance(operand, Group) and operand.bracket == "-":
        return operand.items[0], True
    return operand, False


@action("vmad")
def _multiply_add(op: Op) -> Action:
    _, left, right = _signs(op)
    plus_one, saturates, scale = op.flag("po"), op.flag("sat"), _SCALES.get(op.choice(_SCALES), 0)
    target, *given = op.operands(4)
    sources, minus = zip(*map(_signless, given), strict=True)
    negates, subtracts = minus[0] != minus[1], minus[2]
    if (negates and subtracts) or (plus_one and any(minus)):
        raise Invalid(f"{op.instruction} cannot negate those operands")
    signed = left or right or negates or subtracts
    a, b, c = (_part(op, *pair) for pair in zip(sources, (left, right, signed), strict=True))
    write, wide = op.target(target, "b32"), _element(signed, 8)

    def run(frame: Frame) -> None:
        # Whole words are multiplied and added as signed, whatever their types.
        x, y, term = (read(frame).astype(np.int32).astype(np.int64) for read in (a, b, c))
        product = x * y
        total = (-product if negates else product) + (-term if subtracts else term) + plus_one
        value = (total.view(wide) >> scale).view(np.int64)
        write(frame, _saturate(value, _element(signed, 4)) if saturates else value)

    return run


@action(*(name + count for name in (*_SIMD_OPERATIONS, "vset") for count in "24"))
def _simd(op: Op) -> Action:
    name, count = op.opcode[:-1], int(op.opcode[-1])
    result, left, right = (_element(signed, 4 // count) for signed in _signs(op))
    function = _ORDERED[op.required(_ORDERED)] if name == "vset" else _SIMD_OPERATIONS[name]
    mode, given = op.choice(("sat", "add")), op.operands(4)
    masks, picks = ("h(0|1|10)", "h[0-3]{2}") if count == 2 else ("b3?2?1?0?", "b[0-7]{4}")
    target, mask = _selected(op, given[0], masks)
    (first, a_picks), (second, b_picks) = (_selected(op, each, picks) for each in given[1:3])
    a, b, c = (op.source(each, "b32") for each in (first, second, given[3]))
    write = op.target(target, "b32")
    # A selector names the parts of both operands as one row, the highest first.
    of_a = [*map(int, a_picks[:0:-1])] or [*range(count)]
    of_b = [*map(int, b_picks[:0:-1])] or [*range(count, 2 * count)]
    written = np.array([not mask or str(part) in mask for part in range(count)])

    def run(frame: Frame) -> None:
        both, rest = columns(a(frame), b(frame)), c(frame)
        values = function(both.view(left)[:, of_a].astype(np.int64), both.view(right)[:, of_b])
        if mode == "add":
            write(frame, (values * written).sum(1) + rest)
            return
        values = (_saturate(values, result) if mode else values).astype(result)
        write(frame, pack(np.where(written, values, unpack(rest, result)) if mask else values))

    return run
