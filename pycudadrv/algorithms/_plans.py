"""Remembers the buffers and the launches that an algorithm's call came to.

A later call whose arguments are of the same kinds repeats those in compiled code, and skips the
checks. `_common/memo.py` says what a kind is.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from .. import CudaBuffer, CudaGrid, CudaKernel
from .._common.memo import LaunchPlan, Memo
from .._tracing import untraced
from ._policy import ExecutionPolicy

F = TypeVar("F", bound=Callable[..., Any])


class Recording(ExecutionPolicy):
    """A copy of a policy, in which a `Call` notes what it does."""

    __slots__ = ("allocations", "is_repeatable", "launches", "views")

    def __init__(self, policy: ExecutionPolicy) -> None:
        self._device, self._stream, self._target = policy._device, policy._stream, policy._target
        #: Each argument, and the buffer that stands for it.
        self.views: list[tuple[Any, CudaBuffer]] = []
        #: With the number of their first bytes that are cleared.
        self.allocations: list[tuple[CudaBuffer, int]] = []
        #: With their arguments, except for the `values` that end each launch.
        self.launches: list[tuple[CudaKernel, CudaGrid, tuple[object, ...]]] = []
        self.is_repeatable = True

    def plan(self, variables: list[Any], value_count: int, result: object) -> LaunchPlan:
        """`variables` are the call's arrays and then its `values`, which the next call replaces."""
        first_value = len(variables) - value_count
        slots = [*variables, *(buffer for buffer, _ in self.allocations)]
        # Small numbers are shared objects, so only an array is known by its identity.
        places = {id(each): at for at, each in enumerate(slots) if not np.isscalar(each)}
        places |= {id(buffer): places[id(given)] for given, buffer in self.views}

        def place(argument: object) -> int:
            if isinstance(argument, CudaBuffer) or id(argument) in places:
                return places[id(argument)]
            slots.append(argument)
            return len(slots) - 1

        values = range(first_value, len(variables))
        launches = [
            (*step, (*map(place, arguments), *values)) for *step, arguments in self.launches
        ]
        returned = tuple(map(place, result)) if isinstance(result, tuple) else place(result)
        constants = slots[len(variables) + len(self.allocations) :]
        return LaunchPlan(self.allocations, launches, constants, returned)


def planned(function: F) -> F:
    """For an algorithm, whose first argument is its policy."""
    memo: Memo[LaunchPlan] = Memo()

    def record(policy: Any, *args: Any, **keywords: Any) -> Any:
        variables: list[Any] = []
        kinds, plan = None, None
        if type(policy) is ExecutionPolicy:
            kinds, plan = memo.find(args, policy._target, keywords, variables)
        if kinds is None or plan:  # A plan that is known has been refused, which the checks word.
            return function(policy, *args, **keywords)
        result = function(recording := Recording(policy), *args, **keywords)
        if recording.is_repeatable:
            memo.keep(kinds, recording.plan(variables, len(keywords.get("values") or ()), result))
        return result

    functools.update_wrapper(record, function)
    return cast(F, untraced(record, memo.repeater(ExecutionPolicy, record)))
