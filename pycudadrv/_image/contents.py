"""The kernels and variables of an image, without a device.

Each symbol maps to whether other files see it.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from . import externals, names, ptx
from .binary import Cubin
from .excerpts import Excerpts
from .image import Image

# What the device runtime and the assembler bring, and what `_compiler` adds.
_HIDDEN = re.compile(r"cuda_device_runtime_cu|__pycudadrv|^__nv_(?:reserved|cudart)")

#: The variables of the compiler and of NVIDIA's headers, which nothing changes.
_TABLES = re.compile(
    r"__cudart_|__unnamed_|__const_|__cr_lgamma|precalc_xorwow_|mrg32k3a|vtable for "
    r"|(?:cuda|thrust|cub|nv|cute|cutlass)::"
)


def visible(symbols: Iterable[str]) -> Iterator[str]:
    return (symbol for symbol in symbols if not _HIDDEN.search(symbol))


def kernels(image: Image, machine_code: bool) -> dict[str, bool]:
    """With `machine_code`, go by the cubin where the device would run it."""
    if not image.data:
        return {k: v for each in image.objects for k, v in kernels(each, machine_code).items()}
    if cubin := cubin_to_read(image, machine_code):
        return {s: s not in cubin.static for s in visible(cubin.kernels)}
    if not image.entries and image.outline:  # PTX by hand may be laid out in any way.
        functions = image.outline.functions.values()
        linkage = {f.name: f.linkage for f in functions if f.is_entry and f.body is not None}
    else:
        linkage = {s: place[0] for s, place in Excerpts(image.ptx_bytes()).kernels.items()}
    return {s: bool(linkage[s]) for s in visible(linkage)}


def variables(image: Image, machine_code: bool) -> dict[str, bool]:
    return dict.fromkeys(sized_variables(image, machine_code), False)


def sized_variables(image: Image, machine_code: bool) -> dict[str, tuple[str, int]]:
    """Return each variable's space and size."""
    found: dict[str, tuple[str, int]] = {}
    if not image.data:
        for each in image.objects:
            found |= sized_variables(each, machine_code)
    elif cubin := cubin_to_read(image, machine_code):
        found |= cubin.variables
    elif image.outline:
        found = {
            v.name: (v.space, v.size)
            for v in image.outline.variables.values()
            if v.space in ("global", "const") and ptx.type_bits(v.type) and not v.extern
        }
    # The compilers' own, such as printf's formats, start with a dollar.
    return {symbol: found[symbol] for symbol in visible(found) if not symbol.startswith("$")}


def is_constant_table(symbol: str) -> bool:
    return bool(_TABLES.match(names.demangle(symbol).name))


def changeable_globals(image: Image, machine_code: bool) -> list[str]:
    declared = sized_variables(image, machine_code).items()
    return [n for n, (space, _) in declared if space == "global" and not is_constant_table(n)]


def is_incomplete(image: Image) -> bool:
    """Return whether it comes from `CudaModule.compile`, and uses symbols of another source."""
    return image.log is not None and bool(externals.unresolved(image.undefined))


def cubin_to_read(image: Image, machine_code: bool) -> Cubin | None:
    """Return the cubin, unless the PTX is what counts."""
    has_ptx = image.ptx_entry or image.own_text
    return image.cubin if (machine_code and image.has_machine_code) or not has_ptx else None
