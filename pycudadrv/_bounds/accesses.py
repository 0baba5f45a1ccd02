"""Which bytes an instruction reads and writes, and what stands in for it when it is skipped."""

from __future__ import annotations

import re
from typing import NamedTuple

from .._image.ptx import spaces_in, type_bits, vector_length
from .._image.ptx_body import Instruction
from .._image.ptx_operands import Name, Number, Operand, address_in
from .code import Code, Statement, negated

_VERBS = {
    "ld": "read",
    "ldu": "read",
    "st": "write",
    "atom": "atomic update",
    "red": "atomic update",
}
#: These have an operand in brackets, but cannot overrun an array.
_HARMLESS = {"tex", "tld4", "txq", "suld", "sust", "sured", "suq", "prefetch", "prefetchu"}
_HARMLESS |= {"fence", "createpolicy", "applypriority"}
_FRAGMENT_BITS = {"tf32": 32, "s4": 4, "u4": 4, "b1": 1}
_ROW_BYTES = 16


class Touch(NamedTuple):
    """A range of bytes. Its size, and whether the thread touches it, may be in registers."""

    address: Name
    space: str  # As the instruction spells it, or "" for a generic address.
    verb: str
    size: int | str
    alignment: int
    item_size: int
    applies: str = ""
    #: The bytes of padding that it starts with, which need not exist.
    skipped: int = 0


def _text(operand: Operand) -> str:
    return operand.name if isinstance(operand, Name) else str(getattr(operand, "value", ""))


def touches(statement: Statement, code: Code) -> list[Touch] | None:
    """Return None for an access that has no check. `code` takes what must be computed first."""
    if not (instruction := statement.instruction) or instruction.opcode in _HARMLESS:
        return []
    opcode, modifiers = instruction.opcode, instruction.modifiers
    found = [address for each in instruction.operands if (address := address_in(each))]
    if not found or "prefetch" in modifiers:
        return []
    places = [each for each in found if isinstance(each, Name)]
    if places != found:
        return None
    spaces = spaces_in(modifiers)
    space = spaces[0] if spaces else ""
    if opcode in _VERBS and len(places) == 1 and not {"async", "bulk"} & {*modifiers}:
        is_named = space.startswith("param") and not code.body.flat.bits(places[0].name)
        return [] if is_named else _plain(instruction, places[0], space)
    if opcode in ("ldmatrix", "stmatrix") and {"m8n8", "b16"} <= {*modifiers}:
        rows = 8 * next((int(each[1]) for each in modifiers if each in ("x1", "x2")), 4)
        lane = code.body.once("mov.u32", "%laneid")
        gives = code.make("setp.lt.u32", lane, rows) if rows < 32 else ""
        verb = "read" if opcode[0] == "l" else "write"
        return [Touch(places[0], space, verb, _ROW_BYTES, _ROW_BYTES, 2, gives)]
    if opcode == "wmma":
        return _matrix(instruction, places[0], space, code)
    if opcode == "cp" and len(spaces) == 2 <= len(places):
        return _copy(instruction, places, code)
    return None


def _plain(instruction: Instruction, address: Name, space: str) -> list[Touch] | None:
    modifiers = instruction.modifiers
    item_size = next(filter(None, map(type_bits, modifiers)), 0) // 8
    size = item_size * vector_length(modifiers)
    used = instruction.used_bytes & (1 << size) - 1 or 1
    first, verb = (used & -used).bit_length() - 1, _VERBS[instruction.opcode]
    touch = Touch(address, space, verb, used.bit_length() - first, size, item_size, "", first)
    return [touch] if size else None


