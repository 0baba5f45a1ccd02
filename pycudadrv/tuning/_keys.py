"""The `Key` of an autotuned call: its function, the code that this reaches, and its arrays."""

from __future__ import annotations

import hashlib
import inspect
import itertools
import numbers
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import CodeType, ModuleType
from typing import Any

from .. import CudaBuffer, CudaProgram, IllegalArgumentException, _trials
from .._checks import refusal
from . import _reach
from ._entries import Value


def key_function(key: object, signature: inspect.Signature) -> Callable[..., Any] | None:
    """Check `key=`, and return it as a function of a call's arguments."""
    if key is None or callable(key):
        return key
    if isinstance(key, str) or not isinstance(key, Iterable):
        raise refusal("key", "a function of the arguments, or a list of their names", key)
    names, places = [*signature.parameters], []
    for name in key:
        if name not in names:
            raise refusal("each of key", f"one of {', '.join(names)}", name)
        parameter = signature.parameters[name]
        at = sys.maxsize if parameter.kind is parameter.KEYWORD_ONLY else names.index(name)
        places.append((at, name, parameter.default))
    return lambda *args, **named: tuple(
        [args[at] if at < len(args) else named.get(name, default) for at, name, default in places]
    )


def dtypes(arrays: Iterable[Any]) -> str:
    found = (each.dtype for each in map(_described, arrays))
    return ",".join("bytes" if d is None else _trials.dtype_name(d) or str(d) for d in found)


def _described(array: Any) -> Any:
    """A protocol for sharing is all that some arrays have."""
    has_both = hasattr(array, "dtype") and hasattr(array, "shape")
    return array if has_both else CudaBuffer.wrap(array, strided=True)


def sizes(arrays: Iterable[Any]) -> str:
    """Return text such as "4096x1024,4096", with each extent rounded up to a power of two."""
    shapes = (
        (len(each),) if each.shape is None else each.shape for each in map(_described, arrays)
    )
    return ",".join("x".join(str(_rounded(n)) for n in shape) or "scalar" for shape in shapes)


def _rounded(extent: Any) -> int:
    # By comparisons, so that a symbolic size of PyTorch's is held only to its range.
    return next(bound for bound in (1 << k >> 1 for k in itertools.count()) if extent <= bound)


def spelled(value: Any) -> str:
    """Return what a `key=` gave, as text that is the same in every process."""
    if isinstance(value, tuple | list):
        return f"({','.join(map(spelled, value))})"
    if value is None or isinstance(value, str):
        return repr(value)
    if type(value).__name__ == "SymInt":
        value = int(value)
    if isinstance(value, numbers.Real):
        return str(int(value) if isinstance(value, numbers.Integral) else float(value))
    if name := _trials.dtype_name(value):
        return name
    raise IllegalArgumentException(
        f"autotune's key gave a {type(value).__name__}; let it give numbers, strings, dtypes or "
        "tuples of those, such as an array's shape"
    )


def version(function: Callable[..., Any], space: Mapping[str, list[Value]]) -> str:
    """Return a hash of the function, the space and the kernels. A winner says nothing of others."""
    inner = inspect.unwrap(function)
    blocks = [*_reach.blocks(code)] if (code := getattr(inner, "__code__", None)) else []
    constants = [each for block in blocks for each in block.co_consts if _is_plain(each)]
    text = [(block.co_code, block.co_names) for block in blocks], constants, [*space.items()]
    kernels = filter(None, map(_trials.code_digest, _reached(inner, blocks)))
    return hashlib.sha256(ascii((text, sorted({*kernels}))).encode()).hexdigest()[:16]


def _is_plain(constant: object) -> bool:
    """The others print differently in each process."""
    return not isinstance(constant, CodeType | frozenset)


def _reached(function: Any, blocks: list[CodeType]) -> Iterator[object]:
    """Yield what a function names, and the programs of the modules that those things come from."""
    scope = getattr(function, "__globals__", {})
    named = [scope.get(name) for block in blocks for name in block.co_names]
    for cell in getattr(function, "__closure__", None) or ():
        named += [cell.cell_contents] if cell != type(cell)() else []  # An empty one has none.
    yield from named
    homes = [
        each if isinstance(each, ModuleType) else sys.modules.get(getattr(each, "__module__", ""))
        for each in named
    ]
    for each in scope, *(vars(home) for home in homes if home):
        yield from (value for value in [*each.values()] if type(value) is CudaProgram)
