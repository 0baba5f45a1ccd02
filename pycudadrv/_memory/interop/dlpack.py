"""DLPack's numbers. `_native/arrays.pxi` reads its structures, and `lending.pxi` writes them."""

from __future__ import annotations

import functools
from typing import Any

from ..._launch import elements, narrow
from ..host import DType

CPU, CUDA, CUDA_HOST, CUDA_MANAGED = 1, 2, 3, 13
VERSION = (1, 0)
READ_ONLY, COPIED = 1, 2  # A tensor's flags.
NO_ORDERING = -1  # In place of a stream.
#: Each type's code, bits and lanes, by the name of its dtype.
TYPES = {
    **{f"int{bits}": (0, bits, 1) for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": (1, bits, 1) for bits in (8, 16, 32, 64)},
    **{f"float{bits}": (2, bits, 1) for bits in (16, 32, 64)},
    "bfloat16": (4, 16, 1),
    **{f"complex{bits}": (5, bits, 1) for bits in (64, 128)},
    "bool": (6, 8, 1),
    **{name: (code, 8, 1) for code, name in enumerate(narrow.FLOAT8_NAMES, 7)},
}
_NAMES = {form: name for name, form in TYPES.items()}
#: The names of types that have no dtype, but that a kernel's pointer can ask for.
_PACKED_TYPES = {(17, 4, 2): "float4_e2m1fn_x2"}
#: `Region.element` for each type that has a dtype.
ELEMENTS = {form: elements.bit(name) for form, name in _NAMES.items()}


@functools.lru_cache(maxsize=256)
def type_of(code: int, bits: int, lanes: int) -> tuple[str, DType | None, int]:
    """Return a type's name, its dtype if NumPy has one, and its `Region.element`."""
    form = code, bits, lanes
    name = _NAMES.get(form) or _PACKED_TYPES.get(form) or f"{bits * lanes}-bit"
    return name, narrow.dtype_of(name) if form in _NAMES else None, elements.bit(name)


def ask(given: Any, stream: int | None) -> object:
    """Return an array's capsule."""
    try:
        return given.__dlpack__(stream=stream, max_version=VERSION)
    except TypeError:  # The standard's way to find a producer from before version 1.
        return given.__dlpack__(stream=stream)
