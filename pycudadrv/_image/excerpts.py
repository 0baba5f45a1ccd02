"""Reads single kernels out of PTX that is too long to outline for the sake of one."""

from __future__ import annotations

import itertools
import re

from ..errors import InvalidPtxCudaException
from . import ptx

_ENTRY = re.compile(rb"\.entry\s+([\w$%]+)")
_LINKAGE = re.compile(rb"[ \t]*(?:(\.visible|\.weak|\.extern)[ \t]+)?")
_DYNAMIC_SHARED = re.compile(rb"\.extern\s+\.shared[^;]{1,4096};")
_LONGEST_LINKAGE = 64


class Excerpts:
    """Finds a kernel by the line that compilers start it with."""

    def __init__(self, data: bytes) -> None:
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

    def outline(self, symbol: str) -> ptx.Module | None:
        """Return a module of that kernel and the arrays of dynamic shared memory."""
        if symbol not in self.kernels:
            return None
        _, start, end = self.kernels[symbol]
        arrays = b"".join(_DYNAMIC_SHARED.findall(self._data, 0, self._first))
        text = ptx.without_comments(self._data[start:end].decode(errors="replace"))
        try:
            module = ptx.parse(arrays.decode(errors="replace"))
            module.functions[symbol] = ptx.read_function(ptx.Scanner(text))
        except InvalidPtxCudaException:
            return None
        return module
