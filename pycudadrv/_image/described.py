"""Reads the compiler's description of a kernel's parameters; see `_compiler/describe.cuh`."""

from __future__ import annotations

from typing import NamedTuple

from . import names
from .demangler import demangled

_LIST = "__pycudadrv::__list<"
_DEEPEST = 8


class Described(NamedTuple):
    spelling: str
    size: int  # 0 for void, a function or an incomplete type.
    align: int
    parts: tuple[Described, ...]  # A struct's members if they are known, or what a pointer is to.


def is_answer(symbol: str) -> bool:
    """Return whether the compiler found the kernel that it was asked about."""
    return "6__list" in symbol


def parameters(symbol: str) -> tuple[Described, ...] | None:
    text = names.plain(demangled(symbol) or "")
    if _LIST not in text:
        return None
    try:
        return _items(_arguments(text)[0], _DEEPEST)
    except (ValueError, IndexError):  # A user's own type has brackets that do not pair up.
        return None


def _arguments(text: str) -> tuple[str, ...]:
    return names.split_list(text[text.index("<") + 1 : text.rindex(">")])


def _items(text: str, depth: int) -> tuple[Described, ...]:
    found = []
    for item in _arguments(text) if depth else ():
        spelling, size, align, parts = _arguments(item)
        numbers = int(size.rstrip("ul")), max(int(align.rstrip("ul")), 1)
        found.append(Described(spelling, *numbers, _items(parts, depth - 1)))
    return tuple(found)
