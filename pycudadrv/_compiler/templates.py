"""A template's instances: how each is spelled, what it needs, and what it must share."""

from __future__ import annotations

import numbers
import re
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from .. import _checks
from .._image import contents, names
from .._image.declarations import VOID, Declarations, mentioning
from .._image.image import Image
from ..errors import IllegalArgumentException
from .request import Request

_INTEGERS = {8: "char", 16: "short", 32: "int", 64: "long long"}
_BY_DTYPE = {
    **{f"int{bits}": name for bits, name in (_INTEGERS | {8: "signed char"}).items()},
    **{f"uint{bits}": f"unsigned {name}" for bits, name in _INTEGERS.items()},
    "bool": "bool",
    "float16": "__half",
    "bfloat16": "__nv_bfloat16",
    "float32": "float",
    "float64": "double",
    "complex64": "cuda::std::complex<float>",
    "complex128": "cuda::std::complex<double>",
    "float8_e4m3fn": "__nv_fp8_e4m3",
    "float8_e5m2": "__nv_fp8_e5m2",
    "float8_e8m0fnu": "__nv_fp8_e8m0",
    "float6_e2m3fn": "__nv_fp6_e2m3",
    "float6_e3m2fn": "__nv_fp6_e3m2",
    "float4_e2m1fn": "__nv_fp4_e2m1",
    "float4_e2m1fn_x2": "__nv_fp4x2_e2m1",
}
_HEADERS = {
    r"\b__half": "cuda_fp16.h",
    r"\b__nv_bfloat16": "cuda_bf16.h",
    r"\b__nv_fp8": "cuda_fp8.h",
    r"\b__nv_fp6": "cuda_fp6.h",
    r"\b__nv_fp4": "cuda_fp4.h",
    r"\bcuda::std::complex\b": "cuda/std/complex",
}
# The tables of the compiler and of NVIDIA's headers, which nothing changes.
_LIBRARIES = re.compile(
    r"__cudart_|__unnamed_|__const_|__cr_lgamma|precalc_xorwow_|mrg32k3a|vtable for "
    r"|(?:cuda|thrust|cub|nv|cute|cutlass)::"
)


def instance(template: str, arguments: object, compiler: str) -> str:
    """Return C++ such as `fill<float, 256>`."""
    given = arguments if isinstance(arguments, tuple) else (arguments,)
    spelled = (
        _spelled(each, f"template argument {at} of {template}", compiler)
        for at, each in enumerate(given, 1)
    )
    return f"{template}<{', '.join(spelled)}>"


def _spelled(given: Any, what: str, compiler: str) -> str:
    if isinstance(given, bool | np.bool_):
        return "true" if given else "false"
    if isinstance(given, numbers.Integral):
        number = _checks.integer(given, what, 1 - (1 << 63), (1 << 64) - 1)
        return f"{number}{'ULL' * (number >= 1 << 63)}"
    if isinstance(given, str) and given.strip():
        return _checks.symbol(given, what)
    if given is float or given is int or given is complex:
        raise IllegalArgumentException(
            f"{what} is Python's {given.__name__}, which has no one size; give a dtype such as "
            'np.float32 or np.int32, or C++ such as "float"'
        )
    if not (dtype := dtype_name(given)):
        raise _checks.refusal(what, "a dtype, an integer, a bool, or C++ in a str", given)
    if dtype not in _BY_DTYPE:
        raise IllegalArgumentException(
            f"{what} is the dtype {dtype}, which has no C++ type of its own; give the name of the "
            'type that the source has for it, as in kernel["Point"]'
        )
    # It must be the type that the source knows as int64_t.
    return _BY_DTYPE[dtype].replace("long long", "long" if compiler == "nvcc" else "long long")


def dtype_name(given: Any) -> str:
    """Return the name of a dtype of NumPy's, PyTorch's or JAX's, or "" for anything else."""
    if (type(given).__module__, type(given).__name__) == ("torch", "dtype"):
        return str(given).removeprefix("torch.")
    if isinstance(given, type):
        is_jaxs = isinstance(getattr(given, "dtype", None), np.dtype)
        if is_jaxs or given in np.ScalarType or given.__module__ == "ml_dtypes":
            given = np.dtype(given)
    return str(given) if isinstance(given, np.dtype) else ""


def with_headers(request: Request) -> Request:
    """Declare the types that its names have from dtypes, which a generic source need not."""
    text, source = " ".join(request.names), request.source
    lines = (
        f"\n\n#include <{header}>\n"
        for name, header in _HEADERS.items()
        if re.search(name, text) and not re.search(rf"<{header}>|struct\s+{name}", source)
    )
    return request._replace(source=source + "".join(lines))


def variables(image: Image, listed: Callable[[], Iterable[Image]]) -> list[str]:
    """Return the names of the variables that may change, of which a module has its own copy.

    `listed` gives the code of the other instances that may change them.
    """
    found = []
    for symbol in contents.variables(image, machine_code=False):
        name = names.demangle(symbol).name
        sources = (unit.declarations for unit in mentioning(image.units, symbol))
        if _LIBRARIES.match(name):
            continue
        if symbol.startswith("_ZZ"):  # A function's static, which the debug information omits.
            may_change = any(_writes(each, symbol) for each in (image, *listed()))
        else:
            may_change = not any(_is_const(each, symbol) for each in sources)
        found += [name] * may_change
    return found


def _writes(image: Image, variable: str) -> bool:
    traces = map(image.origins, contents.kernels(image, machine_code=False))
    return any(each is None or variable in each.written_variables for each in traces)


def _is_const(source: Declarations, symbol: str) -> bool:
    index = source.variables.get(symbol, VOID)
    while index != VOID and source.types[index].kind in ("typedef", "array"):
        index = source.types[index].of
    return index != VOID and source.types[index].kind == "const"