def _matrix(instruction: Instruction, address: Name, space: str, code: Code) -> list[Touch] | None:
    modifiers, loads = instruction.modifiers, "load" in instruction.modifiers
    shape = re.search(r"\.m(\d+)n(\d+)k(\d+)", str(instruction))
    bits = _FRAGMENT_BITS.get(modifiers[-1]) or type_bits(modifiers[-1])
    if not (shape and bits):
        return None
    m, n, k = map(int, shape.groups())
    rows, columns = (m, k) if "a" in modifiers else (k, n) if "b" in modifiers else (m, n)
    lines, length = (columns, rows) if "col" in modifiers else (rows, columns)
    stride = _text(instruction.operands[2]) if instruction.operands[2:] else length
    elements = code.make("mad.lo.u32", code.make("mov.u32", stride), lines - 1, length)
    size = code.make(
        *(("shr.u32", elements, 3 - bits // 2) if bits < 8 else ("mul.lo.u32", elements, bits // 8))
    )
    item_size = max(bits // 8, 1)
    return [Touch(address, space, "read" if loads else "write", size, max(item_size, 4), item_size)]


def _copy(instruction: Instruction, places: list[Name], code: Code) -> list[Touch] | None:
    modifiers = instruction.modifiers
    to, source = spaces_in(modifiers)
    if {"tensor", "multicast::cluster", "cp_mask"} & {*modifiers} or not instruction.operands[2:]:
        return None
    length, *rest = instruction.operands[
        2 : len(instruction.operands) - ("L2::cache_hint" in modifiers)
    ]
    size: int | str = int(length.value) if isinstance(length, Number) else _text(length)
    if "bulk" in modifiers:
        alignment, taken, reads = _ROW_BYTES, size, ""
    elif not isinstance(size, int):
        return None
    elif not rest or rest[0] == length:
        alignment, taken, reads = size, size, ""
    elif isinstance(rest[0], Name) and code.body.flat.bits(rest[0].name) == 1:
        alignment, taken = size, size
        reads = code.all([negated("!" * rest[0].negated + rest[0].name)])
    else:
        alignment, taken = size, code.make("mov.u32", _text(rest[0]))
        reads = code.make("setp.ne.u32", taken, 0)
    verb = "atomic update" if "reduce" in modifiers else "write"
    return [
        Touch(places[0], to, verb, size, alignment, 1),
        Touch(places[1], source, "read", taken, alignment, 1, reads),
    ]


def is_warp_wide(statement: Statement) -> bool:
    """Whether all threads of a warp must run it, or none."""
    return statement.name.startswith(("ldmatrix", "stmatrix", "wmma", "mma.", "movmatrix"))


def clear_results(statement: Statement, code: Code, guard: str) -> None:
    """Give zeros to the registers that a skipped read would have set."""
    for name in statement.targets:
        if not (variable := code.body.flat.scope.find(name)):
            continue
        bits, zero = type_bits(variable.type), code.body.once("mov.b64", 0)
        if variable.vector > 1:
            zeros = ", ".join([code.body.once(f"mov.b{bits}", 0)] * variable.vector)
            code.do(f"mov.v{variable.vector}.b{bits}", f"{name}, {{{zeros}}}", guard)
        elif bits == 8:
            code.do("cvt.u8.u64", f"{name}, {zero}", guard)
        else:
            code.do(f"mov.b{bits}", f"{name}, {f'{{{zero}, {zero}}}' if bits > 64 else 0}", guard)


def stand_in(statement: Statement, code: Code, skipped: str, target_is_bad: str) -> None:
    """Finish a skipped copy into shared memory: with zeros, and a signal to those who wait."""
    instruction = statement.instruction
    if not (instruction and instruction.opcode == "cp"):
        return
    if "shared" not in (space := spaces_in(instruction.modifiers)[0]):
        return
    _, _, size, *rest = statement.operands.split(",")
    place, end = address_in(instruction.operands[0]), code.body.label()
    assert isinstance(place, Name)
    code.jump(end, negated(skipped))
    if "reduce" not in instruction.modifiers:
        again, filled = code.body.label(), code.body.label()
        bits = code.body.flat.bits(place.name) or 32
        at, left = code.make(f"mov.u{bits}", place.name), code.make("mov.u32", size.strip())
        if target_is_bad:
            code.jump(filled, target_is_bad)
        code.place(again)
        code.jump(filled, code.make("setp.lt.s32", left, 4))
        code.do(f"st.{space}.b32", f"[{at}+{place.offset}], 0")
        code.set(at, f"add.s{bits}", at, 4)
        code.set(left, "sub.s32", left, 4)
        code.jump(again)
        code.place(filled)
    if "bulk" in instruction.modifiers:
        code.do("fence.acq_rel.cluster", "")
        code.do(f"mbarrier.complete_tx.relaxed.cluster.{space}.b64", f"{rest[0]}, {size}")
    code.place(end)
