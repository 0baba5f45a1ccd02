"""`autotune`: a function's parameters, tuned at its first call with each kind of arguments."""

from __future__ import annotations

import functools
import inspect
import itertools
import math
import threading
import warnings
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import cached_property, partial
from typing import Any, Protocol, TypeVar, cast

from .. import Cuda, CudaDevice, GpuWarning, IllegalArgumentException, _trials
from .._checks import refusal
from .._common.arrays import is_array
from .._tracing import untraced
from . import _keys
from ._contest import Contest
from ._database import Database
from ._entries import Key, TuningFileException, Value
from ._reference import tolerances
from ._rehearsal import FirstRun, Rehearsal
from ._results import Results, spelled
from ._space import Point, axes_of
from ._undo import CannotUndo, has_failed

R = TypeVar("R", covariant=True)
_MOST_CANDIDATES = 4096


class Autotuned(Protocol[R]):
    """What `autotune` makes of a function. Call it without the space's keywords."""

    @property
    def results(self) -> dict[Key, Results]:
        """The `Results` of each search in this process, by its `Key`."""

    def __call__(self, *args: Any, **keywords: Any) -> R: ...

    def key(self, *args: Any, **keywords: Any) -> Key:
        """Return the `Key` under which the database keeps the winner for a call.

        It takes the `args` and `keywords` of that call.
        """


def autotune(
    space: Mapping[str, Iterable[Value]],
    key: Callable[..., Hashable] | Iterable[str] | None = None,
    *,
    rtol: float | None = None,
    atol: float | None = None,
) -> Callable[[Callable[..., R]], Autotuned[R]]:
    """Return a decorator that gives a function the fastest values for some of its keywords.

        @autotune(space={"block": [64, 256, 1024]})
        def scale(x, a, *, block):
            kernel[x.dtype].launch(CudaGrid.covering(len(x), block), x, a, len(x))

    The first call with a key waits for the device and tries each candidate. It drops those that
    raise or that disagree with most others, and keeps the fastest in the default `Database`. After
    each try it restores all that pycudadrv or PyTorch wrote, and what other libraries wrote to
    arrays that the function can get at, so the call's effect happens once. What the function does
    in Python happens many times.

    On the simulator, in a capture and under a tracer nothing is timed: the call takes the stored
    winner, or else the first candidate that can launch. A call that gives the space's keywords
    itself is passed on as it is.

    Args:
        space: The values to try for each keyword, in all their combinations, up to 4,096.
        key: What tells calls apart, besides their arrays' device and dtypes: a list of parameters'
            names, or a function of a call's arguments. None means the arrays' extents, rounded up
            to powers of two.
        rtol: How far two candidates' floats may differ, as for `tune`.
        atol: Likewise.

    Raises:
        IllegalArgumentException: The function lacks one of the keywords, or a call has no array.
        TuningException: In a call, if the candidates disagree and no result has a majority. If all
            fail, the call raises the first one's error.
        IllegalStateException: In a call, if a candidate's first run can neither be undone nor count
            as the call.
    """
    axes, limits = axes_of(space), tolerances(rtol, atol)
    if (count := math.prod(map(len, axes.values()))) > _MOST_CANDIDATES:
        raise IllegalArgumentException(
            f"the space has {count} candidates, and autotune tries each, up to {_MOST_CANDIDATES}; "
            "narrow it down with tune first"
        )

    def decorate(function: Callable[..., R]) -> Autotuned[R]:
        tuner = _Tuner(function, axes, key, limits)
        quick = partial(tuner.quick.call, tuner.call)
        plain: Any = lambda *args, **keywords: quick(args, keywords)  # noqa: E731
        plain.tuner = tuner  # For `pycudadrv.torch`, which traces the function with a candidate.
        tuned: Any = functools.wraps(function)(untraced(plain, quick))
        tuned.key, tuned.results, tuned.__signature__ = tuner.key, tuner.results, tuner.signature
        tuner.quick.take_over(tuned)
        return cast(Autotuned[R], tuned)

    return decorate


