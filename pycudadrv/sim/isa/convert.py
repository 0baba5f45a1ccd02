"""cvt, between all the integer and floating-point types."""

from __future__ import annotations

import functools

import numpy as np

from ..datatypes import INTEGERS, Array, DType, dtype_of
from ..frame import Action
from ..op import Op
from . import exact
from .formats import F32, F64, FORMATS, TO_INTEGER, Format, format_of, relu, saturate
from .real import QUIET, propagate
from .table import Function, action, columns, pack, pairwise

_WHOLE = (*INTEGERS, "u8", "s8")
_PAIRS = ("f16x2", "bf16x2", "e4m3x2", "e5m2x2")
_REALS = ("f16", "bf16", "tf32", "f32", "f64", *_PAIRS)
#: The register type of those that are not one.
_HELD_AS = {"tf32": "b32", "e4m3x2": "b16", "e5m2x2": "b16"}
_WHOLE_MODES = {mode + "i": function for mode, function in TO_INTEGER.items()}
_PACKED = ("u16", "s16", "u8", "s8", "u4", "s4", "u2", "s2")


@action("cvt")
def _convert(op: Op) -> Action:
    if op.flag("pack"):
        return _pack_integers(op)
    result, kind = (op.required((*_WHOLE, *_REALS)) for _ in range(2))
    arity, plain = 1, not (result in _PAIRS or kind in _PAIRS)
    if kind in _WHOLE and result in _WHOLE:
        function = _clamp(dtype_of(kind), dtype_of(result)) if op.flag("sat") else lambda a: a
    elif kind in _WHOLE and plain:
        function = _from_integer(op, FORMATS[result])
    elif result in _WHOLE and plain:
        function = _to_integer(op, FORMATS[kind], dtype_of(result))
    elif kind in _WHOLE or result in _WHOLE:
        raise op.unsupported()
    else:
        function = single = _between_reals(op, format_of(kind), format_of(result))
        if kind in _PAIRS:
            function = pairwise(single, format_of(kind).dtype)
        elif result in _PAIRS:
            function, arity = (lambda high, low: pack(columns(single(low), single(high)))), 2
    return op.compute(function, _HELD_AS.get(result, result), *[_HELD_AS.get(kind, kind)] * arity)


def _clamp(source: DType, result: DType) -> Function:
    had, wanted = np.iinfo(source), np.iinfo(result)
    low, high = source.type(max(had.min, wanted.min)), source.type(min(had.max, wanted.max))
    return lambda a: np.clip(a, low, high)


def _from_integer(op: Op, form: Format) -> Function:
    mode, clamps = op.choice(TO_INTEGER, "rn"), op.flag("sat")
    op.flag("ftz")  # No integer is subnormal.

    def convert(a: Array) -> Array:
        wide = a.astype(np.float64)
        if a.dtype.itemsize == 8 and (mode != "rn" or form is not F64):
            nearest, error = exact.two_sum((a >> 32) * 2.0**32, (a & 0xFFFFFFFF) * 1.0)
            rounding = exact.directed(nearest, error, mode) if form is F64 else None
            wide = exact.to_odd(nearest, error) if rounding is None else rounding
        wide = saturate(wide) if clamps else wide
        return wide if form is F64 else form.narrow(wide, mode)

    return convert


def _to_integer(op: Op, form: Format, result: DType) -> Function:
    whole, flushes = _WHOLE_MODES[op.required(_WHOLE_MODES)], op.flag("ftz") and form is F32
    op.flag("sat")  # It always does.
    limits, bits = np.iinfo(result), 8 * result.itemsize
    beyond = float(limits.max + 1)
    for_nan = np.array([1 << bits - 1 if form is F64 or bits == 64 else 0], np.uint64).astype(
        result
    )

    def convert(a: Array) -> Array:
        wide = whole(form.widen(form.flush(a) if flushes else a))
        fits = wide < beyond
        value = np.maximum(wide, float(limits.min)).astype(result)
        if fits.all():
            return value
        return np.where(fits, value, np.where(wide != wide, for_nan, result.type(limits.max)))

    return convert


def _between_reals(op: Op, source: Format, result: Format) -> Function:
    if not op.modifiers and source is result and source in (F32, F64):
        return lambda a: a
    if not op.modifiers and (source.name, result.name) == ("bf16", "f32"):
        return source.numbers
    if result.name == "tf32" and op.flag("rna"):
        return functools.partial(_tf32_ties_away, finite=op.flag("satfinite"))
    whole, mode = _WHOLE_MODES.get(op.choice(_WHOLE_MODES)), op.choice(TO_INTEGER, "rn")
    clamp = saturate if op.flag("sat") else relu if op.flag("relu") else None
    flushes, finite = op.flag("ftz"), op.flag("satfinite")
    flushes_input = flushes and source is F32 and result.name != "f16"

    def convert(a: Array) -> Array:
        wide = source.widen(F32.canonical(F32.flush(a)) if flushes_input else a)
        wide = whole(wide) if whole else wide
        if flushes and result is F32:
            wide = result.flush_result(wide, mode)
        wide = clamp(wide) if clamp else wide
        if result is F64:
            return propagate(wide, wide)
        narrow = result.narrow(wide, mode, finite)
        return _keep_payload(wide, narrow, result) if source is F64 else narrow

    return convert


def _keep_payload(wide: Array, narrow: Array, form: Format) -> Array:
    """A float64 NaN keeps its sign and the top of its payload."""
    if not (invalid := wide != wide).any():
        return narrow
    bits, fraction = wide.view(np.uint64) | QUIET, (1 << form.fraction_bits) - 1
    payload = bits >> 52 - form.fraction_bits & fraction
    nan = (bits >> 63) * form.sign | form.nan & ~fraction | payload
    return np.where(invalid, nan.astype(form.raw), narrow.view(form.raw)).view(form.dtype)


def _tf32_ties_away(a: Array, finite: bool) -> Array:
    """A GPU does this with integers, which shows in its NaNs."""
    unit, bits = 1 << 13, a.view(np.uint32)
    rounded = np.where(np.isfinite(a), bits + unit // 2, bits) & 0xFFFFE000
    return np.where(np.isfinite(rounded.view(np.float32)), rounded, rounded - unit * finite)


def _pack_integers(op: Op) -> Action:
    op.required(("sat",))
    kind, source = op.required(_PACKED), op.required(("s32",))
    bits, has_rest = int(kind[1:]), op.flag("b32")
    low = -(1 << bits - 1) if kind[0] == "s" else 0

    def convert(a: Array, b: Array, rest: Array | int = 0) -> Array:
        upper, lower = (np.clip(x, low, low + (1 << bits) - 1) & (1 << bits) - 1 for x in (a, b))
        return upper << bits | lower | (rest << 2 * bits)

    return op.compute(convert, "u32", *[source] * (2 + has_rest))
