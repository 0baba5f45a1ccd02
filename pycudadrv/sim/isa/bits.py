"""Logic, shifts, bit fields and byte permutations."""

from __future__ import annotations

from collections.abc import Sequence

from ..._image.ptx import type_bits
from ..._image.ptx_operands import Number
from ..ir.datatypes import BITS, INTEGERS
from .op import Op
from .table import action
from .values import Formula, Value, joined

_FIELD_TYPES = ("u32", "u64", "s32", "s64")
#: For each mode of prmt, the ordinary selector that the low two bits stand for.
_PERMUTATIONS = {
    "f4e": (0x3210, 0x4321, 0x5432, 0x6543),
    "b4e": (0x5670, 0x6701, 0x7012, 0x0123),
    "rc8": (0x0000, 0x1111, 0x2222, 0x3333),
    "ecl": (0x3210, 0x3211, 0x3222, 0x3333),
    "ecr": (0x0000, 0x1110, 0x2210, 0x3210),
    "rc16": (0x1010, 0x3232, 0x1010, 0x3232),
}


def _low_bits(count: Value, kind: str) -> Value:
    return ~(count.emitter.number(-1, kind) << count)


@action("and", "or", "xor")
def _logic(op: Op) -> None:
    op.compute(lambda a, b: a.apply(op.opcode, b), *[op.required(("pred", *BITS))] * 3)


@action("not", "cnot")
def _not(op: Op) -> None:
    kind = op.required(("pred", *BITS))
    op.compute(lambda a: ~a if op.opcode == "not" else a.equals(0), kind, kind)


def _by_table(table: int, inputs: Sequence[Value], zero: Value) -> Value:
    """Each input picks one half of what is left of a truth table."""
    rows = 1 << len(inputs)
    if table in (0, (1 << rows) - 1):
        return zero.like(-table.bit_count() // rows)
    low, high = table & (1 << rows // 2) - 1, table >> rows // 2
    unset = _by_table(low, inputs[1:], zero)
    return unset if low == high else unset ^ inputs[0] & _by_table(low ^ high, inputs[1:], zero)


@action("lop3")
def _truth_table(op: Op) -> None:
    kind, combine = op.required(("b32",)), op.choice(("and", "or"))
    targets, *given = op.operands(6 if combine else 5)
    table, (target, any_set) = given[3], op.pair(targets)
    if not (isinstance(table, Number) and isinstance(table.value, int)):
        raise op.unsupported()
    inputs = [op.value(operand, kind) for operand in given[:3]]
    result = _by_table(table.value & 0xFF, inputs, op.number(0, kind))
    if combine:
        op.put(any_set, "pred", result.differs(0).apply(combine, op.value(given[4], "pred")))
    op.put(target, kind, result, last=True)


@action("shl", "shr")
def _shift(op: Op) -> None:
    kind = op.required(BITS if op.opcode == "shl" else (*BITS, *INTEGERS))
    op.compute(lambda a, count: a.apply(op.opcode, count), kind, kind, "u32")


def _limited(op: Op) -> Formula:
    """Decode how a number of bits is brought within a word."""
    clamps = op.required(("clamp", "wrap")) == "clamp"
    return lambda count: count.min(32) if clamps else count & 31


@action("shf")
def _funnel_shift(op: Op) -> None:
    left, limited = op.required(("l", "r")) == "l", _limited(op)

    def shift(low: Value, high: Value, amount: Value) -> Value:
        both, count = joined([low, high]), limited(amount)
        return both << count >> 32 if left else both >> count

    op.compute(shift, *[op.required(("b32",))] * 4)


@action("popc", "clz", "brev")
def _whole_word(op: Op) -> None:
    kind = op.required(("b32", "b64"))
    if op.opcode == "clz":
        op.compute(lambda a: a.bits - a.apply("length"), "u32", kind)
    else:
        op.compute(lambda a: a.apply(op.opcode), kind if op.opcode == "brev" else "u32", kind)


@action("bfind")
def _find_highest(op: Op) -> None:
    as_shift, kind = op.flag("shiftamt"), op.required(_FIELD_TYPES)

    def find(a: Value) -> Value:
        length = (~a).where(a < 0, a).apply("length", result="u32")
        return (a.bits - length).where(length, -1) if as_shift else length - 1

    op.compute(find, "u32", kind)


@action("fns")
def _find_nth(op: Op) -> None:
    def find(mask: Value, base: Value, offset: Value) -> Value:
        """Searching downwards is searching upwards among the reversed bits."""
        down, count = offset < 0, offset.max(0 - offset).view("u32").max(1)
        ahead = mask.apply("brev").where(down, mask) & mask.like(-1) << (31 - base).where(
            down, base
        )
        ahead = (ahead & mask.like(1) << base).where(offset.equals(0), ahead)
        position = mask.like(0)
        for step in (16, 8, 4, 2, 1):
            trial = position + step
            position = trial.where(
                (ahead & _low_bits(trial, "b32")).apply("popc") < count, position
            )
        return (31 - position).where(down, position).where(count <= ahead.apply("popc"), -1)

    op.compute(find, op.required(("b32",)), "b32", "u32", "s32")


def _field_bounds(kind: str, position: Value, length: Value) -> tuple[Value, Value]:
    """A GPU reads only the low byte of each, but all of it for 64-bit fields."""
    return (position & 0xFF, length & 0xFF) if type_bits(kind) == 32 else (position, length)


@action("bfe")
def _extract_field(op: Op) -> None:
    kind = op.required(_FIELD_TYPES)

    def extract(a: Value, position: Value, length: Value) -> Value:
        position, length = _field_bounds(kind, position, length)
        spare = a.bits - length.min(a.bits)
        return a >> position << spare >> spare

    op.compute(extract, kind, kind, "u32", "u32")


@action("bfi")
def _insert_field(op: Op) -> None:
    kind = op.required(("b32", "b64"))

    def insert(field: Value, into: Value, position: Value, length: Value) -> Value:
        position, length = _field_bounds(kind, position, length)
        mask = _low_bits(length, kind) << position
        return into & ~mask | field << position & mask

    op.compute(insert, kind, kind, kind, "u32", "u32")


@action("szext")
def _extend(op: Op) -> None:
    limited, kind = _limited(op), op.required(("u32", "s32"))
    op.compute(lambda a, width: a << (spare := 32 - limited(width)) >> spare, kind, kind, "u32")


@action("bmsk")
def _mask(op: Op) -> None:
    limited, kind = _limited(op), op.required(("b32",))
    op.compute(lambda start, width: _low_bits(limited(width), kind) << limited(start), *[kind] * 3)


@action("prmt")
def _permute(op: Op) -> None:
    kind, mode = op.required(("b32",)), op.choice(_PERMUTATIONS)
    selectors = sum(each << 16 * at for at, each in enumerate(_PERMUTATIONS.get(mode, ())))

    def permute(a: Value, b: Value, control: Value) -> Value:
        both, chosen = joined([a, b]), []
        if mode:
            control = both.like(selectors) >> ((control & 3) << 4)
        for shift in (0, 4, 8, 12):
            if control.register.constant is None or control.register.special:
                selector = control >> shift
                byte = (both >> ((selector & 7) << 3)).to("s8")
                chosen.append((byte >> 7).where(selector & 8, byte))
            else:  # As it nearly always is, and this takes a third of the operations.
                known = control.register.constant >> shift
                byte = (both >> 8 * (known & 7)).to("s8")
                chosen.append(byte >> 7 if known & 8 else byte)
        return joined(chosen)

    op.compute(permute, *[kind] * 4)
