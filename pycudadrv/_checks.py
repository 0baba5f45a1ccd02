"""Checks of the arguments that the public classes and the upper packages share."""

from __future__ import annotations

import inspect
import numbers
import operator
import reprlib
from collections.abc import Callable, Container, Iterable
from types import GenericAlias
from typing import Any, TypeVar, get_args, get_origin

import numpy as np

from .errors import IllegalArgumentException

T = TypeVar("T")
_MOST = (1 << 63) - 1


def refusal(what: str, wanted: str, value: object) -> IllegalArgumentException:
    return IllegalArgumentException(f"{what} must be {wanted}, not {shown(value)}")


def shown(value: object) -> str:
    brief = reprlib.Repr()
    brief.maxother = 80
    is_huge = isinstance(value, int) and value.bit_length() >= 256
    try:
        return "a huge number" if is_huge else brief.repr(value)
    except ValueError:  # Python limits the digits that it prints.
        return "a huge number"


def integer(value: Any, what: str, low: int | None = None, high: int | None = None) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise refusal(what, "an integer", value) from None
    if low is not None and (number < low or (high is not None and number > high)):
        raise refusal(what, f"at least {low}" if high is None else f"from {low} to {high}", number)
    return number


def size(value: Any, what: str) -> int:
    plain = type(value) is int and 0 <= value <= _MOST
    return value if plain else integer(value, what, 0, _MOST)


def instance(value: object, kind: type[T], what: str) -> T:
    if not isinstance(value, kind):
        raise refusal(what, f"a {kind.__qualname__}", value)
    return value


def symbol(value: object, what: str) -> str:
    name = instance(value, str, what)
    if not name.isprintable():  # The driver would stop reading at a NUL.
        raise IllegalArgumentException(f"{what} {name!a} has unprintable characters; remove them")
    return name


def symbols(values: object, what: str) -> list[str]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise refusal(what, "a list of strings", values)
    return [symbol(value, f"each of {what}") for value in values]


def bounds(start: Any, end: Any, length: int, what: str) -> tuple[int, int]:
    """Check a half-open range in Java's order. `what` names the units and their owner."""
    start = 0 if start is None else integer(start, "a range's start")
    if end is None:
        end = max(length, start)
    end = integer(end, "a range's end")
    if start > end:
        advice = f"start within the {length} {what}" if start > length else "swap its ends"
        raise IllegalArgumentException(f"the range {start} to {end} is backwards; {advice}")
    if start < 0 or end > length:
        raise IndexError(f"the range {start} to {end} is outside the {length} {what}")
    return start, end


def one_of(value: Any, known: Container[int], what: str, choices: str) -> int:
    number = integer(value, what)
    if number not in known:
        raise IllegalArgumentException(f"{what} cannot be {number}; use {choices}")
    return number


def timeout(value: Any, forever: float) -> float:
    """Return seconds, of which `forever` is the most."""
    if not (isinstance(value, numbers.Real) and operator.ge(value, 0)):
        raise refusal("timeout", "None or seconds from 0 up", value)
    return forever if operator.gt(value, forever) else float(value)


def flag(value: object, what: str) -> bool:
    if not isinstance(value, int | np.bool_ | np.integer) or value not in (0, 1):
        raise refusal(what, "True or False", value)
    return bool(value)


def function(value: Any, what: str) -> Callable[[], object]:
    if not callable(value) or inspect.iscoroutinefunction(value):
        raise refusal(what, "a plain function of no arguments", value)
    return value  # type: ignore[no-any-return]


def has_form(value: object, kind: Any) -> bool:
    """As `isinstance`, but looks into a `list[...]`, `dict[str, ...]` or `tuple[...]` of JSON."""
    if type(kind) is not GenericAlias:  # Asked first, for each of an entry's many files.
        return isinstance(value, kind)
    container, parts = get_origin(kind), get_args(kind)
    if container is dict:
        return isinstance(value, dict) and all(has_form(item, parts[1]) for item in value.values())
    if container is list:
        return isinstance(value, list) and all(has_form(item, parts[0]) for item in value)
    return isinstance(value, list) and len(value) == len(parts) and all(map(has_form, value, parts))
