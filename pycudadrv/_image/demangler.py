"""Guards LLVM's demangler, which has no limits of its own.

It overflows the stack on a deeply nested symbol. And because a symbol can refer to earlier parts
of itself, 300 characters can stand for a name of many gigabytes.
"""

from __future__ import annotations

import re

import pycxxfilt

from .limits import MAX_NAME_LENGTH, MAX_SYMBOL_LENGTH

# A reference at most doubles a name. The expansion of a pack repeats what follows it.
_GROWTH = re.compile(r"[ST](?:\d[0-9A-Z]*+|[A-Z][0-9A-Z]?)?_|(Dp|sp)")
_PACK_GROWTH = 32
_LONGEST_TRIED = 1 << 26


def demangled(symbol: str) -> str | None:
    """Return the C++ name, or None if the symbol has none within the limits."""
    # Without the prefix, a kernel named "f" would demangle to the type "float".
    if not symbol.startswith("_Z") or len(symbol) > MAX_SYMBOL_LENGTH or _explodes(symbol):
        return None
    text = _attempt(symbol)
    return text if text and len(text) <= MAX_NAME_LENGTH else None


def _explodes(symbol: str) -> bool:
    """Assume the worst of each reference. When that grows large, measure those so far."""
    longest, inert = len(symbol), _GROWTH.sub(_stand_in, symbol)
    for mark in _GROWTH.finditer(symbol):
        at = mark.start()
        if longest > MAX_NAME_LENGTH and (partial := _attempt(symbol[:at] + inert[at:])):
            if len(partial) > MAX_NAME_LENGTH:
                return True
            longest = len(partial)
        longest *= _PACK_GROWTH if mark[1] else 2
        if longest > _LONGEST_TRIED:
            return True
    return False


def _stand_in(mark: re.Match[str]) -> str:
    """Return what fits the same place in the grammar, and in an identifier, but cannot grow."""
    if mark[1]:
        return {"Dp": "PK", "sp": "ng"}[mark[1]]
    return str(len(mark[0]) - 1).ljust(len(mark[0]), "x")


def _attempt(symbol: str) -> str | None:
    try:
        return pycxxfilt.itanium_demangle(symbol)
    except ValueError:
        return None
