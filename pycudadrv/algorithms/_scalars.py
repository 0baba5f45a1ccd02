"""Host values that travel with a launch."""

from __future__ import annotations

import math
import numbers
import operator
from typing import Any

import numpy as np

from .. import IllegalArgumentException
from .._checks import refusal, shown
from ._types import PLAIN, DType, kind_of, words

#: The C++ type of each of Python's numbers.
PYTHON: dict[type, DType] = {
    bool: np.dtype(np.bool_),
    int: np.dtype(np.int64),
    float: np.dtype(np.float64),
    complex: np.dtype(np.complex128),
}
_KINDS: dict[str, tuple[Any, str]] = {
    "f": (numbers.Real | np.bool_, "a real number"),
    "c": (numbers.Complex | np.bool_, "a number"),
}


def parameter_type(dtype: DType) -> str:
    """Return the type of a kernel's parameter that takes `argument(value, dtype)`."""
    return PLAIN.get(dtype) or f"::algorithms::Item<{dtype.itemsize}>"


def argument(value: object, dtype: DType, what: str) -> object:
    """Return `value` for a launch. Floats are rounded, and nothing else may change."""
    if dtype in PLAIN:
        return _exactly(value, dtype, what)
    holder = np.zeros((), dtype)
    holder[()] = _exactly(value, dtype, what)
    return holder.tobytes().ljust(4 * words(dtype), b"\0")


def _exactly(value: Any, dtype: DType, what: str) -> Any:
    if type(value) is dtype.type and value.dtype == dtype:
        return value
    if dtype.names:
        fields = value.item() if isinstance(value, np.void) and value.dtype.names else value
        if not isinstance(fields, tuple) or len(fields) != len(dtype.names):
            raise refusal(what, f"a tuple of the fields {', '.join(dtype.names)}", value)
        pairs = zip(fields, dtype.names, strict=True)
        return tuple(_exactly(each, dtype[name], f"{what}[{name!r}]") for each, name in pairs)
    if dtype.shape:
        if not isinstance(value, tuple | list | np.ndarray) or len(value) != dtype.shape[0]:
            raise refusal(what, f"a sequence of {dtype.shape[0]}", value)
        row = np.dtype((dtype.base, dtype.shape[1:]))
        return [_exactly(each, row, f"each of {what}") for each in value]
    if dtype.kind in "biu":
        return _integer(value, dtype, what)
    if kind_of(dtype) in _KINDS:
        return _inexact(value, dtype, what)
    try:
        converted = np.array(value).astype(dtype, casting="safe")
    except (TypeError, ValueError):
        raise refusal(what, f"a value that {dtype} holds", value) from None
    return converted[()]


def _integer(value: Any, dtype: DType, what: str) -> int:
    bits = 1 if dtype.kind == "b" else 8 * dtype.itemsize
    low = -(1 << bits - 1) if dtype.kind == "i" else 0
    try:
        number = int(value) if isinstance(value, np.bool_) else operator.index(value)
    except TypeError:
        raise refusal(what, f"an integer, to become {dtype}", value) from None
    if not low <= number < low + (1 << bits):
        raise _overflow(value, dtype, what)
    return number


def _inexact(value: Any, dtype: DType, what: str) -> Any:
    if type(value) in (int, float) and abs(value) < 65504 and dtype.itemsize > 1:  # It fits.
        return dtype.type(value)
    kinds, wanted = _KINDS[kind_of(dtype)]
    if isinstance(value, np.generic) and value.dtype.name == "bfloat16":
        value = value.item()
    if not isinstance(value, kinds):
        raise refusal(what, f"{wanted}, to become {dtype}", value)
    is_narrow = dtype.type.__module__ == "ml_dtypes"  # Which overflows without a word.
    try:
        with np.errstate(over="raise"):
            rounded = dtype.type(float(value) if is_narrow else value)
    except (OverflowError, FloatingPointError):
        raise _overflow(value, dtype, what) from None
    if is_narrow and math.isinf(rounded) and not math.isinf(value):
        raise _overflow(value, dtype, what)
    return rounded


def _overflow(value: object, dtype: DType, what: str) -> IllegalArgumentException:
    return IllegalArgumentException(
        f"{what} is {shown(value)}, which {dtype} cannot hold; use a wider type"
    )
