"""The wording of refused arguments. None of this runs for a good launch."""

from __future__ import annotations

import cmath
import contextlib
import ctypes
import functools
import itertools
import os
import reprlib
import sys
import traceback
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._native import PROBLEM, Slots
from ..errors import GpuWarning
from . import narrow
from .arguments import Argument
from .numbers import real_bytes
from .signature import KernelParameter, KernelSignature
from .types import UNKNOWN, CType, Kind

_CPP_INTEGERS = {1: "char", 2: "short", 4: "int", 8: "long long", 16: "__int128"}
_CPP_REALS = {2: "__half", 4: "float", 8: "double"}
_REALS = {
    2: (("float16", " for a __half"), ("bfloat16", " for a __nv_bfloat16")),
    4: (("float32", ""),),
    8: (("float64", ""),),
}
_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


class Refusal(Exception):
    """An argument does not suit its parameter; `fix` is None for the parameter's usual advice.

    It is `harmless` if its bits mean what they should, as those of an int64 buffer do for
    `size_t*`. Programs pass such arguments to `extern "C"` kernels, so there it is a warning.
    """

    def __init__(self, fix: str | None = None, *, harmless: bool = False) -> None:
        self.fix, self.harmless = fix, harmless


def warn(message: str) -> None:
    """Warn on behalf of the first caller outside the package."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    inside = itertools.takewhile(lambda f: f.f_code.co_filename.startswith(_PACKAGE), frames)
    warnings.warn(message, GpuWarning, stacklevel=len([*inside]) + 1)


@functools.cache  # Once in a process, however many GPUs it uses.
def warn_of_missing_extension() -> None:
    if PROBLEM:
        warn(f"{PROBLEM}. To go on without it, and quietly, set PYCUDADRV_COMPILED=0")


def warn_of_shared(name: str) -> None:
    warn(f"{name} uses dynamic shared memory but was given none; set CudaGrid's shared_mem_bytes")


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
    if isinstance(given, tuple):
        return f"a tuple of {len(given)}"
    return f"the {type(given).__name__} {reprlib.repr(given)}"


def literal(number: Any) -> str:
    """Spell a number as Python source. The `repr` of an enum or of an infinity is none."""
    plain = next(kind for kind in (int, float, complex) if isinstance(number, kind))(number)
    is_finite = isinstance(plain, int) or cmath.isfinite(plain)
    return repr(plain) if is_finite else f'{type(plain).__name__}("{plain}")'


def dtype_code(name: str) -> str:
    """Spell a dtype as Python source."""
    return f"ml_dtypes.{name}" if name in narrow.NAMES else f"np.{name}"


def fix_for_stranger(given: object, ctype: CType = UNKNOWN) -> str | None:
    """Return the advice for a value of a kind that no such parameter takes, if it has its own."""
    if isinstance(given, Slots):
        return "Parameters must be the only argument after the grid"
    if isinstance(given, np.ndarray) and given.ndim == 0:
        return "take its scalar with array[()]"
    if not isinstance(given, np.ndarray | list | tuple | memoryview | ctypes.Array):
        return None
    if ctype.kind in (Kind.INTEGER, Kind.FLOAT):
        return None
    if ctype.kind is Kind.AGGREGATE:
        is_bytes = not (ctype.lane or isinstance(given, list))
        return "pass bytes(array)" if is_bytes else "pass its items as tuple(array)"
    if isinstance(given, list | tuple) and given and all(map(_is_on_a_device, given)):
        if ctype.pointee and ctype.pointee.kind is not Kind.POINTER:
            return "pass one of them"
        return "make a table of their addresses with CudaBuffer.from_array(device, list(array))"
    dtype = f", {dtype_code(ctype.pointee.elements[0])}" if ctype.pointee else ""
    array = f"np.asarray(array{dtype})" if dtype or isinstance(given, list | tuple) else "array"
    struct = ", or pass its bytes for a struct" * (ctype.kind is Kind.UNKNOWN)
    return (
        "a kernel cannot reach host memory unless Cuda.register_host_memory pins it, so copy "
        f"it with CudaBuffer.from_array(device, {array}){struct}"
    )


def _is_on_a_device(given: object) -> bool:
    return hasattr(given, "__dlpack__") and not isinstance(given, np.ndarray)


def boxes(given: object, size: int) -> str:
    """Spell each NumPy scalar of that size that holds the number."""
    found = []
    if isinstance(given, int) and size in (1, 2, 4, 8) and _integer_type(given, size):
        found.append((f"np.{'u' * (given >= 1 << 8 * size - 1)}int{8 * size}", ""))
    if isinstance(given, int | float):
        for name, note in _REALS.get(size, ()):
            with contextlib.suppress(OverflowError):
                real_bytes(given, name)
                found.append((dtype_code(name), note))
    if isinstance(given, complex) and size in (8, 16):
        found.append((f"np.complex{8 * size}", ""))
    return " or ".join(f"{box}({literal(given)}){note}" for box, note in found)


def _usual_fix(signature: KernelSignature, args: Sequence[object], index: int) -> str:
    parameter, given = signature[index], args[index]
    ctype, size = parameter._ctype, parameter.size
    if ctype.size or not (boxed := boxes(given, size)):
        return fix_for_stranger(given, ctype) or wanted(parameter)
    guesses = ", ".join(map(_guess, signature, args))
    note = " (or with __nv_bfloat16 for __half)" * ("__half" in guesses)
    return (
        f"a plain number is ambiguous here, so box it, as in {boxed}, or declare the "
        f'kernel\'s types, as in CudaKernel(..., signature="{guesses}"){note}'
    )


def wanted(parameter: KernelParameter) -> str:
    """Say what a parameter takes."""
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
    if ctype.lane:
        number = "a complex number, " * bool(ctype.complex_part)
        return f"pass {number}a tuple of {size // ctype.lane.size}, or a struct of {size} bytes"
    return (
        "pass a tuple of its members, or a NumPy scalar, structured NumPy scalar, "
        f"ctypes.Structure or bytes of {size} bytes"
    )


def _integer_type(given: Any, size: int) -> str | None:
    if size not in _CPP_INTEGERS or not -(1 << 8 * size - 1) <= int(given) < 1 << 8 * size:
        return None
    return "unsigned " * (int(given) >= 1 << 8 * size - 1) + _CPP_INTEGERS[size]


def _guess(parameter: KernelParameter, given: Any) -> str:
    """Return the C++ type that this call suggests for a parameter."""
    size = parameter.size
    if size == 8 and (given is None or isinstance(given, Argument)):
        dtype = getattr(given, "dtype", None)
        name = "void" if dtype is None or dtype.names else dtype.name
        return {"float32": "float", "float64": "double", "int32": "int"}.get(name, name) + "*"
    if parameter._ctype.kind is Kind.FLOAT and size > 2:
        return _CPP_REALS[size]
    if isinstance(given, int | np.integer) and (integer := _integer_type(given, size)):
        return integer
    if isinstance(given, int | float | np.floating) and size in _CPP_REALS:
        return _CPP_REALS[size]
    if isinstance(given, complex | np.complexfloating) and size in (8, 16):
        return _CPP_REALS[size // 2] + "2"
    return "SomeStruct"
