"""A template's instances: how each is spelled, what it needs, and what it must share."""

from __future__ import annotations

import numbers
import re
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from .. import _checks
from .._cpp import TYPES
from .._image import contents, names
from .._image.declarations import VOID, Declarations, mentioning
from .._image.image import Image
from ..errors import IllegalArgumentException
from .request import Request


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
    if dtype not in TYPES:
        raise IllegalArgumentException(
            f"{what} is the dtype {dtype}, which has no C++ type of its own; give the name of the "
            'type that the source has for it, as in kernel["Point"]'
        )
    # It must be the type that the source knows as int64_t.
    return TYPES[dtype][0].replace("long long", "long" if compiler == "nvcc" else "long long")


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
    stems = {rf"\b{name.partition('<')[0]}": header for name, header in TYPES.values() if header}
    wanted = dict.fromkeys(
        header
        for name, header in stems.items()
        if re.search(name, text) and not re.search(rf"<{header}>|struct\s+{name}", source)
    )
    lines = (f"\n\n#include <{header}>\n" for header in wanted)
    return request._replace(source=source + "".join(lines))


def variables(image: Image, listed: Callable[[], Iterable[Image]]) -> list[str]:
    """Return the names of the variables that may change, of which a module has its own copy.

    `listed` gives the code of the other instances that may change them.
    """
    found = []
    for symbol in contents.variables(image, machine_code=False):
        name = names.demangle(symbol).name
        sources = (unit.declarations for unit in mentioning(image.units, symbol))
        if contents.is_constant_table(symbol):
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
