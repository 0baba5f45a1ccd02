"""Tries an autotuned call's candidates, holds them to one another, and times the right ones."""

from __future__ import annotations

import math
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from .. import CudaBuffer, CudaEvent, _trials
from ._reference import Reference, is_number
from ._rehearsal import FirstRun, Rehearsal, arrays_in
from ._results import Results, Trial, TuningException, spelled
from ._space import Point
from ._timing import MOST_TRIES, milliseconds, times
from ._undo import Undo, has_failed

#: Each result that differs from all before it is kept, up to this many.
_MOST_KEPT = 8


@contextmanager
def _trying(point: Point) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        error.add_note(f"autotune was trying {spelled(point)}.")
        raise


class Contest:
    """Only arguments and results are compared, since other arrays may be scratch memory."""

    def __init__(self, rehearsal: Rehearsal, tolerances: tuple[float | None, float | None]) -> None:
        self._rehearsal, self._device, self._tolerances = rehearsal, rehearsal.device, tolerances
        self._events = [
            (CudaEvent(self._device), CudaEvent(self._device)) for _ in range(MOST_TRIES)
        ]
        #: Each distinct result, and the candidates that gave it.
        self._groups: list[tuple[dict[str, Reference], list[int]]] = []
        #: The first run that went through, and its candidate.
        self._first: tuple[FirstRun, int] | None = None
        #: That run, if it has to count as the call.
        self.counted: FirstRun | None = None
        #: Whether there were bounds checks, which change the times.
        self.is_checked = False

    def hold(self, name: str, points: Sequence[Point]) -> Results:
        start, trials, errors = time.monotonic(), list[Trial](), list[Exception]()
        for at, point in enumerate(points):
            try:
                with _trying(point):
                    trials.append(Trial(point, "wrong", None, self._check(at, point)))
            except Exception as error:
                if not has_failed(error):
                    raise
                traceback.clear_frames(error.__traceback__)  # They hold its temporaries.
                errors = errors or [error]
                trials.append(Trial(point, "failed", None, str(error).partition("\n")[0]))
        if not (self._groups and self._first):
            errors[0].add_note(f"None of the {len(points)} candidates can run.")
            raise errors[0]
        right, best, (first, first_at) = self._majority(name, trials), math.inf, self._first
        if first_at not in right:
            first.require_undone("gave a wrong result")
        elif first.is_unlike:
            self.counted = first
        for at in right:
            with _trying(points[at]), self._rehearsal.undo() as undo:
                taken = self._time(undo, points[at], best)
            trials[at], best = Trial(points[at], "ok", taken), min(best, taken)
        trials.sort(key=lambda trial: trial.milliseconds or math.inf)
        return Results(tuple(trials), "complete", time.monotonic() - start)

    def _check(self, at: int, point: Point) -> str:
        """Run a candidate, and put it in its group. Return how it differs from the first."""
        run = FirstRun(self._rehearsal, point)
        run.take_back(may_count=not self._first)
        if run.error:
            raise run.error
        self._first = self._first or (run, at)
        with (
            self._rehearsal.undo() as undo
        ):  # Its set-up is done, so this is how it would be called.
            returned = undo.watch.run(partial(self._rehearsal.call, **point))
            self.is_checked |= undo.watch.is_checked
            return self._group(at, self._outputs(returned))

    def _outputs(self, returned: object) -> dict[str, CudaBuffer]:
        _trials.wait_for_all(self._device)
        found = arrays_in(returned)
        given = self._rehearsal.arrays | {f"result {n}": each for n, each in enumerate(found, 1)}
        return dict(part for each in given.items() for part in self._numbers(*each))

    def _group(self, at: int, outputs: dict[str, CudaBuffer]) -> str:
        reasons = []
        for references, members in self._groups:
            if not (reason := _difference(references, outputs)):
                members.append(at)
                break
            reasons.append(reason)
        else:
            if len(self._groups) < _MOST_KEPT:
                kept = {n: self._reference(n, each) for n, each in outputs.items()}
                self._groups.append((kept, [at]))
        return reasons[0] if reasons else ""

    def _reference(self, name: str, output: CudaBuffer) -> Reference:
        copy = CudaBuffer.from_array(self._device, output)
        return Reference(name, copy, *self._tolerances)

    def _numbers(self, name: str, given: Any) -> Iterator[tuple[str, CudaBuffer]]:
        """Yield an array in contiguous pieces that hold one kind of number."""
        if not (isinstance(given, CudaBuffer) and given.is_contiguous):
            given = CudaBuffer.from_array(self._device, given)
        if given.dtype is not None and given.dtype.names:
            records = given.to_array()
            for field in given.dtype.names:
                yield from self._numbers(f"{name}[{field!r}]", records[field])
        else:
            yield name, given if is_number(given.dtype) else given.view(np.uint8)

    def _majority(self, name: str, trials: list[Trial]) -> list[int]:
        (_, right), *others = sorted(self._groups, key=lambda group: -len(group[1]))
        if others and len(others[0][1]) == len(right):
            first, second = (trials[members[0]] for _, members in self._groups[:2])
            raise TuningException(
                f"the candidates of {name} disagree, and no result has a majority. With "
                f"{spelled(second.parameters)}, {second.reason} as with "
                f"{spelled(first.parameters)}. Mend the kernel, or take the wrong values out of "
                "the space. If that is rounding, give autotune a larger rtol= or atol=; if the "
                "array is scratch memory, make it inside the function"
            )
        for at in self._groups[0][1]:  # Its reason would be for the others.
            trials[at] = trials[at]._replace(reason="it disagrees with most of the others")
        self._groups = []
        return right

    def _time(self, undo: Undo, point: Point, best: float) -> float:
        call = partial(self._rehearsal.call, **point)
        undo.watch.run(call)
        if len(streams := undo.watch.streams()) == 1 and (stream := streams[0]):
            restore = partial(undo.restore, stream)
            return milliseconds(lambda n: times(stream, self._events[:n], restore, call), best)
        return milliseconds(lambda n: [self._on_the_clock(undo, call) for _ in range(n)], best)

    def _on_the_clock(self, undo: Undo, call: Callable[[], Any]) -> float:
        """For work that no one stream of ours has, as JAX's."""
        undo.finish()
        start = time.perf_counter()
        for each in _trials.leaves(call()):
            getattr(each, "block_until_ready", bool)()
        self._device.synchronize()
        return 1000 * (time.perf_counter() - start)


def _difference(references: dict[str, Reference], outputs: dict[str, CudaBuffer]) -> str | None:
    if references.keys() != outputs.keys():
        return f"it gives {len(outputs)} arrays, not {len(references)}"
    return next(filter(None, (references[name].mismatch(outputs[name]) for name in outputs)), None)
