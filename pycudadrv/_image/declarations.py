"""What a source declares: its kernels' parameters, its variables, and all of their types."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

VOID = -1


class Type(NamedTuple):
    """One C++ type. Others are named by their index, because a struct may point to itself."""

    #: "number", "enum", "struct", "union", "array", "pointer", "const", "typedef" or "function".
    kind: str
    name: str = ""
    size: int = 0  # 0 for a struct that is never defined.
    align: int = 0  # 0 where the compiler has not told.
    of: int = VOID  # What it points to, repeats, qualifies or stands for.
    extents: tuple[int, ...] = ()  # Of an array.
    #: Each one's name, type, first bit and, for a bit-field, width. A base's name is "".
    members: tuple[tuple[str, int, int, int], ...] = ()


class Declarations(NamedTuple):
    types: list[Type]
    #: By symbol, each parameter's name and type.
    kernels: dict[str, list[tuple[str, int]]]
    variables: dict[str, int]
    #: Why there are none, if the compiler has not told.
    problem: str = ""

    @classmethod
    def from_json(cls, value: Any) -> Declarations:
        return cls([Type(*each) for each in value[0]], *value[1:])


class Unit:
    """One compiled source. Its declarations cost a second compilation, so they wait for a use."""

    def __init__(self, ptx: str, ask: Callable[[], Declarations]) -> None:
        self._ptx, self._ask = ptx, ask

    @cached_property
    def declarations(self) -> Declarations:
        return self._ask()

    def __reduce__(self) -> tuple[Any, ...]:
        # The other process may have no compiler, or other headers.
        return Unit, (self._ptx, partial(Declarations, *self.declarations))


def stored_units(sources: Sequence[Declarations]) -> tuple[Unit, ...]:
    """Return those of a built file. The last has no text, and so stands for any symbol."""
    units = []
    for at, known in enumerate(sorted(sources, key=lambda each: bool(each.problem)), 1):
        symbols = [" ", *(f".entry {symbol}(" for symbol in known.kernels), *known.variables]
        units.append(Unit(" ".join(symbols) * (at < len(sources)), partial(Declarations, *known)))
    return tuple(units)


def mentioning(units: Iterable[Unit], text: str) -> list[Unit]:
    """Return the sources whose code has that text, so that no other need be compiled again."""
    return [unit for unit in units if text in (unit._ptx or text)]
