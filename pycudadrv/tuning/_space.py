"""A parameter space, and the order in which it is searched."""

from __future__ import annotations

import math
import random
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from .. import CudaBuffer, IllegalArgumentException
from .._checks import instance, refusal
from ._entries import Value, parameters_of, value_of

Point = dict[str, Value]
Constraint = Callable[[Point], object]
#: The search looks around this many of the fastest candidates.
_LEADERS = 3
#: Of this many candidates, one is drawn at random even while there are neighbours to try.
_EXPLORE_EVERY = 4


def defines(parameters: Mapping[str, Value]) -> list[str]:
    """Return the compiler options by which `tune` makes each parameter a macro, as `["-DN=4"]`.

        module = CudaModule.compile(device, source, defines(results.best.parameters))

    Args:
        parameters: A value for each name. A bool becomes 0 or 1, and a string is code, such as the
            name of a type.

    Raises:
        IllegalArgumentException: A name cannot be a macro's, or a value is not a bool, a 64-bit
            integer, a finite float or a string of one line.
    """
    options = []
    for name, value in parameters_of(parameters).items():
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise refusal("a parameter's name", "that of a macro", name)
        if isinstance(value, str) and not value.isprintable():
            raise refusal(f"the value of {name}", "code on one line", value)
        options.append(f"-D{name}={int(value) if isinstance(value, bool) else value}")
    return options


def sequence(given: Any, what: str, wanted: str) -> list[Any]:
    if isinstance(given, str | bytes | Mapping | CudaBuffer) or not isinstance(given, Iterable):
        raise refusal(what, wanted, given)
    return list(given)


def axes_of(space: object) -> dict[str, list[Value]]:
    if not isinstance(space, Mapping):
        raise refusal("space", 'a mapping, such as {"BLOCK": [64, 128]}', space)
    axes = {}
    for name, given in space.items():
        what = f"space[{name!r}]"
        values = [value_of(each, what) for each in sequence(given, what, "a list of values")]
        if not values:
            raise IllegalArgumentException(f"{what} is empty; give it at least one value")
        axes[instance(name, str, "a parameter's name")] = list(dict.fromkeys(values))
    return axes


class Search:
    """Tries `first`, and then mostly the neighbours of the fastest: those that differ in one value.

    In time it reaches every point that the constraints allow, each once.
    """

    def __init__(self, space: object, constraints: object, first: object) -> None:
        self._axes = axes_of(space)
        self._constraints = sequence(constraints, "constraints", "a list of functions")
        for constraint in self._constraints:
            if not callable(constraint):
                raise refusal("a constraint", "a function of the parameters", constraint)
        self._first = [parameters_of(p, "first") for p in sequence(first, "first", "a list")]
        for point in self._first:
            if point.keys() != self._axes.keys():
                raise refusal("each of first", f"a value for each of {list(self._axes)}", point)
        self._seen: set[tuple[Value, ...]] = set()
        self._random, self._drawn = random.Random(0), 0
        self._unseen = self._shuffled()
        self.exhausted = False

    def draw(self, ranked: list[Point], goes_on: Callable[[], bool]) -> Point | None:
        """Return a new candidate, or None if there are no more or `goes_on()` has ended."""
        while self._first:
            if self._admits(point := self._first.pop(0)):
                return point
        self._drawn += 1
        for leader in ranked[:_LEADERS] if self._drawn % _EXPLORE_EVERY else ():
            near = [leader | {name: v} for name, values in self._axes.items() for v in values]
            self._random.shuffle(near)
            if (found := next(filter(self._admits, near), None)) is not None:
                return found
        for point in self._unseen:
            if self._admits(point):
                return point
            if not goes_on():
                return None
        self.exhausted = True
        return None

    def _admits(self, point: Point) -> bool:
        values = tuple(point[name] for name in self._axes)
        if values in self._seen or not all(holds(dict(point)) for holds in self._constraints):
            return False
        self._seen.add(values)
        return True

    def _shuffled(self) -> Iterator[Point]:
        """Yield every point, in a scattered order, without listing them."""
        total = math.prod(map(len, self._axes.values()))
        stride = total * 618_033_988_749 // 10**12  # The golden ratio spreads them most evenly.
        while math.gcd(stride, total) != 1:
            stride += 1
        for count in range(total):
            index, point = count * stride % total, {}
            for name, values in self._axes.items():
                index, choice = divmod(index, len(values))
                point[name] = values[choice]
            yield point
