"""Checks of the arguments that the public classes share."""

from __future__ import annotations

import inspect
import numbers
import operator
import reprlib
from collections.abc import Callable, Container, Iterable
from typing import Any, TypeVar

import numpy as np

from .errors import IllegalArgumentException

T = TypeVar("T")
_MOST = (1 << 63) - 1


def integer(value: Any, what: str) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise IllegalArgumentException(
            f"{what} must be an integer, not {reprlib.repr(value)}"
        ) from None


def in_range(value: Any, what: str, low: int, high: int) -> int:
    number = integer(value, what)
    if not low <= number <= high:
        shown = number if number.bit_length() < 256 else "a huge number"
        raise IllegalArgumentException(f"{what} must be from {low} to {high}, not {shown}")
    return number


def size(value: Any, what: str) -> int:
    plain = type(value) is int and 0 <= value <= _MOST
    return value if plain else in_range(value, what, 0, _MOST)


def instance(value: object, kind: type[T], what: str) -> T:
    if not isinstance(value, kind):
        raise IllegalArgumentException(
            f"{what} must be a {kind.__qualname__}, not {reprlib.repr(value)}"
        )
    return value


def symbol(value: object, what: str) -> str:
    name = instance(value, str, what)
    if not name.isprintable():  # The driver would stop reading at a NUL.
        raise IllegalArgumentException(f"{what} {name!a} has unprintable characters; remove them")
    return name


def symbols(values: object, what: str) -> list[str]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise IllegalArgumentException(
            f"{what} must be a list of strings, not {reprlib.repr(values)}"
        )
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
        raise IllegalArgumentException(
            f"timeout must be None or seconds from 0 up, not {reprlib.repr(value)}"
        )
    return forever if operator.gt(value, forever) else float(value)


def flag(value: object, what: str) -> bool:
    if not isinstance(value, int | np.bool_ | np.integer) or value not in (0, 1):
        raise IllegalArgumentException(f"{what} must be True or False, not {reprlib.repr(value)}")
    return bool(value)


def function(value: Any, what: str) -> Callable[[], object]:
    if not callable(value) or inspect.iscoroutinefunction(value):
        raise IllegalArgumentException(
            f"{what} must be a plain function of no arguments, not {reprlib.repr(value)}"
        )
    return value  # type: ignore[no-any-return]
