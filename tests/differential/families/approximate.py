"""Approximate instructions, each within the error that the PTX manual allows it."""

import functools

from differential.instruction import each, spellings
from differential.tolerance import Tolerance
from differential.values import FORMATS, KINDS, crossed

F32 = FORMATS["f32"]


@functools.cache
def _within(name, low, high):
    """Edge values below 2**high, the non-finite ones, and a scatter from 2**low upwards."""
    f = FORMATS[name]
    limit = f.power(high) if high <= f.bias else f.infinity

    def rows(kind):
        edges = [x for x in kind.paired if not limit <= x & f.sign - 1 < f.infinity]
        return [(x,) for x in (*edges, *f.scattered(64, 5, low, high))]

    return rows


def _powers(kind):
    limits = [-150, -149, -140.5, -126.5, -126, -125.5, 10, 127, 127.5, 128, 1000]
    return _within("f32", -8, 7)(kind) + [(F32.encode(x),) for x in limits] + _far(kind)


def _far(kind):
    return [(x,) for x in F32.both_signs([F32.infinity - 1, F32.power(40)])]


def _logarithms(kind):
    near_one = [(x & F32.sign - 1,) for x in F32.scattered(32, 6, -1, 1)]
    return _within("f32", -126, 128)(kind) + near_one


def _divisions(huge):
    def rows(*kinds):
        low, high = F32.power(126), F32.infinity
        return [row for row in crossed(*kinds) if (low < row[1] & F32.sign - 1 < high) == huge]

    return rows


def _bounded(patterns, operands="T", note="", rows=crossed, **bounds):
    for spelling in spellings(patterns):
        tolerance = Tolerance(spelling.split(".")[-1], flushes=".ftz" in spelling, **bounds)
        yield from each(spelling, "T", operands, note=note, rows=rows, tolerance=tolerance)


def cases():
    f32, everywhere = "approx{,.ftz}.f32", _within("f32", -126, 128)
    yield from _bounded(f"div.{f32}", "T T", rows=_divisions(False), ulps=2)
    # The reciprocal of such a divisor vanishes, and the manual defines the quotient as zero.
    yield from _bounded(f"div.{f32}", "T T", "huge-divisor", _divisions(True), ulps=2)
    yield from _bounded("div.full{,.ftz}.f32", "T T", ulps=2)
    yield from _bounded(f"rcp.{f32}", rows=everywhere, ulps=1)
    yield from _bounded(f"sqrt.{f32}", rows=everywhere, relative=2**-23)
    yield from _bounded(f"rsqrt.{f32}", rows=everywhere, relative=2**-22.9)
    yield from _bounded(f"{{sin,cos}}.{f32}", rows=_within("f32", -6, 2), absolute=2**-20.5)
    yield from _bounded(f"{{sin,cos}}.{f32}", "T", "far", _within("f32", 2, 8), absolute=2**-14.7)
    yield from _bounded(f"lg2.{f32}", rows=_logarithms, absolute=2**-22, relative=2**-22)
    yield from _bounded(f"ex2.{f32}", rows=_powers, ulps=2)
    yield from _bounded("tanh.approx.f32", rows=_within("f32", -10, 5), relative=2**-11)

    # No bound is stated for doubles. The .ftz forms read and write the upper word alone, which
    # costs an ulp of 20 bits each way; the full form is the one behind CUDA's 1-ulp rsqrt.
    doubles = _within("f64", -1022, 1024)
    yield from _bounded("{rcp,rsqrt}.approx.ftz.f64", rows=doubles, ulps=2 << 32)
    yield from _bounded("rsqrt.approx.f64", rows=doubles, ulps=1)

    for lanes in "", "x2":
        half, brain = [KINDS[f"f16{lanes}"]], [KINDS[f"bf16{lanes}"]]
        yield from _bounded(f"ex2.approx.f16{lanes}", half, relative=2**-9.9)
        yield from _bounded(f"ex2.approx.ftz.bf16{lanes}", brain, relative=2**-7)
        yield from _bounded(f"tanh.approx.f16{lanes}", half, absolute=2**-10.987)
        yield from _bounded(f"tanh.approx.bf16{lanes}", brain, absolute=2**-8)
