"""What a function can get at. Nothing here runs its code, or a property of the user's."""

from __future__ import annotations

import gc
import itertools
import sys
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from types import CodeType, FunctionType, ModuleType
from typing import Any

_Reader = Callable[[Any], Iterable[object]]
#: Beyond so many in all, or in one container, `all_arrays` is quicker.
_MOST_OBJECTS, _MOST_PARTS = 100_000, 10_000
#: Python 3.12 itself freezes a few hundred objects.
_FROZEN_AT_START = 1000
#: Their code is not followed. It is huge, and keeps no array of a caller's in its globals.
_LIBRARIES = sys.stdlib_module_names | {
    *("cuda", "cupy", "cupyx", "jax", "jaxlib", "numpy", "pycudadrv", "torch", "triton")
}


def blocks(code: CodeType) -> Iterator[CodeType]:
    yield code
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield from blocks(each)


def arrays(call: partial[Any]) -> tuple[list[Any], bool]:
    """Return those that its arguments and variables hold, and whether that is all of them."""
    found, seen = [], dict[int, object]()
    waiting, readers = deque[object]([call]), dict[int, _Reader]()
    is_whole = True
    while waiting and len(seen) < _MOST_OBJECTS:
        if id(thing := waiting.popleft()) in seen:
            continue
        seen[id(thing)], kind = thing, type(thing)
        read = readers.get(id(kind)) or readers.setdefault(id(kind), _reader(kind))
        if read is _in_array:
            found.append(thing)
        # Numbers and strings are not tracked.
        parts = [*itertools.islice(filter(gc.is_tracked, read(thing)), _MOST_PARTS + 1)]
        if len(parts) > _MOST_PARTS or len(waiting) > _MOST_OBJECTS:
            is_whole = False
        else:
            waiting += parts
    return found, is_whole and not waiting


def all_arrays() -> list[Any]:
    """Return those of the whole process."""
    things = gc.get_objects()
    if gc.get_freeze_count() > _FROZEN_AT_START:  # That list lacks the frozen objects.
        found, new = dict[int, object](), {id(each): each for each in (sys.modules, *things)}
        while new:
            found |= new
            parts = filter(gc.is_tracked, gc.get_referents(*new.values()))
            new = {id(each): each for each in parts if id(each) not in found}
        things = [*found.values()]
    kinds = {kind for kind in {*map(type, things)} if _reader(kind) is _in_array}
    return [each for each in things if type(each) in kinds]


def _reader(kind: type) -> _Reader:
    """Return a function that gives what such an object holds."""
    if kind is list or kind is tuple:
        return iter
    if kind is dict:
        return _in_dict
    if kind is FunctionType:
        return _in_function
    if issubclass(kind, ModuleType):
        return lambda module: [vars(module)]
    if issubclass(kind, type):
        return lambda each: [] if _is_library(_package(each)) else gc.get_referents(each)
    if issubclass(kind, weakref.ref):
        return lambda each: [weakref.ref.__call__(each)]
    if hasattr(kind, "__dlpack__") or hasattr(kind, "__cuda_array_interface__"):
        return _in_array
    return (lambda _: []) if _package(kind) == "pycudadrv" else gc.get_referents


def _in_dict(table: dict[Any, object]) -> list[object]:
    if "__spec__" not in table:
        return gc.get_referents(table)
    # It has a module's globals, as Triton's kernels keep them too.
    entries = [] if _is_library(table.get("__name__")) else [*table.items()]
    return [value for name, value in entries if not str(name).startswith("__")]


def _in_function(function: FunctionType) -> list[object]:
    scope = function.__globals__
    own = [function.__closure__, function.__defaults__, function.__kwdefaults__, vars(function)]
    if _is_library(scope.get("__name__")):
        return [*own]
    names = [name for block in blocks(function.__code__) for name in block.co_names]
    return [*own, *map(scope.get, names), *map(sys.modules.get, names)]  # It may import them.


def _in_array(array: Any) -> list[object]:
    """Not the array that it is a view of, whose other parts may be another thread's."""
    is_leaf = hasattr(type(array), "is_leaf") and array.is_leaf
    return [getattr(array, "__dict__", None), array.grad if is_leaf else None]


def _package(thing: object) -> str:
    return str(getattr(thing, "__module__", "")).partition(".")[0]


def _is_library(module: object) -> bool:
    return str(module).partition(".")[0] in _LIBRARIES
