"""cvt, between every pair of types."""

import itertools

from differential.instruction import each, spellings
from differential.values import FORMATS, KINDS, listed

INTS = list(spellings("{s,u}{8,16,32,64}"))
ROUND = "{.rn,.rz,.rm,.rp}"
TO_INTEGER = "{.rni,.rzi,.rmi,.rpi}"
LIMITS = listed(32, [0, 1, 3, 4, 7, 8, 15, 16, 127, 128, 255, 256, 32767, 32768, 65535, 65536])
LIMITS = listed(32, [*LIMITS.alone, -1, -2, -3, -8, -9, -128, -129, -32768, -32769, 1 << 31])


def _holds(target, source):
    spare = int(target[1:]) - int(source[1:])
    return spare >= 0 if target[0] == source[0] else target[0] == "s" and spare > 0


def _side_by_side(a, b, *rest):
    """Each operand runs through all its values, without the cost of a cross product."""
    others = [kind.random[0] for kind in rest]
    return [(x, y, *others) for x, y in zip(a.alone, reversed(b.alone), strict=True)]


def _every_byte(_):
    return [(x | (x + 77) % 256 << 8,) for x in range(256)]


def integers():
    for target, source in itertools.product(INTS, repeat=2):
        sat = "" if _holds(target, source) else "{,.sat}"
        yield from each(f"cvt{sat}.{target}.{source}", "D", "T")
    # In a wider register, a source is cut short and a result is extended as its own type is.
    for wide in "b16", "b32", "b64":
        narrow = [name for name in INTS if int(name[1:]) < int(wide[1:])]
        for target, source in itertools.product(narrow, repeat=2):
            yield from each(f"cvt.{target}.{source}", wide, wide, note=f"in-{wide}")
        for name in narrow:
            yield from each(f"cvt.rzi.{name}.f32 cvt.sat.{name}.s64", wide, "T", note=f"in-{wide}")
            yield from each(f"cvt.rn.f32.{name}", "D", wide, note=f"in-{wide}")
    yield from each("cvt.pack.sat.{s,u}16.s32", "T", [LIMITS] * 2, rows=_side_by_side)
    yield from each(
        "cvt.pack.sat.{s,u}{2,4,8}.s32.b32", "T", [LIMITS, LIMITS, "T"], rows=_side_by_side
    )


def mixed():
    for name, integer in itertools.product(FORMATS, INTS):
        if name == "bf16" and integer[1:] == "8":
            continue
        flags = {"f32": "{,.ftz}{,.sat}", "bf16": ""}.get(name, "{,.sat}")
        yield from each(f"cvt{TO_INTEGER}{flags}.{integer}.{name}", "D", "T")
        yield from each(f"cvt{ROUND}{flags}.{name}.{integer}", "D", "T")


def floats():
    for target, source in itertools.product(FORMATS, repeat=2):
        pair = {target, source}
        if target == source:
            rounding = "{,.rni,.rzi,.rmi,.rpi}"
        else:
            rounding = "" if KINDS[target].bits > KINDS[source].bits else ROUND
        flags = "{,.ftz}" * ("f32" in pair) + "{,.sat}" * ("bf16" not in pair)
        yield from each(f"cvt{rounding}{flags}.{target}.{source}", "D", "T")
    yield from each("cvt.{rn,rz}{.relu,.satfinite,.relu.satfinite}.{f16,bf16}.f32", "D", "T")
    yield from each(
        "cvt.{rn,rz}{,.relu}{,.satfinite}.{f16,bf16}x2.f32", "D", "T T", rows=_side_by_side
    )
    yield from each("cvt.rna{,.satfinite}.tf32.f32 cvt.{rn,rz}{,.relu}.tf32.f32", "b32", "T")
    narrow = "cvt.rn.satfinite{,.relu}.{e4m3,e5m2}x2"
    yield from each(f"{narrow}.f32", "b16", "T T", rows=_side_by_side)
    yield from each(f"{narrow}.f16x2", "b16", "T")
    yield from each("cvt.rn{,.relu}.f16x2.{e4m3,e5m2}x2", "D", "b16", rows=_every_byte)


def cases():
    for family in integers, mixed, floats:
        yield from family()
