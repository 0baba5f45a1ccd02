"""Operand values, as bit patterns. Only exact arithmetic makes them, so every host agrees."""

import functools
import itertools
import math
from typing import NamedTuple

import numpy as np


def noise(count, seed, bits=64):
    """Pseudo-random uint64 values below 2**bits, from the SplitMix64 finalizer."""
    x = (np.arange(1, count + 1, dtype=np.uint64) + np.uint64(seed << 32)) * np.uint64(
        0x9E3779B97F4A7C15
    )
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        x = (x ^ x >> np.uint64(shift)) * np.uint64(factor)
    return (x ^ x >> np.uint64(31)) >> np.uint64(64 - bits)


class Format:
    """A binary floating-point format and its landmarks."""

    def __init__(self, exponent_bits, fraction_bits):
        self.fraction = fraction_bits
        self.bits = 1 + exponent_bits + fraction_bits
        self.bias = (1 << exponent_bits - 1) - 1
        self.sign = 1 << self.bits - 1
        self.normal = 1 << fraction_bits
        self.one = self.bias << fraction_bits
        self.infinity = self.sign - self.normal
        self.quiet = self.infinity | self.normal >> 1

    def encode(self, x):
        """Round the magnitude of `x` towards zero."""
        significand, exponent = math.frexp(abs(x))
        whole, field = int(math.ldexp(significand, self.fraction + 1)), exponent - 1 + self.bias
        bits = whole + (field - 1 << self.fraction) if field > 0 else whole >> 1 - field
        return (min(bits, self.infinity - 1) if x else 0) | self.sign * (x < 0)

    def decode(self, bits):
        """An array of patterns as float64; infinities and NaNs read as if they were finite."""
        magnitude = (bits & np.uint64(self.sign - 1)).astype(np.int64)
        field = np.maximum(magnitude >> self.fraction, 1)
        whole = (magnitude - (field - 1 << self.fraction)).astype(np.float64)
        value = np.ldexp(whole, (field - self.bias - self.fraction).astype(np.int32))
        return np.where(bits >= np.uint64(self.sign), -value, value)

    def power(self, exponent):
        return self.encode(math.ldexp(1, exponent))

    def both_signs(self, values):
        return [value | sign for sign in (0, self.sign) for value in values]

    def scattered(self, count, seed, low, high):
        """Values of either sign with exponents from `low` up to `high`."""
        return [
            x & (self.sign | self.normal - 1) | self.power(low + e % (high - low))
            for x, e in zip(
                noise(count, seed, self.bits).tolist(),
                noise(count, seed + 99).tolist(),
                strict=True,
            )
        ]


FORMATS = {"f16": Format(5, 10), "bf16": Format(8, 7), "f32": Format(8, 23), "f64": Format(11, 52)}


class Kind(NamedTuple):
    """What an operand may hold. The more operands are crossed, the shorter the list used."""

    bits: int  # 1 is a predicate.
    alone: tuple
    paired: tuple
    crowded: tuple
    random: tuple


RANDOM_ROWS = 16


def _distinct(values):
    return tuple(dict.fromkeys(values))


def listed(bits, values):
    """A kind that takes all of `values`, however many operands there are."""
    values = _distinct(value % (1 << bits) for value in values)
    picks = noise(4 * RANDOM_ROWS, len(values)).tolist()
    return Kind(bits, values, values, values, tuple(values[i % len(values)] for i in picks))


def _integers(bits):
    top, half = 1 << bits - 1, 1 << bits // 2
    crowded = [0, 1, -1, top - 1, top, half + 1, 0x89ABCDEF76F43281 >> 64 - bits]
    paired = [*crowded, 2, -2, 7, -7, top + 1, half - 1, half, top >> 1]
    alone = [*paired]
    for n in 7, 8, 15, 16, 31, 32:  # The limits of the narrower types.
        alone += [(1 << n) - 1, 1 << n, -(1 << n), -(1 << n) - 1]
    for precision in 8, 11, 24, 53:  # Ties in each float format, and a far bit that breaks them.
        for shift in {0, max(bits - precision - 2, 0)}:
            ties = [(1 << precision) + odd << shift for odd in (1, 3)]
            alone += [*ties, ties[0] + 1, ties[1] - 1, -ties[0], -ties[1]]
    alone += [65504, 65519, 65520]
    lists = [sorted(x % (1 << bits) for x in values) for values in (alone, paired, crowded)]
    return Kind(bits, *map(_distinct, lists), tuple(noise(4 * RANDOM_ROWS, bits, bits).tolist()))


def _conversion_landmarks():
    """Where some conversion rounds, saturates or leaves the normal range."""
    two = functools.partial(math.ldexp, 1)
    marks = [0.5, 1, 1.5, 2.5, 448, 464, two(23) + 1, two(52) + 1, two(63), two(64)]
    for n in 7, 8, 15, 16, 31, 32:
        marks += [two(n) - 0.5, two(n)]
    for fraction, bias in (2, 15), (3, 7), (7, 127), (10, 15), (23, 127):
        half, least = two(-fraction - 1), two(1 - bias)
        marks += [1 + half, 1 + 3 * half, (2 - half) * two(bias)]
        marks += [least * half, least * 3 * half, least * (1 - half), least * (1 - half / 2)]
    return marks


def _floats(f):
    nans = [f.quiet | 5, f.sign | f.quiet | 9, f.infinity | 3, f.sign | f.infinity | 17]
    largest = f.infinity - 1
    crowded = [0, f.sign, 1, f.normal | f.sign, f.one + 1, f.one - 1 | f.sign, largest]
    crowded += [f.infinity, f.infinity | f.sign, nans[0], nans[3]]
    paired = [*f.both_signs([0, 1, f.normal - 1, f.normal, f.one, largest, f.infinity]), *nans]
    paired += [f.normal + 1, f.one + 1, f.one - 1, f.encode(0.5), f.encode(-1.5), f.encode(3)]
    paired += [f.power(-f.fraction - 1), f.power(f.bias - f.fraction - 1)]  # Half an ulp of each.
    near = [max(f.encode(x) + step, 0) for x in _conversion_landmarks() for step in (-1, 0, 1)]
    alone = [*paired, f.quiet, f.sign - 1, *f.both_signs(near)]
    random = f.scattered(4 * RANDOM_ROWS, f.bits, -4, 4)
    return Kind(f.bits, *map(_distinct, (alone, paired, crowded, random)))


def _packed(kind):
    """Two lanes. Each runs through every value, beside a different one."""

    def pack(values):
        turned = values[3:] + values[:3]
        return tuple(low | high << kind.bits for low, high in zip(values, turned, strict=True))

    return Kind(2 * kind.bits, *map(pack, kind[1:]))


KINDS = {f"{sign}{bits}": _integers(bits) for sign in "bsu" for bits in (8, 16, 32, 64)}
KINDS |= {name: _floats(f) for name, f in FORMATS.items()}
KINDS |= {f"{name}x2": _packed(KINDS[name]) for name in ("s16", "u16", "f16", "bf16")}
KINDS["pred"] = listed(1, [0, 1])


def crossed(*kinds):
    """Rows of operands: every combination of the kinds' edge values, then pseudo-random ones."""
    edges = [kind[min(len(kinds), 3)] for kind in kinds]
    random = [
        kind.random[i * RANDOM_ROWS % len(kind.random) :][:RANDOM_ROWS]
        for i, kind in enumerate(kinds)
    ]
    return [*itertools.product(*edges), *zip(*random, strict=True)]
