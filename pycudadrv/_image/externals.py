"""The symbols that code uses and does not define."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from . import ptx
from .names import demangle

# Those of the device runtime, which has a library, and those that the driver itself supplies.
_RUNTIME = re.compile(r"(?:__)?cuda[A-Z]\w*")
_SUPPLIED = re.compile(
    r"vprintf|malloc|free|__assertfail|__profile|__cuda_syscall\w*|cnp[A-Z]\w*|__U[DF]T\w*|\..*"
)


def in_ptx(module: ptx.Module) -> list[str]:
    functions = [name for name, each in module.functions.items() if each.body is None]
    variables = [
        name
        for name, each in module.variables.items()
        if each.extern and each.space in ("global", "const")
    ]
    return functions + variables


def unresolved(symbols: Iterable[str]) -> list[str]:
    """Return those that the user has to define."""
    return [s for s in symbols if not _SUPPLIED.fullmatch(s) and not _RUNTIME.fullmatch(s)]


def needs_runtime(symbols: Iterable[str]) -> bool:
    return any(map(_RUNTIME.fullmatch, symbols))


def lacks_only_runtime(symbols: Sequence[str]) -> bool:
    return needs_runtime(symbols) and not unresolved(symbols)


def advice(symbols: list[str], label: str) -> str:
    return (
        f"nothing in {label} defines {listing(symbols)}; compile it together with the source that "
        "does, as in CudaModule.compile(device, [this, that]), or use a CudaLinker"
    )


def listing(symbols: list[str]) -> str:
    """Name the first few, as C++ does."""
    more = f" and {len(symbols) - 8} more" * (len(symbols) > 8)
    return ", ".join(str(demangle(symbol)) for symbol in symbols[:8]) + more
