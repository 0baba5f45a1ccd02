"""What a kernel method's annotations mean, and which real parameters they suit."""

from __future__ import annotations

import re
import types
import typing
from typing import Any

import numpy as np

from .. import IllegalArgumentException, KernelParameter
from .._checks import instance, refusal
from ._variables import GpuVbl

_WORD = "int64 or pointer"
_REALS = {"float16": "__half", "bfloat16": "__nv_bfloat16", "float32": "float", "float64": "double"}
_INTEGER = re.compile(r"u?int(8|16|32|64)|bool")
_SIZED = tuple(np.dtype(code).type for code in "bBhHiIlLqQefd")
# By a pattern of the binding's type names: the element of the array that holds such values.
# No variable holds halves, so their bits will do.
_ELEMENTS = {
    r"u?int8|bool|u?char[1-4]": np.int8,
    r"u?int16|u?short[1-4]|b?float16|half2|bfloat162": np.int16,
    r"u?int32|u?int[1-4]|dim3": np.int32,
    r"u?int64|u?(long){1,2}[1-4](_\d+a)?": np.int64,
    r"float32|float[1-4]|complex64": np.float32,
    r"float64|double[1-4](_\d+a)?|complex128": np.float64,
}


class Number:
    """A parameter passed by value, whose range the launch checks against `c_type`."""

    def __init__(self, kind: type, real: KernelParameter, label: str) -> None:
        self._label, self._boolean = label, kind in (bool, np.bool_)
        known = "int64" if real.type == _WORD else real.type
        if kind is int or self._boolean:
            name = known or f"int{8 * real.size}"
            fits = bool(_INTEGER.fullmatch(name))
        elif kind is float:
            # Two bytes alone could be a half or a bfloat16.
            name = known or {4: "float32", 8: "float64"}.get(real.size, "")
            fits = name in _REALS
        else:
            name = np.dtype(kind).name
            # Without PTX, an enum shows only its name.
            opaque = known is None or not (_element(known) or known.endswith(("*", "pointer")))
            same = opaque or str(known).removeprefix("u") == name.removeprefix("u")
            fits = same and np.dtype(kind).itemsize == real.size
        if not fits:
            raise _mismatch(label, kind, real)
        self.c_type = _REALS.get(name, name if name == "bool" else f"{name}_t")

    def argument(self, value: object) -> object:
        if self._boolean and not isinstance(value, bool | np.bool_):
            raise refusal(self._label, "True or False", value)
        return value


class Pointer:
    """A parameter that takes a variable."""

    def __init__(self, hint: Any, optional: bool, real: KernelParameter, label: str) -> None:
        self._kind: type[GpuVbl] = typing.get_origin(hint) or hint
        self._optional, self._real, self._label = optional, real, label
        inner = next(iter(typing.get_args(hint)), None)
        self._held = inner if isinstance(inner, type) and inner is not Any else None
        if not _points_to(real, self._kind):
            raise _mismatch(label, self._kind, real)
        # Numbers are checked here, because an unsigned pointer must take Java's signed arrays.
        # "auto" leaves the type as it is, and so leaves structs and plain chars to the launch.
        pointee = _pointee(real)
        is_ours = _element(pointee) and pointee != "int8" and self._kind._pointee is not np.void
        self.c_type = "void*" if is_ours or not str(real.type).endswith("*") else "auto"

    def argument(self, value: object) -> object:
        if value is None and self._optional:
            return None
        variable = instance(value, self._kind, self._label)
        # An annotation such as GpuArray leaves the element's type to each call.
        if type(variable) is not self._kind and not _points_to(self._real, type(variable)):
            raise refusal(self._label, f"a variable that suits {self._real}", variable)
        if self._held and not variable._elements.are(self._held):
            raise refusal(self._label, f"a variable of {self._held.__name__}", variable)
        return variable._pointer()


def interpret(hint: Any, real: KernelParameter, label: str) -> Number | Pointer:
    """Return the rule for an annotation, or raise if it does not suit the kernel's parameter."""
    inner, optional = hint, False
    if typing.get_origin(hint) in (typing.Union, types.UnionType):
        choices = [each for each in typing.get_args(hint) if each is not types.NoneType]
        if len(choices) == 1:
            inner, optional = choices[0], True
    kind = typing.get_origin(inner) or inner
    if isinstance(kind, type) and issubclass(kind, GpuVbl):
        return Pointer(inner, optional, real, label)
    if isinstance(hint, type) and hint in (int, float, bool, np.bool_, *_SIZED):
        return Number(hint, real, label)
    wanted = "annotated with int, float, bool, a NumPy number type or a variable's class"
    raise refusal(label, wanted, hint)


def _element(name: str) -> type | None:
    """Return None for a struct, and for any other name that tells nothing."""
    return next((kind for names, kind in _ELEMENTS.items() if re.fullmatch(names, name)), None)


def _pointee(real: KernelParameter) -> str:
    return str(real.type).rstrip("*")


def _points_to(real: KernelParameter, kind: type[GpuVbl]) -> bool:
    if real.type in (None, "pointer", "void*", _WORD):
        return real.size == 8
    pointee = _pointee(real)
    depth = len(str(real.type)) - len(pointee)
    if not depth or kind._depth not in (None, depth):
        return False
    if kind._pointee is None or pointee == "int8":  # As in C, a char may stand for anything.
        return True
    if kind._pointee is np.void:  # Structs suit a vector too.
        return not (pointee in ("float32", "float64") or _INTEGER.fullmatch(pointee))
    return _element(pointee) in (None, kind._pointee)


def _mismatch(label: str, kind: type, real: KernelParameter) -> IllegalArgumentException:
    return IllegalArgumentException(
        f"{label} is annotated {kind.__name__}, but the kernel's parameter is {real}; annotate "
        "it as the kernel's source declares it"
    )
