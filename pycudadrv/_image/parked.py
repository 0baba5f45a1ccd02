"""Follows addresses that a kernel parks in memory and loads back."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from . import provenance
from .dataflow import Dataflow, Node
from .effects import Access
from .provenance import WINDOWS, Origin, Rank, Source, Value

_Place = tuple[Origin, int | None]


def _any_variable(space: str) -> Origin:
    """A parameter whose address is taken may be reached as local memory."""
    return Origin("shared" if space == "shared" else "local")


def _words(offset: int | None, size: int) -> list[int | None]:
    return [None] if offset is None else [*range(offset - offset % 8, offset + size, 8)]


class Memory:
    """A variable has a cell for each 8-byte word, and one for stores at unknown offsets.

    Global memory has only the latter, for each origin.
    """

    def __init__(self, flow: Dataflow) -> None:
        self._flow = flow
        self._cells: dict[_Place, Node] = {}
        #: The cells of each variable and of each space, and their union once something reads it.
        self._parts = defaultdict[Origin, list[Node]](list)
        self._unions: dict[Origin, Node] = {}
        #: For each of the kernel's parameters: the argument that it holds, its rank and its size.
        self._arguments: dict[Origin, tuple[Origin, Rank, int]] = {}

    def hold_argument(self, parameter: Origin, argument: Origin, rank: Rank, size: int) -> None:
        self._arguments[parameter] = argument, rank, size
        some_word = provenance.pointer(argument._replace(word=None if size > 8 else 0), rank, 0)
        self._add_part(parameter, Node(some_word if size >= 8 else provenance.NUMBER))

    def is_argument(self, variable: Origin) -> bool:
        return variable in self._arguments

    def contents(self, origin: Origin) -> Node:
        """Return all that a variable, or the memory that an origin leads to, may hold."""
        if origin.kind not in WINDOWS:
            return self._cell(origin, None)
        if origin not in self._unions:
            self._unions[origin] = Node()
            for part in self._parts[origin]:
                self._flow.link(self._unions[origin], part)
        return self._unions[origin]

    def _add_part(self, origin: Origin, part: Node) -> None:
        for whole in dict.fromkeys((origin, _any_variable(origin.kind))):
            self._parts[whole].append(part)
            if whole in self._unions:
                self._flow.link(self._unions[whole], part)

    def _cell(self, origin: Origin, word: int | None) -> Node:
        if not (cell := self._cells.get((origin, word))):
            cell = self._cells[origin, word] = Node(self._initial(origin, word))
            if origin.kind in WINDOWS and origin not in self._arguments:
                self._add_part(origin, cell)
        return cell

    def _initial(self, origin: Origin, word: int | None) -> Value:
        if origin.kind not in WINDOWS:
            return provenance.pointer(origin._replace(loaded=True), Rank.POSSIBLE)
        if origin not in self._arguments or word is None:
            return provenance.NOTHING
        argument, rank, size = self._arguments[origin]
        if size < 8 or not 0 <= word < size:
            return provenance.NUMBER
        return provenance.pointer(argument._replace(word=word), rank, 0)

    def _places(self, access: Access, address: Value, element: int) -> Iterator[_Place]:
        """Yield each variable that the element may be in, with its offset if that is known."""
        self._flow.spend(len(address))
        for rank, origin, offset in address:
            if rank >= Rank.POSSIBLE and origin.kind in WINDOWS:
                known = offset is not None and access.size
                yield origin, (offset or 0) + element * access.size if known else None
            elif access.space in WINDOWS and rank >= Rank.NUMBER:
                yield _any_variable(access.space), None
            elif rank >= Rank.POSSIBLE:
                yield origin, None

    def load(self, access: Access, address: Node, element: int) -> Node:
        target, seen = Node(), set[Node]()
        convert = provenance.narrowed if access.narrow else provenance.loaded_wide

        def update() -> None:
            for origin, offset in self._places(access, address.value, element):
                if offset is None:
                    cells = [self.contents(origin)]
                else:
                    cells = [self._cell(origin, w) for w in (*_words(offset, access.size), None)]
                if origin.kind in WINDOWS:
                    cells.append(self._cell(_any_variable(origin.kind), None))
                for cell in cells:
                    if cell not in seen:
                        seen.add(cell)
                        self._flow.link(target, cell, convert)

        self._flow.watch([address], update)
        return target

    def store(self, access: Access, address: Node, element: int, data: Node) -> None:
        def update() -> None:
            value = provenance.stored_narrow(data.value) if access.narrow else data.value
            for origin, offset in self._places(access, address.value, element):
                kept = value if origin.kind in WINDOWS else _without_data(value)
                for word in _words(offset, access.size):
                    self._flow.put(self._cell(origin, word), kept)

        self._flow.watch([address, data], update)

    def fill(self, origin: Origin, data: Node) -> None:
        self._flow.link(self._cell(origin, None), data)

    def copy(self, to: Origin, source: Origin, size: int) -> None:
        """Pass a parameter or a result. A `size` of 0 is any."""
        self._flow.spend(size)
        for word in range(0, size, 8):
            self._flow.link(self._cell(to, word), self._cell(source, word))
        self.fill(to, self._cell(source, None) if size else self.contents(source))


def _without_data(value: Value) -> Value:
    """Numbers that are copied into a struct would otherwise be taken for the pointers in it."""
    return frozenset(each for each in value if not _is_data(each))


def _is_data(source: Source) -> bool:
    return source.rank <= Rank.NUMBER or (source.rank < Rank.POSSIBLE and source.origin.loaded)
