"""Remembers what a call's checks came to, by the kinds of its arguments.

On small arrays the checks take longer than the launch. So a call that has passed them keeps its
plan, and a later one whose arguments are of the same kinds goes straight to the launch:

    kinds, plan = memo.find((source, flag, target))
    if plan:
        try:
            return plan.launch(source, target, stream)
        except REFUSALS:
            pass
    ...  # Check everything, make the plan, and launch it.
    memo.keep(kinds, plan)

Kinds are facts, and hold no rule. They must have all that the checks read, except what a launch
checks each time: its stream, its scalars, and that its arrays are still there. A refusal leads back
to the checks, which word it, so a plan's first launch must be given all of the caller's arrays.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, Generic, TypeVar

from .. import IllegalArgumentException, IllegalStateException
from .._native import LaunchPlan as LaunchPlan
from .._native import kinds_of, repeat_plan

P = TypeVar("P")
REFUSALS = IllegalArgumentException, IllegalStateException
MOST_PLANS = 256


class Memo(Generic[P]):
    """Plans, which must refer to no array and no stream of a caller's.

    `constants` are more types whose values are their own kinds. Threads may share a memo, since
    each step is one operation on a dict, and any plan for the same kinds will do.
    """

    __slots__ = ("_constants", "_plans")

    def __init__(self, *constants: type) -> None:
        self._constants = constants
        self._plans: dict[Hashable, P] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Memo, self._constants  # Kinds mean nothing in another process.

    def find(
        self,
        arguments: tuple[Any, ...],
        state: Hashable = None,
        keywords: dict[str, Any] | None = None,
        variables: list[Any] | None = None,
    ) -> tuple[Hashable, P | None]:
        """Return a call's kinds, or None if it is too unusual to remember, and its plan if any.

        An array's kind is its device, dtype, shape, layout and alignment, and where it overlaps
        another. A number's kind is its value, except under the keyword `values`. `state` is
        whatever else the plan depends on. `variables` gets the arrays, and then those values.
        """
        found = [] if variables is None else variables
        kinds = kinds_of(state, arguments, keywords, self._constants, found)
        return kinds, self._plans.get(kinds)

    def repeater(self, policy_type: type, otherwise: Callable[..., Any]) -> Callable[..., Any]:
        """Return a compiled function that runs a call's `LaunchPlan`, or else `otherwise`."""
        return partial(repeat_plan, self._plans, policy_type, REFUSALS, otherwise)

    def keep(self, kinds: Hashable, plan: P) -> None:
        if kinds is not None:
            # Forgetting all at once leaves no bookkeeping for `find` to do.
            if len(self._plans) >= MOST_PLANS:
                self._plans.clear()
            self._plans[kinds] = plan
