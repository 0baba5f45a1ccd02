"""The wording of refused arguments. None of this runs for a good launch."""

from __future__ import annotations

import ctypes
import reprlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._native import Slots
from . import narrow
from .arguments import Argument
from .signature import KernelParameter, KernelSignature
from .types import Kind

_CPP_INTEGERS = {1: "char", 2: "short", 4: "int", 8: "long long", 16: "__int128"}
_CPP_REALS = {2: "__half", 4: "float", 8: "double"}


class Refusal(Exception):
    """An argument does not suit its parameter; `fix` is None for the parameter's usual advice."""

    def __init__(self, fix: str | None = None) -> None:
        self.fix = fix


def count(signature: KernelSignature, args: Sequence[object]) -> str:
    plural = "s" * (len(signature) != 1)
    message = f"{signature} takes {len(signature)} argument{plural}, got {len(args)}"
    if len(args) == 1 and isinstance(args[0], list | tuple):
        message += "; unpack the list with *, or use Parameters"
    return message


def position(signature: KernelSignature, index: int) -> str:
    return f"{signature.name}: argument {index + 1}"


def closed(signature: KernelSignature, index: int) -> str:
    return (
        f"{position(signature, index)} is a buffer that was closed, or a view of memory that is "
        "gone; pass a live one"
    )


def argument(
    signature: KernelSignature, args: Sequence[object], index: int, refusal: Refusal
) -> str:
    parameter, given = signature[index], args[index]
    expected = str(parameter) if parameter.type else f"{parameter} of unknown type"
    fix = refusal.fix or _usual_fix(signature, args, index)
    return f"{position(signature, index)} is {expected} but got {describe(given)}; {fix}"


def describe(given: Any) -> str:
    if isinstance(given, Argument):
        return given._describe()
    if isinstance(given, np.generic) and narrow.is_narrow(given.dtype):
        return f"{given.dtype}({given})"
    if isinstance(given, np.ndarray):
        return f"a host array ({given.dtype}, shape {given.shape})"
    if isinstance(given, np.number):
        return f"np.{given.dtype}({given})"
    if isinstance(given, int) and given.bit_length() > 256:
        return f"an integer of {given.bit_length()} bits"
    if given is None or isinstance(given, int | float | complex):
        return repr(given)
    return f"the {type(given).__name__} {reprlib.repr(given)}"


def fix_for_stranger(given: object) -> str | None:
    """Return the advice for a value that no parameter takes, where there is a specific one."""
    if isinstance(given, np.ndarray) and given.ndim == 0:
        return "take its scalar with array[()]"
    if isinstance(given, np.ndarray | list | tuple | memoryview | ctypes.Array):
        return (
            "a kernel cannot reach host memory, so copy it with "
            "CudaBuffer.from_array(device, array), or pass its bytes for a struct"
        )
    if isinstance(given, Slots):
        return "Parameters must be the only argument after the grid"
    return None


def _usual_fix(signature: KernelSignature, args: Sequence[object], index: int) -> str:
    parameter, given = signature[index], args[index]
    ctype, size = parameter._ctype, parameter.size
    if ctype.name in ("texture", "surface"):
        return f"pass a Cuda{ctype.name.title()}"
    if ctype.kind is Kind.POINTER:
        return "pass a CudaBuffer, None, or a raw address as np.uint64"
    if ctype.kind is Kind.WORD:
        return "pass an integer, a CudaBuffer or None"
    if ctype.kind is Kind.INTEGER:
        return "pass an integer"
    if ctype.kind is Kind.FLOAT:
        return "pass a real number"
    if ctype.smallest_floats:
        return f"pass its bits, as np.uint{8 * size}"
    if ctype.complex_part:
        return f"pass a complex number, or a struct of {size} bytes"
    if not ctype.size and (boxes := _boxes(given, size)):
        guesses = ", ".join(map(_guess, signature, args))
        return (
            f"a plain number is ambiguous here, so box it, as in {boxes}, or declare the "
            f'kernel\'s types, as in CudaKernel(..., signature="{guesses}")'
        )
    scalar = "" if ctype.size else "NumPy scalar, "
    return f"pass a {scalar}structured NumPy scalar, ctypes.Structure or bytes of {size} bytes"


def _boxes(given: object, size: int) -> str:
    kinds = []
    if isinstance(given, int) and size in (1, 2, 4, 8):
        kinds.append("uint" if given >= 1 << 8 * size - 1 else "int")
    if isinstance(given, int | float) and size in _CPP_REALS:
        kinds.append("float")
    if isinstance(given, complex) and size in (8, 16):
        kinds.append("complex")
    return " or ".join(f"np.{kind}{8 * size}({describe(given)})" for kind in kinds)


def _guess(parameter: KernelParameter, given: Any) -> str:
    """Return the C++ type that this call suggests for a parameter."""
    size = parameter.size
    if size == 8 and (given is None or isinstance(given, Argument)):
        dtype = getattr(given, "dtype", None)
        name = "void" if dtype is None or dtype.names else dtype.name
        return {"float32": "float", "float64": "double", "int32": "int"}.get(name, name) + "*"
    if isinstance(given, int | np.integer) and size in _CPP_INTEGERS:
        return _CPP_INTEGERS[size]
    if isinstance(given, float | np.floating) and size in _CPP_REALS:
        return _CPP_REALS[size]
    if isinstance(given, complex | np.complexfloating) and size in (8, 16):
        return _CPP_REALS[size // 2] + "2"
    return "SomeStruct"
