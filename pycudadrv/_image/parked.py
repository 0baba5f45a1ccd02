"""Follows addresses that a kernel parks in memory and loads back."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from . import provenance
from .dataflow import Dataflow, Node
from .effects import Access
from .provenance import WINDOWS, Origin, Rank, Source, Value

# Besides a cell for each 8-byte word, a variable has one for what was stored at an offset that is
# not known, and one for all that it holds. Global memory has only the last.
_ANYWHERE, _ALL = "anywhere", "all"
_Place = tuple[Origin, int | None]


def _group(space: str) -> str:
    """A parameter whose address is taken may be reached as local memory."""
    return "shared" if space == "shared" else "local"


class Memory:
    def __init__(self, flow: Dataflow) -> None:
        self._flow = flow
        self._cells: dict[tuple[Origin, int | str], Node] = {}
        #: For each of the kernel's parameters: the argument that it holds, its rank and its size.
        self._arguments: dict[Origin, tuple[Origin, Rank, int]] = {}

    def hold_argument(self, parameter: Origin, argument: Origin, rank: Rank, size: int) -> None:
        self._arguments[parameter] = argument, rank, size
        self._flow.put(self._cell(Origin("local"), _ALL), self.contents(parameter).value)

    def contents(self, origin: Origin) -> Node:
        return self._cell(origin, _ALL)

    def _cell(self, origin: Origin, word: int | str) -> Node:
        if not (cell := self._cells.get((origin, word))):
            cell = self._cells[origin, word] = Node(self._initial(origin, word))
        return cell

    def _initial(self, origin: Origin, word: int | str) -> Value:
        if origin.kind not in WINDOWS:
            return provenance.pointer(origin._replace(loaded=True), Rank.POSSIBLE)
        if origin not in self._arguments or word == _ANYWHERE:
            return provenance.NOTHING
        argument, rank, size = self._arguments[origin]
        if size < 8 or (isinstance(word, int) and not 0 <= word < size):
            return provenance.NUMBER
        exact = word if isinstance(word, int) else None if size > 8 else 0
        return provenance.pointer(argument._replace(word=exact), rank)

    def _places(self, access: Access, address: Value, element: int) -> Iterator[_Place]:
        """Yield each variable that the element may be in, with its offset if that is known."""
        self._flow.spend(len(address))
        for rank, origin, offset in address:
            if rank >= Rank.POSSIBLE and origin.kind in WINDOWS:
                known = offset is not None and access.size
                yield origin, (offset or 0) + element * access.size if known else None
            elif access.space in WINDOWS and rank >= Rank.NUMBER:
                yield Origin(_group(access.space)), None  # Any variable of the space.
            elif rank >= Rank.POSSIBLE:
                yield origin, None

    def _words(self, offset: int, size: int) -> range:
        return range(offset - offset % 8, offset + size, 8)

    def load(self, access: Access, address: Node, element: int) -> Node:
        target, seen = Node(), set[Node]()
        convert = provenance.narrowed if access.narrow else provenance.loaded_wide

        def update() -> None:
            for origin, offset in self._places(access, address.value, element):
                cells = [self._cell(origin, _ALL)]
                if offset is not None:
                    words = (*self._words(offset, access.size), _ANYWHERE)
                    cells = [self._cell(origin, word) for word in words]
                if origin.kind in WINDOWS:
                    cells.append(self._cell(Origin(_group(origin.kind)), _ANYWHERE))
                for cell in cells:
                    if cell not in seen:
                        seen.add(cell)
                        self._flow.derive(target, convert, [cell])

        self._flow.watch([address], update)
        return target

    def store(self, access: Access, address: Node, element: int, data: Node) -> None:
        def update() -> None:
            value = provenance.stored_narrow(data.value) if access.narrow else data.value
            for origin, offset in self._places(access, address.value, element):
                if origin.kind in WINDOWS:
                    words = [_ANYWHERE] if offset is None else self._words(offset, access.size)
                    for cell in self._cells_to_fill(origin, words):
                        self._flow.put(cell, value)
                else:  # The array's data would otherwise be taken for pointers beside it.
                    kept = frozenset(each for each in value if not _is_data(each))
                    self._flow.put(self._cell(origin, _ALL), kept)

        self._flow.watch([address, data], update)

    def _cells_to_fill(self, origin: Origin, words: Iterable[int | str]) -> list[Node]:
        cells = [self._cell(origin, word) for word in (*words, _ALL)]
        return [*cells, self._cell(Origin(_group(origin.kind)), _ALL)]

    def fill(self, origin: Origin, data: Node) -> None:
        for cell in self._cells_to_fill(origin, [_ANYWHERE]):
            self._flow.link(cell, data)

    def copy(self, to: Origin, source: Origin, size: int) -> None:
        """Pass a parameter or a result."""
        self._flow.spend(size // 8)
        pairs: list[tuple[int | str, int | str]] = [(word, word) for word in range(0, size, 8)]
        for into, out_of in (*pairs, (_ANYWHERE, _ANYWHERE if size else _ALL)):
            self._flow.link(self._cell(to, into), self._cell(source, out_of))
        self._flow.link(self._cell(to, _ALL), self._cell(source, _ALL))


def _is_data(source: Source) -> bool:
    return source.rank <= Rank.NUMBER or (source.rank < Rank.POSSIBLE and source.origin.loaded)
