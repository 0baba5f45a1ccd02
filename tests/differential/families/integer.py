"""Integer arithmetic, with and without the carry flag."""

import itertools

from differential.instruction import each, spellings
from differential.values import KINDS, crossed, listed

INTS = "{s,u}{16,32,64}"
NEAR_24_BITS = listed(32, [0, 1, -1, 0x7FFFFF, 0x800000, 0xFFFFFF, 0x1000001, 0x89ABCDEF])
BYTES = listed(32, [0, -1, 0x7F7F7F7F, 0x80808080, 0x80007FFF, 0x01FF807F, 0x89ABCDEF])


def _defined_quotients(a, b):
    overflow = (1 << a.bits - 1, (1 << a.bits) - 1)
    short_divisors = [(x, x >> a.bits // 2 + i % 5 | 1) for i, x in enumerate(a.random[:16])]
    return [row for row in crossed(a, b) if row[1] and row != overflow] + short_divisors


def _zero_divisors(a, _):
    return [(x, 0) for x in a.paired]


def _overflowing_quotient(a, _):
    return [(1 << a.bits - 1, (1 << a.bits) - 1)]


def arithmetic():
    yield from each(f"{{add,sub,min,max,mul.lo,mul.hi}}.{INTS} {{add,sub}}.sat.s32", "T", "T T")
    yield from each("{add,min,max}.{s,u}16x2 {min,max}.relu.{s32,s16x2}", "T", "T T")
    yield from each(f"{{mad.lo,mad.hi,sad}}.{INTS} mad.hi.sat.s32", "T", "T T T")
    for narrow, wide in (16, "b32"), (32, "b64"):
        yield from each(f"mul.wide.{{s,u}}{narrow}", wide, "T T")
        yield from each(f"mad.wide.{{s,u}}{narrow}", wide, f"T T {wide}")
    yield from each("mul24.{lo,hi}.{s,u}32", "T", [NEAR_24_BITS] * 2)
    yield from each("mad24.{lo,hi}.{s,u}32 mad24.hi.sat.s32", "T", [*[NEAR_24_BITS] * 2, "T"])
    yield from each("{abs,neg}.s{16,32,64}", "T", "T")
    yield from each("{dp4a,dp2a.lo,dp2a.hi}.{s,u}32.{s,u}32", "T", [BYTES, BYTES, "T"])
    yield from each(f"{{div,rem}}.{INTS}", "T", "T T", rows=_defined_quotients)
    # The manual leaves these two to the machine.
    yield from each(f"{{div,rem}}.{INTS}", "T", "T T", note="by-zero", rows=_zero_divisors)
    yield from each(
        "{div,rem}.s{16,32,64}", "T", "T T", note="overflow", rows=_overflowing_quotient
    )
    yield from each(
        f"{{add,mul.hi,min,div}}.{INTS}", "T T", "T", "OP d, a, -3; OP d1, a, 0x7f;", "immediate"
    )


def _with_carry(*kinds):
    *operands, _ = kinds
    return [(*row, carry) for carry in (0, 1) for row in crossed(*operands)]


def _triples(*kinds):
    top = 1 << kinds[0].bits - 1
    return list(itertools.product([0, 1, top, 2 * top - 1], repeat=len(kinds)))


def carries():
    types, flag = "{s,u}{32,64}", "addc.u32 d1, 0, 0;"
    borrow = "subc.u32 d1, 0, 0;"
    yield from each(f"add.cc.{types}", "T b32", "T T", f"OP d, a, b; {flag}")
    yield from each(f"sub.cc.{types}", "T b32", "T T", f"OP d, a, b; {borrow}")
    yield from each(f"mad.{{lo,hi}}.cc.{types}", "T b32", "T T T", f"OP d, a, b, c; {flag}")
    # Without .cc, the flag that is read back is the one that went in.
    bit = listed(32, [0, 1])
    for patterns, operands, body in [
        ("addc", "T T", f"add.cc.u32 r0, c, -1; OP d, a, b; {flag}"),
        ("subc", "T T", f"sub.cc.u32 r0, 0, c; OP d, a, b; {borrow}"),
        ("madc.{lo,hi}", "T T T", f"add.cc.u32 r0, e, -1; OP d, a, b, c; {flag}"),
    ]:
        kinds = [*operands.split(), bit]
        yield from each(f"{patterns}{{,.cc}}.{types}", "T b32", kinds, body, rows=_with_carry)
    for first, second, third in itertools.product(spellings("add sub"), repeat=3):
        body = f"OP d, a, b; {second}c.cc.T d1, c, e; {third}c.T d2, a, c;"
        note = f"{second}c-{third}c"
        yield from each(f"{first}.cc.u{{32,64}}", "T T T", "T T T T", body, note, rows=_triples)
    product = (
        "mul.lo.T d, a, c; mul.hi.T d1, a, c; OP d1, a, e, d1; madc.hi.T d2, a, e, 0; "
        "OP d1, b, c, d1; madc.hi.cc.T d2, b, c, d2; addc.T d3, 0, 0; "
        "OP d2, b, e, d2; madc.hi.T d3, b, e, d3;"
    )
    yield from each("mad.lo.cc.u{32,64}", "T T T T", "T T T T", product, "product", rows=_triples)
    guarded = f"add.cc.u32 r0, a, a; mov.b32 d, 0; @c OP d, a, b; {flag}"
    yield from each("add.cc.u32", "T T", ["T", "T", KINDS["pred"]], guarded, "guarded")


def video():
    lanes, types = (
        [BYTES, BYTES, listed(32, [0, 0x89ABCDEF])],
        "{s32.s32.s32,u32.u32.u32,u32.s32.u32}",
    )
    operations = "{vadd,vsub,vavrg,vabsdiff,vmin,vmax}"
    yield from each(f"{operations}{{2,4}}.{types}{{,.sat,.add}}", "b32", lanes)
    yield from each("vset{2,4}.{s32.s32,u32.u32}.{eq,ne,lt,le,gt,ge}{,.add}", "b32", lanes)


def cases():
    yield from video()
    yield from arithmetic()
    yield from carries()
