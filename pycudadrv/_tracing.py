"""Keeps PyTorch from tracing into a call, which it would do with tensors that are fakes."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

F = TypeVar("F", bound=Callable[..., Any])

# The modules as attributes. torch.compile would walk the dict, and fail if an import came.
_IMPORTED = type("Imported", (), {})()
_IMPORTED.__dict__ = sys.modules

#: Set by `pycudadrv.torch`. Returns what to call in place of a function while PyTorch traces it,
#: or None.
stand_in_for: Callable[[Callable[..., Any]], Callable[..., Any] | None] | None = None


def untraced(function: F, quick: Callable[..., Any] | None = None) -> F:
    """Make `function` a break in `torch.compile`'s graph.

    `quick` does the same as `function`, given its arguments as a tuple and a dict.
    """

    @functools.wraps(function)
    def call(*args: Any, **keywords: Any) -> Any:
        _ = np  # Without this name or a tensor, torch.compile would skip on to `function`.
        try:
            torch: Any = getattr(_IMPORTED, "torch", None)
            is_traced = torch is not None and torch.compiler.is_dynamo_compiling()
        except AttributeError:  # It is being imported, or is older than 2.3.
            is_traced = False
        if stand_in_for and (stand_in := stand_in_for(function)):
            return stand_in(*args, **keywords)
        if is_traced:
            return torch.compiler.disable(function)(*args, **keywords)
        return quick(args, keywords) if quick else function(*args, **keywords)

    return cast(F, call)
