"""Host arrays that refuse the assignments that NumPy would wrap or truncate."""

from __future__ import annotations

import ctypes
import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import IllegalArgumentException
from .._checks import refusal, shown

Array = NDArray[Any]
DType = np.dtype[Any]
C_STRUCTS = (ctypes.Structure, ctypes.Union)
# By the target's kind: the kinds that it takes, and their name.
_SOURCES = {
    "b": ("biu", "a boolean"),
    "i": ("biu", "an integer"),
    "u": ("biu", "an integer"),
    "f": ("biuf", "a real number"),
    "c": ("biufc", "a number"),
}


def convert(value: Any, dtype: DType, what: str = "item") -> Array:
    """Return `value` as an array of `dtype`. Floats round to nearest; nothing else may change."""
    if isinstance(value, np.ma.MaskedArray):
        raise IllegalArgumentException(f"{what} cannot hold a mask; assign array.filled()")
    if dtype.names is not None:
        return _records(value, dtype, what)
    kinds, wanted = _SOURCES.get(dtype.kind, (dtype.kind, str(dtype)))
    try:
        source = np.asarray(value)
    except ValueError:
        raise refusal(what, "a number or a rectangular host array", value) from None
    if not isinstance(value, np.ndarray) and source.dtype.kind in "Of":
        source = _large_integers(value, source, dtype, what)
    if source.size and source.dtype.kind not in kinds:
        raise refusal(f"each value of {what} ({dtype})", wanted, value)
    with np.errstate(all="ignore"):
        result = source.astype(dtype, copy=False)
    if result is not source and result.size:
        inexact = dtype.kind in "fc"
        lost = np.isfinite(source) & ~np.isfinite(result) if inexact else result != source
        if lost.any():
            raise _overflow(source[lost][0].item(), dtype, what)
    return result


def _large_integers(value: Any, source: Array, dtype: DType, what: str) -> Array:
    """NumPy makes objects or floats of Python integers that are beyond int64."""
    if dtype.kind in "fc" and source.dtype.kind == "f":
        return source
    numbers = np.array(value, object)
    kinds = (int, float) if dtype.kind in "fc" else int
    if not all(isinstance(number, kinds) for number in numbers.flat):
        return source
    try:
        wide = {"i": "i8", "u": "u8"}.get(dtype.kind, "f8")
        if wide != "u8" or (numbers >= 0).all():
            return numbers.astype(wide)
    except OverflowError:
        pass
    raise _overflow(value, dtype, what)


def _overflow(value: object, dtype: DType, what: str) -> IllegalArgumentException:
    return IllegalArgumentException(
        f"{what} holds {dtype}, which {shown(value)} does not fit; use a wider type, or astype() "
        "if you mean it to wrap"
    )


def _records(value: Any, dtype: DType, what: str) -> Array:
    names = dtype.names or ()
    if type(value) is int and value == 0:  # NumPy's way to clear records.
        return np.zeros((), dtype)
    if isinstance(value, (*C_STRUCTS, ctypes.Array)):
        whole = np.frombuffer(bytes(value), np.dtype(type(value)))
        value = whole[0]
    if isinstance(value, list):
        rows = [shaped(_records(row, dtype, what), (), f"each record of {what}") for row in value]
        return np.array(rows, dtype)
    if isinstance(value, np.ndarray | np.void) and value.dtype.names == names:
        if value.dtype == dtype:
            return np.asarray(value)
        result, fields = np.zeros(value.shape, dtype), [value[name] for name in names]
    elif isinstance(value, tuple) and len(value) == len(names):
        result, fields = np.zeros((), dtype), list(value)
    else:
        raise refusal(what, f"tuples or records of ({', '.join(names)})", value)
    for name, field in zip(names, fields, strict=True):
        target, label = result[name], f"{what}[{name!r}]"
        target[...] = shaped(convert(field, target.dtype, label), target.shape, label)
    return result


def shaped(array: Array, shape: tuple[int, ...], what: str = "item") -> Array:
    if array.shape != shape:
        raise IllegalArgumentException(
            f"{what} has shape {shape} but was given shape {array.shape}; match it, or assign to "
            "a slice to fill or broadcast"
        )
    return array


@functools.lru_cache(maxsize=256)
def _safe_range(dtype: DType, integer: bool) -> tuple[float, float]:
    if dtype.kind in "iu" and integer:
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    most = float(np.finfo(dtype).max) if dtype.kind == "f" else -1
    return -most, most


def _is_safe(value: Any, dtype: DType) -> bool:
    """Spare plain numbers the conversion, so that element-wise loops stay quick."""
    if type(value) not in (int, float) or dtype.hasobject:
        return dtype.hasobject
    low, high = _safe_range(dtype, type(value) is int)
    return bool(low <= value <= high)


class Mirror(np.ndarray[Any, DType]):
    """An array whose assignments go through `convert`. Arithmetic on it gives plain arrays."""

    def __setitem__(self, key: Any, value: Any) -> None:
        # The key may name a field.
        dtype = self.dtype if self.dtype.names is None else self[key].dtype
        super().__setitem__(key, value if _is_safe(value, dtype) else convert(value, dtype))

    def fill(self, value: Any) -> None:
        self[...] = value

    def __array_wrap__(self, array: Any, context: Any = None, scalar: Any = None, /) -> Any:
        if array is self:  # As after `+=`.
            return self
        return array[()] if array.ndim == 0 else array.view(np.ndarray)

    def __repr__(self) -> str:
        return repr(self.view(np.ndarray))


class Record(np.void):  # type: ignore[misc]  # Final in the stubs, but np.record does the same.
    """One struct in a `Mirror`, which it views."""

    def __getitem__(self, key: Any) -> Any:
        field = super().__getitem__(key)
        return field.view(Mirror) if isinstance(field, np.ndarray) else field

    def __setitem__(self, key: Any, value: Any) -> None:
        super().__setitem__(key, convert(value, self.dtype[key].base, f"item[{key!r}]"))


def guarded(array: Array) -> Array:
    """Return a view of `array` in which every assignment is checked."""
    return array.view(_with_records(array.dtype), Mirror)


def _with_records(dtype: DType) -> DType:
    if dtype.shape:
        return np.dtype((_with_records(dtype.base), dtype.shape))
    if dtype.fields is None:
        return dtype
    fields = {name: dtype.fields[name] for name in dtype.names or ()}
    layout: Any = {
        "names": list(fields),
        "formats": [_with_records(field[0]) for field in fields.values()],
        "offsets": [field[1] for field in fields.values()],
        "itemsize": dtype.itemsize,
    }
    return np.dtype((Record, np.dtype(layout)))
