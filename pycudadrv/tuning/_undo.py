"""Undoes the writes that a watch sees in one run of a function, except for its set-up."""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

from .. import CudaDevice, CudaStream, FatalCudaException, IllegalStateException, _trials
from ._reference import checksums

Place = _trials.Place
#: The name of a piece of work, and the span of addresses that it may write.
Kind = tuple[str, range]
#: Further copies of memory that is already saved may take one part in this many of what is free.
_PARTS = 8


class CannotUndo(IllegalStateException):
    """No other candidate may be tried."""


def has_failed(error: BaseException) -> bool:
    """Return whether an error only rules out its candidate. A fault or a hazard is a bug."""
    is_final = isinstance(error, FatalCudaException | Warning | CannotUndo)
    return isinstance(error, Exception) and not is_final


def sums_of(device: CudaDevice, places: Iterable[Place]) -> dict[Place, int]:
    """Return checksums of the memory as it is once all queued work is done."""
    _trials.wait_for_all(device)
    live = [each for each in places if each.is_open]
    return dict(zip(live, checksums(device, [each.current() for each in live]), strict=True))


def put_back(device: CudaDevice, places: Iterable[Place]) -> None:
    _trials.wait_for_all(device)
    for place in places:
        place.restore(CudaStream.default(device))
    device.synchronize()


class _Write(NamedTuple):
    kind: Kind
    #: How many of its kind came before.
    number: int
    place: Place


class Undo:
    """Copies of memory as it was before a run. The `given` are saved already.

    All else is saved before each write. The writes that a second run does not repeat are set-up,
    such as filling a table, and must stay: the function will not make them again. The end of a
    `with` block restores the rest.
    """

    def __init__(self, device: CudaDevice, given: list[Place], *, may_set_up: bool = False) -> None:
        self._device, self._given = device, given
        self._room = device.get_free_memory() // _PARTS if may_set_up else 0
        #: The writes outside the given places, in order.
        self._log: list[_Write] = []
        self._saved: dict[range, Place] = {}
        #: The writes of each kind, and how many of the first are set-up.
        self._counts, self._set_up = Counter[Kind](), Counter[Kind]()
        #: What an earlier run's writes found, to be put back when they are repeated.
        self._earlier: dict[Kind, Place] = {}
        # A cycle would keep the run's temporaries, and our copies, until the next collection.
        self.watch = _trials.Watch(device, partial(Undo._before_write, weakref.proxy(self)))

    def _before_write(self, name: str, place: Place) -> None:
        if any(each.covers(place) for each in self._given):
            return
        kind, earlier = (name, place.span), self._saved.get(place.span)
        size = len(place.span) if earlier and earlier.covers(place) else 0
        if size <= self._room:
            self._room -= size
            self._saved[place.span] = place.save()
        self._log.append(_Write(kind, self._counts[kind], place))
        self._counts[kind] += 1
        if found := self._earlier.pop(kind, None):  # A counter that ran on could cause an overrun.
            put_back(self._device, [found])

    def __enter__(self) -> Undo:
        return self

    def __exit__(self, *_: object) -> None:
        self.finish()

    def attempt(self, function: Callable[[], object]) -> object:
        """Return the function's result, or None if it fails."""
        try:
            return self.watch.run(function)
        except Exception as error:
            if not has_failed(error):
                raise
            return None

    def keep_set_up(self, function: Callable[[], object]) -> bool:
        """Run the function again, to learn which writes must stay. Return whether they can."""
        self._set_up = self._counts.copy()
        # The first pass keeps all, since a kernel may fault without its table. The second shows
        # whether a write was left out only because of what had been kept.
        for is_first in True, False:
            self.finish()
            again, kept = Undo(self._device, self._given), self._set_up
            again._earlier = {each.kind: each.place for each in self._log if is_first}
            with again:
                again.attempt(function)
            self._set_up = kept & (self._counts - again._counts)
            if self._set_up == kept:
                break
            if is_first:
                self._forget_idle_writes()
        firsts = {each.span: each for each in reversed(self.places(is_set_up=False))}
        unsaved = [each for each in firsts.values() if not each.is_saved]
        set_up = self.places(is_set_up=True)
        return not (self._overwritten() or any(a.overlaps(b) for a in unsaved for b in set_up))

    def places(self, *, is_set_up: bool) -> list[Place]:
        return [each.place for each in self._log if self._is_set_up(each) == is_set_up]

    def _is_set_up(self, write: _Write) -> bool:
        return write.number < self._set_up[write.kind]

    def _overwritten(self) -> set[range]:
        """Return where set-up came after another write, whose undoing would take it away."""
        undone, found = dict[range, Place](), set()
        for write in self._log:
            if not self._is_set_up(write):
                undone[write.place.span] = write.place
            elif any(each.overlaps(write.place) for each in undone.values()):
                found.add(write.place.span)
        return found

    def _forget_idle_writes(self) -> None:
        """A launch may count as a write to all its module's variables, but seldom changes them."""
        for span in self._overwritten():
            places = [each.place for each in self._log if each.place.span == span]
            after = [*places[1:], places[-1].copy()]
            idle = {a for a, b in zip(places, after, strict=True) if self._are_alike(a, b)}
            self._log = [each for each in self._log if each.place not in idle]

    def _are_alike(self, *places: Place) -> bool:
        copies = [each.saved() for each in places if each.is_saved]
        return len(copies) == len(places) and len({*checksums(self._device, copies)}) == 1

    def _undone(self) -> list[Place]:
        """Where two overlap, the earlier has the last word."""
        return (self._given + self.places(is_set_up=False))[::-1]

    def restore(self, stream: CudaStream) -> None:
        """Queue the copies back."""
        for place in self._undone():
            place.restore(stream)

    def finish(self) -> None:
        """Restore after all queued work, and wait."""
        put_back(self._device, self._undone())
