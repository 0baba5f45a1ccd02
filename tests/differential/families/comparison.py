"""Comparison and selection."""

import itertools

from differential.instruction import each
from differential.values import listed

ORDERED = "eq,ne,lt,le,gt,ge"
FLOAT = f"{{{ORDERED},equ,neu,ltu,leu,gtu,geu,num,nan}}"
PLAIN = ["{eq,ne}@.b{16,32,64}", f"{{{ORDERED}}}@.s{{16,32,64}}"]
PLAIN += [f"{{{ORDERED},lo,ls,hi,hs}}@.u{{16,32,64}}", f"{FLOAT}{{,.ftz}}@.f32", f"{FLOAT}@.f64"]
BOOLEAN = "{and,or,xor}"


def _with_predicate(a, b, c):
    return list(itertools.product(a.crowded, b.crowded, c.crowded))


def setp():
    both = "OP d|d1, a, b;"
    for pattern in PLAIN:
        yield from each("setp." + pattern.replace("@", ""), "pred pred", "T T", both)
    yield from each(f"setp.{FLOAT}{{.f16,.ftz.f16,.bf16}}", "pred", "T T")
    yield from each(f"setp.{FLOAT}{{.f16,.ftz.f16,.bf16}}x2", "pred pred", "T T", both)
    # The operator is independent of the comparison, so a few comparisons stand for all.
    combined = f"setp.lt.{BOOLEAN}.{{s,u}}{{16,32,64}} setp.ne.{BOOLEAN}.b32 "
    combined += f"setp.{{gt,leu}}.{BOOLEAN}.{{f32,ftz.f32,f64,f16x2,ftz.f16x2,bf16x2}}"
    body = "OP d|d1, a, b, c; OP d2|d3, a, b, !c;"
    yield from each(combined, "pred pred pred pred", "T T pred", body, rows=_with_predicate)
    scalar = f"setp.{{gt,leu}}.{BOOLEAN}.{{f16,ftz.f16,bf16}}"
    yield from each(scalar, "pred", "T T pred", rows=_with_predicate)


def set_():
    # Every comparison for one type of result, then every type of result for one comparison.
    for pattern in PLAIN:
        yield from each("set." + pattern.replace("@", ".u32"), "D", "T T")
    yield from each(f"set.{FLOAT}.{{f16.f16,f16x2.f16x2,bf16x2.bf16x2}}", "D", "T T")
    yield from each(
        "set.ne.{s32,f32,f16,bf16}.{b,s,u}{16,32,64} set.ltu.{s32,f32,f16,bf16}.{f32,f64} "
        "set.ltu.ftz.{s32,f32,f16}.f32 set.ltu.{,ftz.}{s,u}{16,32}.f16 set.ltu.bf16.f16 "
        "set.ltu.{s,u}{16,32}.bf16 set.ltu.{,ftz.}{s,u}32.f16x2 set.ltu.{s,u}32.bf16x2 "
        "set.ltu.ftz.{f16.f16,f16x2.f16x2}",
        "D",
        "T T",
    )
    yield from each(
        f"set.lt.{BOOLEAN}.{{u32.s32,f32.f32,s32.f64,f16.f16,f16x2.f16x2,u32.bf16x2}}",
        "D D",
        "T T pred",
        "OP d, a, b, c; OP d1, a, b, !c;",
        rows=_with_predicate,
    )


def selection():
    yield from each("selp.{b,s,u}{16,32,64} selp.f{32,64}", "T", "T T pred")
    for bits in 16, 32, 64:
        # As floats, a signalling NaN and a subnormal, which selection must not touch.
        choices = [listed(bits, [0x7FF0_0001_7F80_0001]), listed(bits, [2])]
        types = f"{{b,s,u{',f' * (bits > 16)}}}{bits}"
        yield from each(f"slct.{types}.s32 slct{{,.ftz}}.{types}.f32", "D", [*choices, "T"])
    yield from each(
        "testp.{finite,infinite,number,notanumber,normal,subnormal}.f{32,64}", "pred", "T"
    )
    yield from each("copysign.f{32,64}", "T", "T T")


def cases():
    for family in setp, set_, selection:
        yield from family()
