"""Shows which tensors PyTorch's own operators are about to write."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable
from typing import Any

from .. import scrambling

#: Batch normalisation writes these, and its schemas do not say so.
_UNDECLARED = "running_mean", "running_var"


def reported_to(report: Callable[[str, list[Any]], object]) -> Any:
    """Return a `with` block in which `report` gets each operator's name and written arguments."""
    modes = sys.modules.get("torch.utils._python_dispatch")
    base = getattr(modes, "TorchDispatchMode", None)
    # Before 2.9, a mode would turn torch.compile off for whatever ran under it.
    if not hasattr(base, "ignore_compile_internals"):
        return contextlib.nullcontext()
    return _mode(base, "torch._dynamo" in sys.modules)(report)


@functools.cache
def _mode(base: Any, has_dynamo: bool) -> Any:
    class Reporting(base):  # type: ignore[misc]
        supports_higher_order_operators = True

        def __init__(self, report: Callable[[str, list[Any]], object]) -> None:
            super().__init__()
            self._report = report

        @classmethod
        def ignore_compile_internals(cls) -> bool:
            return True

        @classmethod
        def _should_skip_dynamo(cls) -> bool:
            return has_dynamo  # To hide from Dynamo, PyTorch would import it, which takes seconds.

        def __torch_dispatch__(
            self, operator: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            named = kwargs or {}
            if written := [
                args[at] if at < len(args) else named.get(name) for at, name in _written(operator)
            ]:
                self._report(str(operator), written)
            scrambling.after_operator(operator, result := operator(*args, **named))
            return result

    return Reporting


@functools.cache
def _written(operator: Any) -> list[tuple[int, str]]:
    parameters = getattr(getattr(operator, "_schema", None), "arguments", ())
    return [
        (at, each.name)
        for at, each in enumerate(parameters)
        if each.name in _UNDECLARED or (each.alias_info and each.alias_info.is_write)
    ]
