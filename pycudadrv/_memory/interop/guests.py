"""Other libraries' arrays among a launch's arguments: the stream that they call for, and holds."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator, Sequence
from functools import partial
from typing import Any

from ..._native import MapOwner, RegionOwner
from ..._runtime.context import Context
from ..._runtime.streams import Stream
from ...errors import IllegalArgumentException
from . import foreign, libraries
from .arrays import Array
from .libraries import Library


def is_guest(given: object) -> bool:
    """Return whether `given` is another library's array, or a view or a tensor map of one."""
    if isinstance(given, MapOwner):
        given = given._array
    if isinstance(given, RegionOwner):
        return given._region.memory.library is not None
    return foreign.is_array(given)


def leaves(given: object) -> Iterator[object]:
    """Yield what nested tuples and dicts hold, as those of a struct do."""
    if isinstance(given, tuple | dict):
        for item in given.values() if isinstance(given, dict) else given:
            yield from leaves(item)
    else:
        yield given


def stream_of_known(context: Context, arrays: Sequence[Any]) -> Stream | None:
    """Return `Guests.stream()` quickly, or None if the compiled reader cannot take each array."""
    found: dict[Library, None] = {}
    for given in arrays:
        if given is not None:
            library = libraries.BY_TYPE.get(type(given))
            if library is None or library not in context.libraries:
                return None
            if not (facts := MapOwner._read(given)) or facts[0] != context.ordinal:
                return None
            found[library] = None
    return libraries.stream_for(context, list(found))


class Guests:
    """`values` has each array in the form that packs. `where` names an index in a refusal."""

    def __init__(self, context: Context, args: Sequence[Any], where: Callable[[int], str]) -> None:
        self._context, self._where = context, where
        self._maps: dict[int, Any] = {
            i: each for i, each in enumerate(args) if isinstance(each, MapOwner)
        }
        args = [each._array if isinstance(each, MapOwner) else each for each in args]
        self.values = list(args)
        look = partial(foreign.look, takes_pinned=True)
        self._places = [index for index, given in enumerate(args) if foreign.is_array(given)]
        self._succeeding: list[Library] = []
        found: dict[Library | None, None] = {}
        for index, given in enumerate(args):
            if index in self._places:
                self.values[index] = array = self._named(index, look, given, context) or given
                found[array.library if array is not given else None] = None
            elif isinstance(given, RegionOwner) and given._region.memory.context is context:
                found[given._region.memory.library] = None
        self._libraries = [library for library in found if library]
        #: The arrays that must live until the work is done.
        self.held: list[Array] = []

    def _named(self, index: int, step: Callable[..., Any], *arguments: object) -> Any:
        try:
            return step(*arguments)
        except IllegalArgumentException as error:
            raise IllegalArgumentException(f"{self._where(index)}: {error}") from error.__cause__

    def stream(self) -> Stream:
        """Return the stream for work that was given none."""
        return libraries.stream_for(self._context, self._libraries)

    def take(
        self, on: Stream, positions: Sequence[int], strided: Container[int], *, hold_all: bool
    ) -> None:
        """Order `on` after the arrays' producers. `positions` has that of each one's argument."""
        arrays = []
        for index in self._places:
            if not isinstance(self.values[index], Array):
                self.values[index] = self._named(index, foreign.borrow, self.values[index], on)
            arrays.append(array := self.values[index])
            if (position := positions[index]) not in strided and index not in self._maps:
                advice = f", or let the kernel take any layout there with strided=[{position}]"
                self._named(index, array.require_contiguous, advice)
        for index, given in self._maps.items():
            self.values[index] = given._over(self.values[index])
        # On a stream that the caller chose, a view follows only the work from before `wrap`.
        is_in_line, lending = on.place is on, {array.library for array in arrays}
        ordered = [each for each in self._libraries if is_in_line or each in lending]
        at_home = [each for each in ordered if each.precede(on) and each.orders_reuse]
        self._succeeding = ordered if is_in_line else []
        self.held = [
            each for each in arrays if hold_all or each.is_pinned or each.library not in at_home
        ]

    def hand_back(self, on: Stream) -> None:
        """Order the libraries' later work after what has been queued."""
        for array in self.held:
            foreign.hand_back(array.stream, on)
        for library in self._succeeding:
            library.succeed(on)
