"""Correctly rounded floating-point arithmetic, in every format."""

import functools
import itertools

from differential.instruction import each
from differential.values import FORMATS, crossed

ROUND = "{.rn,.rz,.rm,.rp}"
ANY_ROUND = "{,.rn,.rz,.rm,.rp}"


def _hard_pairs(f):
    """Ties, near ties, cancellation, and results on either side of the least normal number."""
    half_ulp = f.power(-f.fraction - 1)
    rows = list(itertools.product([f.one, f.one + 1], [half_ulp - 1, half_ulp + 1, half_ulp >> 1]))
    rows += [(f.one + 3, f.encode(1.5)), (f.one + 1, f.one + 2), (3, f.encode(0.5))]
    rows += [(3, f.encode(2)), (5, f.encode(2)), (2 * f.normal - 1, f.encode(0.5))]
    rows += [(2 * f.normal - 1, f.encode(2)), (f.normal + 1, f.one - 2), (f.normal + 2, f.one - 3)]
    rows += [(f.normal + 1, f.one + 2), (f.infinity - 2, f.one + 1), (f.infinity - 1, f.one - 1)]
    rows += zip(f.scattered(8, 1, 1 - f.bias, 4 - f.bias), f.scattered(8, 2, -5, 5), strict=True)
    return [(a, b ^ sign) for sign in (0, f.sign) for a, b in rows]


def _hard_triples(f):
    """Sums that come out differently if the product, or a wider sum, is rounded first."""
    one, half_ulp, tie = f.one, f.power(-f.fraction - 1), f.encode(1.5)
    rows = [(one + odd, tie, tiny) for odd in (1, 3) for tiny in (0, 1, f.normal)]
    rows += [(one + 1, half_ulp - 2, one + odd) for odd in (0, 1)]
    rows += [(one + 1, one + 1, one + 2), (one + 1, one - 1, one), (one, one, one)]
    rows += [(f.infinity - 1, f.encode(2), f.infinity - 1), (f.infinity - 1, one, 1)]
    rows += [(f.normal, half_ulp, f.normal), (f.normal, half_ulp - f.normal, f.normal)]
    rows += [(f.normal, f.normal, f.normal), (f.normal + 1, one - 2, 0), (1, f.encode(0.5), 1)]
    rows += [(f.normal + 1, f.encode(0.5), 1), (2 * f.normal - 1, f.encode(0.5), 0)]
    rows += itertools.permutations([f.quiet | 1, f.quiet | 2, f.infinity | 3])
    rows += itertools.permutations([f.quiet | 1, f.quiet | 2, one])
    signs = list(itertools.product((0, f.sign), repeat=2))
    return [(a ^ s, b, c ^ t) for s, t in signs for a, b, c in rows]


@functools.cache
def _rows(name):
    f = FORMATS[name.removesuffix("x2")]

    def rows(*kinds):
        hard = (_hard_pairs if len(kinds) == 2 else _hard_triples)(f)
        if name.endswith("x2"):
            hard = [
                tuple(low | high << 16 for low, high in zip(*lanes, strict=True))
                for lanes in zip(hard, reversed(hard), strict=True)
            ]
        return crossed(*kinds) + hard

    return rows


def _moderate(kind):
    return [(x,) for x in (*kind.paired, *kind.random, *kind.alone[::5])]


def _arithmetic(patterns, name, operands):
    patterns = " ".join(f"{pattern}.{name}" for pattern in patterns.split())
    return each(patterns, "T", operands, rows=_rows(name))


def cases():
    for name, ftz, sat in ("f32", "{,.ftz}", "{,.sat}"), ("f64", "", ""):
        binary = f"{{add,sub,mul}}{ANY_ROUND}{ftz}{sat} div{ROUND}{ftz}"
        yield from _arithmetic(binary, name, "T T")
        yield from _arithmetic(f"{{fma,mad}}{ROUND}{ftz}{sat}", name, "T T T")
        yield from each(f"{{rcp,sqrt}}{ROUND}{ftz}.{name}", "T", "T", rows=_moderate)
    for name in "f16", "f16x2":
        yield from _arithmetic("{add,sub,mul}{,.rn}{,.ftz}{,.sat}", name, "T T")
        yield from _arithmetic("fma.rn{,.ftz}{,.sat,.relu}", name, "T T T")
    for name in "bf16", "bf16x2":
        yield from _arithmetic("{add,sub,mul}{,.rn}", name, "T T")
        yield from _arithmetic("fma.rn{,.relu}", name, "T T T")
    flushable = ["{,.ftz}@.{f32,f16,f16x2}", "@.{bf16,bf16x2}"]
    for types in flushable:
        yield from each("{abs,neg}" + types.replace("@", ""), "T", "T", rows=_moderate)
        yield from each("{min,max}" + types.replace("@", "{,.NaN}{,.xorsign.abs}"), "T", "T T")
    yield from each("{abs,neg}.f64", "T", "T", rows=_moderate)
    yield from each("{min,max}.f64", "T", "T T")
