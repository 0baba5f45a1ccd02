"""Reads single kernels out of PTX that is too long to outline for the sake of one."""

from __future__ import annotations

import bisect
import itertools
import mmap
import re
from collections.abc import Iterator, Mapping
from functools import cached_property

from ..errors import InvalidPtxCudaException
from . import ptx

_ENTRY = re.compile(rb"\.entry\s+([\w$%]+)")
_LINKAGE = re.compile(rb"[ \t]*(?:(\.visible|\.weak|\.extern)[ \t]+)?")
_FUNCTION = re.compile(rb"\.func\s*+(?:(?:\.attribute\s*+)?\([^)]{0,999}+\)++\s*+){0,2}([\w$%]+)")
_ALIAS = re.compile(rb"\.alias\s++([\w$%]++)\s*+,\s*+([\w$%]+)")
_LONGEST_LINKAGE = 64
_READ_OF_A_BODY = 16 << 10  # A kernel starts by reading its parameters.

_Data = bytes | mmap.mmap


class Excerpts:
    """Finds a kernel by the way that compilers lay it out."""

    def __init__(self, data: _Data) -> None:
        self._data = data
        starts, at = [], -1
        while (at := data.find(b".entry", at + 1)) >= 0:  # Several times quicker than `re`.
            starts.append(at)
        self._variables: dict[str, dict[str, ptx.Variable]] = {}
        #: Each kernel's linkage, its start, and the start of the next.
        self.kernels: dict[str, tuple[str, int, int]] = {}
        for start, end in itertools.pairwise([*starts, len(data)]):
            linkage, entry = _linkage(data, start), _ENTRY.match(data, start)
            if entry and linkage is not None and linkage != ".extern":
                # A kernel's definition comes after any declaration of it.
                self.kernels[entry[1].decode()] = linkage, start, end

    def entry(self, symbol: str) -> ptx.Function | None:
        """Return the kernel with the start of its body."""
        if not (places := self._places(symbol)):
            return None
        start, opening, closing = places
        body = _text(self._data, opening + 2, min(closing, opening + _READ_OF_A_BODY))
        try:
            function = ptx.read_function(_scanner(self._data, start, opening))
        except InvalidPtxCudaException:
            return None
        function.body = body[: body.rfind(";") + 1]
        return function

    @cached_property
    def functions(self) -> Mapping[str, ptx.Function]:
        """Each is read whole when it is asked for, which may raise `InvalidPtxCudaException`."""
        return _Functions(self._data, self.kernels)

    def variables_in(self, space: str) -> Mapping[str, ptx.Variable]:
        if space not in self._variables:
            self._variables[space] = {each.name: each for each in self._declared_in(space)}
        return self._variables[space]

    def _declared_in(self, space: str) -> Iterator[ptx.Variable]:
        data, end = self._data, 0
        for found in re.finditer(rb"\.%b\s" % space.encode(), data):
            start = found.start()
            linkage = _linkage(data, start) if start >= end else None
            # Without a linkage, what is indented belongs to a function.
            if linkage or (linkage == "" and data[start - 1 : start] == b"\n"):
                end = data.find(b";", start) + 1 or len(data)
                yield from _scanner(data, start, end).variables(linkage == ".extern")

    def _places(self, symbol: str) -> tuple[int, int, int] | None:
        _, start, end = self.kernels.get(symbol, ("", 0, 0))
        opening = self._data.find(b"\n{", start, end)
        closing = self._data.find(b"\n}", opening, end)
        return (start, opening, closing) if 0 <= opening < closing else None


class _Functions(Mapping[str, ptx.Function]):
    def __init__(self, data: _Data, kernels: Mapping[str, tuple[str, int, int]]) -> None:
        self._data = data
        self._kernels = kernels
        self._read: dict[str, ptx.Function] = {}
        self._starts = {
            found[1].decode(): found.start()
            for found in _FUNCTION.finditer(data)
            if _linkage(data, found.start()) is not None
        }
        self._bounds = sorted(
            [*self._starts.values(), *(k[1] for k in kernels.values()), len(data)]
        )

    @cached_property
    def _aliases(self) -> dict[str, str]:
        return {alias.decode(): name.decode() for alias, name in _ALIAS.findall(self._data)}

    def __getitem__(self, name: str) -> ptx.Function:
        function = self._declared(name)
        if function.body is None and self._aliases.get(name) in self._starts:
            return self._declared(self._aliases[name])
        return function

    def _declared(self, name: str) -> ptx.Function:
        if name not in self._read:
            start = self._kernels[name][1] if name in self._kernels else self._starts[name]
            end = self._bounds[bisect.bisect_right(self._bounds, start)]
            debug = self._data.find(b".section\t", start, end)  # It may be longer than the code.
            self._read[name] = ptx.read_function(_scanner(self._data, start, max(debug, 0) or end))
        return self._read[name]

    def __iter__(self) -> Iterator[str]:
        """Leaves out the kernels, which nothing calls."""
        return iter(self._starts)

    def __len__(self) -> int:
        return len(self._starts)


def _linkage(data: _Data, start: int) -> str | None:
    """Return the linkage of what starts there, or None unless that begins its line."""
    found = _LINKAGE.fullmatch(data[max(start - _LONGEST_LINKAGE, 0) : start].rpartition(b"\n")[2])
    return (found[1] or b"").decode() if found else None


def _text(data: _Data, start: int, end: int) -> str:
    return ptx.without_comments(data[start:end].decode(errors="replace"))


def _scanner(data: _Data, start: int, end: int) -> ptx.Scanner:
    return ptx.Scanner(_text(data, start, end))
