"""Checks of arguments."""

from __future__ import annotations

import operator
import reprlib
from typing import Any, TypeVar

import numpy as np

from .. import CudaDevice, GpuNotSupportedException, IllegalArgumentException

T = TypeVar("T")


def integer(value: Any, what: str, low: int | None = None, high: int | None = None) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise refusal(what, "an integer", value) from None
    if low is not None and (number < low or (high is not None and number > high)):
        raise refusal(what, f"at least {low}" if high is None else f"from {low} to {high}", number)
    return number


def flag(value: object, what: str) -> bool:
    if not isinstance(value, int | np.bool_ | np.integer) or value not in (0, 1):
        raise refusal(what, "True or False", value)
    return bool(value)


def instance(value: object, kind: type[T], what: str) -> T:
    if not isinstance(value, kind):
        raise refusal(what, f"a {kind.__name__}", value)
    return value


def refusal(what: str, wanted: str, value: object) -> IllegalArgumentException:
    return IllegalArgumentException(f"{what} must be {wanted}, not {shown(value)}")


def shown(value: object) -> str:
    brief = reprlib.Repr()
    brief.maxother = 80
    try:
        return brief.repr(value)
    except ValueError:  # Python limits the digits that it prints.
        return "a huge number"


def require_real_times(device: object, action: str = "tune") -> None:
    if instance(device, CudaDevice, "device").is_simulated:
        raise GpuNotSupportedException(
            f"the simulator's times say nothing of a GPU's, so it cannot {action}; use a GPU"
        )
