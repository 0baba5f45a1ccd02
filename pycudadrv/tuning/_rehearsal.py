"""Runs a call's candidates so that its effect happens once."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from numbers import Number
from typing import Any

from .. import CudaBuffer, CudaDevice, _trials
from .._common.arrays import is_array
from ._reference import checksums
from ._results import spelled
from ._space import Point
from ._undo import CannotUndo, Place, Undo, has_failed, put_back, sums_of
from ._unseen import Unseen, within


class Rehearsal:
    """What all tries of one `call` share. It takes a candidate as keywords."""

    def __init__(self, device: CudaDevice, arrays: dict[str, Any], call: partial[Any]) -> None:
        self.device, self.call = device, call
        views = {name: _trials.writable_view(each, device) for name, each in arrays.items()}
        #: The arguments that can be written, by their names.
        self.arrays = {name: each for name, each in views.items() if each is not None}
        self._arguments = [Place(device, each).save() for each in self.arrays.values()]
        self.unseen = Unseen(device, call, self._arguments)

    @property
    def given(self) -> list[Place]:
        """What is restored whole after each try."""
        return self._arguments + self.unseen.written

    def undo(self, *, may_set_up: bool = False) -> Undo:
        return Undo(self.device, self.given, may_set_up=may_set_up)


class FirstRun:
    """A candidate's first run, which is made at once. It has a `result`, or else an `error`.

    A function may treat its first call unlike the next, as an optimizer does that starts its
    momentum then. No later run can stand for that one, so what it left is kept for `redo`.
    """

    def __init__(self, rehearsal: Rehearsal, point: Point) -> None:
        self._rehearsal, self._device, self._point = rehearsal, rehearsal.device, point
        self._function = partial(rehearsal.call, **point)
        self._undo = rehearsal.undo(may_set_up=True)
        self._undo.watch.before_blind_write = rehearsal.unseen.widen
        self.result: Any = None
        self.error: Exception | None = None
        #: Whether later runs leave other values, and whether that is more than chance.
        self.is_unlike = self._is_special = False
        self._left: list[Place] = []
        try:
            self.result = self._undo.watch.run(self._function)
        except BaseException as error:
            if not (isinstance(error, Exception) and has_failed(error)):
                self._undo.finish()
                raise
            self.error = error

    def take_back(self, *, may_count: bool) -> None:
        """Undo all but set-up. Until a candidate has run through, each `may_count` as the call."""
        rehearsal, undo = self._rehearsal, self._undo
        del self._undo  # It holds the run's temporaries.
        with undo:
            end = _End(rehearsal, undo, self.result) if may_count else None
            is_whole = undo.keep_set_up(self._function)
        kept = undo.places(is_set_up=True)
        stuck = rehearsal.unseen.review(self._rerun, kept, failed=bool(self.error))
        # These have no copy from before, so tries start from what the first run left there.
        copies = [end.copies[each] for each in stuck if end and each in end.copies]
        rehearsal.unseen.written += copies
        put_back(self._device, copies)
        self.is_unlike = self._is_special = bool(stuck) or not is_whole
        if len(copies) < len(stuck) or (self.is_unlike and not end):
            raise self._refusal("")
        if end and not self.is_unlike:
            sums, returned = later = self._rerun(end.outcome_of)
            self.is_unlike = not sums.items() <= end.sums.items() or returned != end.returned
            self._is_special = self.is_unlike and self._rerun(end.outcome_of) == later
        if self.error:
            self.require_undone("failed")
        self._left = end.changed_since() if end and self.is_unlike else []
        self.result = self.result if self.is_unlike else None

    def _rerun(self, then: Callable[[Undo, object], Any] = lambda *_: None) -> Any:
        with self._rehearsal.undo() as undo:
            return then(undo, undo.attempt(self._function))

    def require_undone(self, fault: str) -> None:
        if self._is_special:
            raise self._refusal(f" and {fault}") from self.error

    def _refusal(self, fault: str) -> CannotUndo:
        return CannotUndo(
            f"the function ran with {spelled(self._point)}{fault}, and autotune cannot undo all "
            "that it wrote: that run did more than the next, or another library wrote to an array "
            "that is new or too large to copy. Put a candidate that works first in the space, do "
            "set-up before the first call, or pass that array as an argument"
        )

    def redo(self) -> Any:
        """Make this run the call, and return its result."""
        put_back(self._device, self._left)
        return self.result


class _End:
    """How a first run left the memory: checksums of all, and copies of what may have changed."""

    def __init__(self, rehearsal: Rehearsal, undo: Undo, result: object) -> None:
        self._rehearsal, self._device = rehearsal, rehearsal.device
        views = (_trials.writable_view(each, self._device) for each in arrays_in(result))
        own = [Place(self._device, each) for each in views if each is not None]
        own += undo.places(is_set_up=False) + rehearsal.given
        self._own = [*{each.span: each for each in own}.values()]
        others = rehearsal.unseen.look()
        self.sums, self.returned = others | sums_of(self._device, self._own), self._digest(result)
        self.copies = {each: each.copy() for each in self._own}
        # A large array is not copied whole for a part of it that is.
        changed = rehearsal.unseen.changed(others)
        more = (a for a in changed if a.is_saved or not any(map(a.overlaps, self._own)))
        self.copies |= {a: a.copy() for a in within(self._device.get_free_memory() // 2, more)}

    def _digest(self, result: object) -> object:
        arrays = [CudaBuffer.from_array(self._device, each) for each in arrays_in(result)]
        scalars = [repr(each) for each in _trials.leaves(result) if isinstance(each, Number)]
        return checksums(self._device, arrays), scalars

    def outcome_of(self, undo: Undo, result: object) -> tuple[dict[Place, int], object]:
        """Return a later run's `sums`, of what it has written, and its `returned`."""
        written = {a.span: a for a in self._rehearsal.given + undo.places(is_set_up=False)}
        touched = (
            a for a in self.sums if a.span in written or any(map(a.overlaps, written.values()))
        )
        return sums_of(self._device, touched), self._digest(result)

    def changed_since(self) -> list[Place]:
        """Return the copies to put back. Other arrays may have been changed by another thread."""
        now = sums_of(self._device, self.copies.keys() & {*self._own, *self._rehearsal.given})
        return [self.copies[each] for each in now if now[each] != self.sums[each]]


def arrays_in(result: object) -> list[Any]:
    return [each for each in _trials.leaves(result) if is_array(each)]
