"""Keeps `torch.compile` from tracing into a call, which it would do with tensors that are fakes."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])


# The modules as attributes. torch.compile would walk the dict, and fail if an import came.
_IMPORTED = type("Imported", (), {})()
_IMPORTED.__dict__ = sys.modules


def untraced(function: F, quick: Callable[..., Any] | None = None) -> F:
    """Make `function` a break in PyTorch's graph, as a launch is.

    `quick` does the same as `function`, given its arguments as a tuple and a dict.
    """

    @functools.wraps(function)
    def call(*args: Any, **keywords: Any) -> Any:
        try:
            torch: Any = getattr(_IMPORTED, "torch", None)
            is_traced = torch is not None and torch.compiler.is_dynamo_compiling()
        except AttributeError:  # It is being imported, or is older than 2.3.
            is_traced = False
        if is_traced:
            return torch.compiler.disable(function)(*args, **keywords)
        return quick(args, keywords) if quick else function(*args, **keywords)

    return cast(F, call)
