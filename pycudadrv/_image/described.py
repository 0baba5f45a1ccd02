"""Reads the compiler's description of a kernel's parameters; see `_compiler/describe.cuh`."""

from __future__ import annotations

import re
from typing import NamedTuple

from . import names
from .demangler import demangled

_LIST = "__pycudadrv::__list<"
_HEAD = re.compile(rf"__pycudadrv::__type<(.+?), (\d{{1,9}})ul, (\d{{1,9}})ul, {_LIST}")
_END = re.compile("> ?> ?(?:, )?")
_DEEPEST = 16


class Described(NamedTuple):
    spelling: str
    size: int  # 0 for void, a function or an incomplete type.
    align: int
    parts: tuple[Described, ...]  # A struct's members if they are known, or what a pointer is to.


def is_answer(symbol: str) -> bool:
    """Return whether the compiler found the kernel that it was asked about."""
    return "6__list" in symbol


def parameters(symbol: str) -> tuple[Described, ...] | None:
    """Read `__list<__type<spelling, size, alignment, __list<...>>, ...>`."""
    text = names.plain(demangled(symbol) or "")
    lists: list[list[Described]] = [[]]
    heads: list[tuple[str, int, int]] = []
    at = text.find(_LIST) + len(_LIST)
    while at >= len(_LIST) and len(heads) < _DEEPEST:
        if head := _HEAD.match(text, at):
            heads.append((head[1], int(head[2]), max(int(head[3]), 1)))
            lists.append([])
            at = head.end()
        elif heads and (end := _END.match(text, at)):
            parts = tuple(lists.pop())
            lists[-1].append(Described(*heads.pop(), parts))
            at = end.end()
        else:
            return None if heads or not text.startswith(">", at) else tuple(lists[0])
    return None
