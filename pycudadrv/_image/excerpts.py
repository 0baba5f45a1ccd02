"""Reads single kernels out of PTX that is too long to outline for the sake of one."""

from __future__ import annotations

import itertools
import mmap
import re
from functools import cached_property

from ..errors import InvalidPtxCudaException
from . import ptx

_ENTRY = re.compile(rb"\.entry\s+([\w$%]+)")
_LINKAGE = re.compile(rb"[ \t]*(?:(\.visible|\.weak|\.extern)[ \t]+)?")
_DYNAMIC_SHARED = re.compile(rb"\.extern\s+\.shared[^;\[]{0,99}?\s([\w$]+)\[\]")
_LONGEST_LINKAGE = 64
_READ_OF_A_BODY = 16 << 10  # A kernel starts by reading its parameters.


class Excerpts:
    """Finds a kernel by the way that compilers lay it out."""

    def __init__(self, data: bytes | mmap.mmap) -> None:
        self._data = data
        starts, at = [], -1
        while (at := data.find(b".entry", at + 1)) >= 0:  # Several times quicker than `re`.
            starts.append(at)
        self._first = starts[0] if starts else 0
        #: Each kernel's linkage, its start, and the start of the next.
        self.kernels: dict[str, tuple[str, int, int]] = {}
        for start, end in itertools.pairwise([*starts, len(data)]):
            before = data[max(start - _LONGEST_LINKAGE, 0) : start].rpartition(b"\n")[2]
            linkage, entry = _LINKAGE.fullmatch(before), _ENTRY.match(data, start)
            if entry and linkage and linkage[1] != b".extern":
                # A kernel's definition comes after any declaration of it.
                self.kernels[entry[1].decode()] = (linkage[1] or b"").decode(), start, end

    def entry(self, symbol: str) -> ptx.Function | None:
        """Return the kernel with the start of its body."""
        if not (places := self._places(symbol)):
            return None
        start, opening, closing = places
        head, body = (
            ptx.without_comments(self._data[a:b].decode(errors="replace"))
            for a, b in ((start, opening), (opening + 2, min(closing, opening + _READ_OF_A_BODY)))
        )
        try:
            function = ptx.read_function(ptx.Scanner(head))
        except InvalidPtxCudaException:
            return None
        function.body = body[: body.rfind(";") + 1]
        return function

    def uses_dynamic_shared(self, symbol: str) -> bool:
        """Return whether the kernel's own body names an unsized shared array."""
        _, opening, closing = self._places(symbol) or (0, 0, 0)
        names = self._dynamic_shared
        return bool(names and names.search(self._data, opening, closing))

    @cached_property
    def _dynamic_shared(self) -> re.Pattern[bytes] | None:
        names = [*map(re.escape, _DYNAMIC_SHARED.findall(self._data, 0, self._first)[:64])]
        return re.compile(rb", (?:%b);" % b"|".join(names)) if names else None

    def _places(self, symbol: str) -> tuple[int, int, int] | None:
        _, start, end = self.kernels.get(symbol, ("", 0, 0))
        opening = self._data.find(b"\n{", start, end)
        closing = self._data.find(b"\n}", opening, end)
        return (start, opening, closing) if 0 <= opening < closing else None
