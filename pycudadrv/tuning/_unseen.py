"""Finds the writes that no watch sees, such as CuPy's or Triton's, by what they change."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from .. import CudaDevice, _trials
from . import _reach
from ._undo import Place, put_back, sums_of

_Work = Callable[[], object]
#: The smallest arrays are copied ahead, up to this many bytes. The others only get a checksum.
_MOST_BYTES = 1 << 30
#: How long, and how often, an array is looked at while the function does not run.
_QUIET_SECONDS, _LOOKS = 0.1, 20
#: Two searches that ran and rested in step would each take the other's writes for their own.
_LOCK = threading.RLock()


def within(room: int, places: Iterable[Place]) -> list[Place]:
    """Return the smallest, as many as fit so many bytes."""
    ranked = sorted(places, key=lambda each: len(each.span))
    return [each for each in ranked if (room := room - len(each.span)) >= 0]


class Unseen:
    """The arrays that a call can reach besides the `given`. Most are only read, or not its own."""

    def __init__(self, device: CudaDevice, call: partial[Any], given: list[Place]) -> None:
        self._device, self._call, self._given = device, call, given
        self._room = min(_MOST_BYTES, device.get_free_memory() // 8)
        #: The checksum of each as it is between runs.
        self._sums: dict[Place, int] = {}
        #: Each array by its id, and its place if that can be written on the device.
        self._found: dict[int, tuple[object, Place | None]] = {}
        #: Where something else writes.
        self._busy: set[range] = set()
        #: Those that the function writes in each run, with what to restore.
        self.written: list[Place] = []
        #: The whole process's arrays, once the function's own cannot all be told.
        self._all: list[object] = []
        self._settle(self.look())

    def widen(self) -> None:
        """Take in all arrays that there are now, since an address may lead to any."""
        if not self._all:
            self._all = _reach.all_arrays()
            self._settle([each for each in self.look() if each not in self._sums])

    def look(self) -> dict[Place, int]:
        """Return the checksums of all, including those that the function has made since."""
        known, self._found, has_table = self._found, {}, False
        near, is_whole = _reach.arrays(self._call)
        self._all = self._all if is_whole else self._all or _reach.all_arrays()
        for array in *near, *self._all:
            entry = known.get(id(array))
            if entry is None or (entry[1] and not entry[1].is_open):
                entry = array, (place := self._place_of(array))
                has_table |= bool(place and not self._all and place.holds_addresses())
            self._found[id(array)] = entry
        if has_table:  # Another library's kernel may write through it.
            self.widen()
        # Of those with one span, an old one has the copy.
        places = sorted(
            filter(None, (a for _, a in self._found.values())), key=self._sums.__contains__
        )
        distinct = {a.span: a for a in places if a.span and a.span not in self._busy}
        restored = self._given + self.written
        places = [a for a in distinct.values() if not any(b.covers(a) for b in restored)]
        self._sums = {each: self._sums[each] for each in places if each in self._sums}
        return sums_of(self._device, places)

    def _place_of(self, array: object) -> Place | None:
        view = _trials.writable_view(array, self._device)
        # A model that is put to sleep keeps its addresses, with no memory behind them.
        return Place(self._device, view) if view is not None and _trials.is_mapped(view) else None

    def changed(self, sums: dict[Place, int]) -> list[Place]:
        return [place for place, each in sums.items() if self._sums.get(place) != each]

    def _settle(self, places: Iterable[Place]) -> None:
        """Take them as they are now for what a try starts from."""
        self._sums |= (sums := sums_of(self._device, places))
        room = self._room - sum(len(each.span) for each in self._sums if each.is_saved)
        saved = [each for each in sums if each.is_saved]
        for place in saved + within(room, (each for each in sums if not each.is_saved)):
            place.save()

    def _changing(self, places: list[Place], work: _Work) -> list[Place]:
        if not places:
            return []
        before, _, after = sums_of(self._device, places), work(), sums_of(self._device, places)
        return [each for each in after if after[each] != before[each]]

    def review(self, rerun: _Work, kept: list[Place], *, failed: bool) -> list[Place]:
        """Undo a candidate's unseen writes, and return the arrays where that cannot be done.

        A change that `rerun` does not repeat is set-up or another thread's, and stays. So do the
        places that are `kept`.
        """
        if not (changed := self.changed(self.look())):
            return []
        movable = {a for a in changed if a.is_saved and not any(map(a.overlaps, kept))}
        # To undo another thread's write even for a moment could lose its next one. So first see
        # the function change the array, unless what it has left there must go.
        trusted = movable if failed or threading.active_count() == 1 else set()
        own = _trials.locked(_LOCK, self._own, changed, trusted, movable, rerun)
        self.written += movable.intersection(own)
        put_back(self._device, self.written)
        self._settle(each for each in changed if each not in own)
        return [each for each in own if each not in movable]

    def _own(
        self, changed: list[Place], trusted: set[Place], movable: set[Place], rerun: _Work
    ) -> list[Place]:
        """Return those that change when the function runs, and not while it does not."""
        start, doubted = time.monotonic(), [each for each in changed if each not in trusted]
        suspects = [*trusted, *self._changing(self._changing(doubted, rerun), rerun)]
        rest = partial(time.sleep, max(_QUIET_SECONDS, time.monotonic() - start) / _LOOKS)
        for _ in range(_LOOKS):  # A value may also change and change back.
            self._busy |= {each.span for each in self._changing(suspects, rest)}
            suspects = [each for each in suspects if each.span not in self._busy]
        # From the old values, so that a write of the same value as before shows too.
        aside = [each.copy() for each in suspects if each in movable]
        try:
            put_back(self._device, movable.intersection(suspects))
            return self._changing(suspects, rerun)
        finally:
            put_back(self._device, aside)