class _Tuner:
    def __init__(
        self,
        function: Callable[..., Any],
        axes: dict[str, list[Value]],
        key: object,
        limits: tuple[float | None, float | None],
    ) -> None:
        if not callable(function) or inspect.iscoroutinefunction(function):
            raise refusal("what autotune decorates", "a plain function", function)
        self._function, self._axes, self._limits = function, axes, limits
        self._name = getattr(function, "__qualname__", type(function).__name__)
        self._points = [dict(zip(axes, p, strict=True)) for p in itertools.product(*axes.values())]
        whole = inspect.signature(function)
        try:
            whole.bind_partial(**self._points[0])
        except TypeError as error:
            raise IllegalArgumentException(
                f"{self._name} must take each name of the space as a keyword, but {error}"
            ) from None
        others = [each for each in whole.parameters.values() if each.name not in axes]
        self.signature = whole.replace(parameters=others)
        self.key_of = _keys.key_function(key, self.signature)
        self.results: dict[Key, Results] = {}
        #: The winners, also by the keys that compiled code makes.
        self._winners: dict[Key, Point] = {}
        self.quick = _trials.Winners(function, self.key_of)
        self._lock = threading.RLock()

    @cached_property
    def _version(self) -> str:
        return _keys.version(self._function, self._axes)

    def _arrays(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, Any]:
        """Return the arrays among the arguments, by names for messages."""
        try:
            bound = self.signature.bind(*args, **keywords).arguments
        except TypeError as error:
            raise IllegalArgumentException(f"{self._name}{self.signature}: {error}") from None
        found = {}
        for name, given in bound.items():
            arrays = [
                each for each in _trials.leaves(given) if _trials.is_traced(each) or is_array(each)
            ]
            for at, each in enumerate(arrays, 1):
                found[name if each is given else f"array {at} of {name}"] = each
        return found

    def _device(self, arrays: dict[str, Any]) -> CudaDevice:
        if any(map(_trials.is_traced, arrays.values())):  # It has yet to be placed.
            return CudaDevice(0) if Cuda.get_device_count() else CudaDevice.simulated()
        if device := _trials.device_of(arrays, None, self._name):
            return device
        raise IllegalArgumentException(
            f"{self._name} is autotuned, and none of its arguments is an array; pass it the arrays "
            "that its kernels work on"
        )

    def key(self, *args: Any, **keywords: Any) -> Key:
        arrays = self._arrays(args, keywords)
        return self._key(self._device(arrays), [*arrays.values()], args, keywords)

    def _key(self, device: CudaDevice, arrays: list[Any], args: Any, keywords: Any) -> Key:
        size = _keys.spelled(self.key_of(*args, **keywords)) if self.key_of else _keys.sizes(arrays)
        capability = device.get_attribute(device.ATTRIBUTE_COMPUTE_CAPABILITY)
        operation = f"{self._function.__module__}.{self._name}"
        dtypes = _keys.dtypes(arrays)
        return Key(operation, capability, device.get_name(), dtypes, self._version, size)

    def _names_a_candidate(self, keywords: dict[str, Any]) -> bool:
        given = self._axes.keys() & keywords.keys()
        if given and (missing := [name for name in self._axes if name not in given]):
            raise IllegalArgumentException(
                f"{self._name} was given {min(given)} but not {missing[0]}; give all of the "
                "space's keywords, or none"
            )
        return bool(given)

    def untimed(
        self, args: tuple[Any, ...], keywords: dict[str, Any], attempt: Callable[[Point], Any]
    ) -> Point:
        """Return the keywords to add to a traced call. `attempt` raises for those that fail."""
        if self._names_a_candidate(keywords):
            return {}
        key = self.key(*args, **keywords)
        return self._winners.get(key) or self._first_that_launches(key, attempt)[0]

    def call(self, quick_key: Hashable, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        call = partial(self._function, *args, **keywords)
        if self._names_a_candidate(keywords):
            return call()
        arrays = self._arrays(args, keywords)
        device = self._device(arrays)
        key = self._key(device, [*arrays.values()], args, keywords)
        if key not in self._winners:
            if any(map(_trials.is_traced, arrays.values())):
                return self._first_that_launches(key, lambda point: call(**point))[1]
            if capturing := _trials.Capturing.find(device, args):
                return self._first_that_launches(key, partial(_captured, capturing, call))[1]
            if not _can_time(device):
                attempt = partial(_simulated, device, arrays, call)
                self._winners[key], result = self._first_that_launches(key, attempt)
                return result
            # A second thread waits for the winner, and does not disturb the times.
            search = partial(_trials.locked, self._lock, self._tune, key, device, arrays, call)
            if counted := _trials.unwatched(search):  # It leaves an outer search nothing to undo.
                return counted.redo()
        self.quick.keep(quick_key, self._winners[key])
        return call(**self._winners[key])

    def _stored(self, key: Key) -> tuple[Point, bool]:
        """Return the best match, and whether it was measured on such a device."""

        def check(parameters: Point) -> None:
            if parameters not in self._points:
                raise ValueError(f"{spelled(parameters)} is not in the space")

        match = Database().lookup(key, self._points[0], check)
        return self._points[self._points.index(match.parameters)], match.level == "device"

    def _first_that_launches(self, key: Key, attempt: Callable[[Point], Any]) -> tuple[Point, Any]:
        stored, errors = self._stored(key)[0], list[Exception]()
        for point in stored, *(each for each in self._points if each is not stored):
            try:
                return point, attempt(point)
            except Exception as error:
                if not has_failed(error):
                    raise
                errors = errors or [error]
        errors[0].add_note(f"None of the {len(self._points)} candidates can run.")
        raise errors[0]

    def _tune(
        self, key: Key, device: CudaDevice, arrays: dict[str, Any], call: partial[Any]
    ) -> FirstRun | None:
        """Find the key's winner. Return the run that has to count as the call, if one does."""
        if key in self._winners:  # Another thread has just found it.
            return None
        stored, is_ours = self._stored(key)
        if is_ours or len(self._points) == 1:
            self._winners[key] = stored
            return None
        contest = Contest(Rehearsal(device, arrays, call), self._limits)
        self.results[key] = results = contest.hold(self._name, self._points)
        self._winners[key] = results.best.parameters
        try:
            if not contest.is_checked:
                Database().store(key, results.best.parameters, results.best.milliseconds)
        except TuningFileException as error:
            warnings.warn(f"{error}. Until then, each process tunes", GpuWarning, stacklevel=7)
        return contest.counted


def _can_time(device: CudaDevice) -> bool:
    return not device.is_simulated


def _captured(capturing: _trials.Capturing, call: Callable[..., Any], point: Point) -> Any:
    try:
        return capturing.watch(partial(call, **point))
    except Exception as error:
        if capturing.has_grown:
            raise CannotUndo(
                f"{spelled(point)} failed after it had added work to the graph; call the function "
                f"once before the capture. It failed with: {error}"
            ) from error
        raise


def _simulated(device: CudaDevice, arrays: dict[str, Any], call: partial[Any], point: Point) -> Any:
    def attempt() -> FirstRun:
        run = FirstRun(Rehearsal(device, arrays, call), point)
        if run.error or is_inner:  # The outer function's undoing must see the run that counts.
            run.take_back(may_count=True)
        return run

    is_inner = _trials.is_watched()
    if (run := _trials.unwatched(attempt)).error:
        raise run.error
    return call(**point) if is_inner and not run.is_unlike else run.redo()
