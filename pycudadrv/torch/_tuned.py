"""Traces an autotuned function with its winner, or else the first candidate that can launch."""

from __future__ import annotations

from typing import Any

import torch
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing

from .. import CudaGrid
from .._runtime import watching
from . import _internals, _operators


def call(function: Any, /, *args: Any, **keywords: Any) -> Any:
    chosen = candidate(function.tuner, args, keywords)
    if chosen is None:
        return torch.compiler.disable(function)(*args, **keywords)
    return function.tuner._function(*args, **keywords, **chosen)


def candidate(tuner: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """Return the keywords to add. It is None after a break in the graph, on real tensors."""
    if torch.compiler.is_dynamo_compiling() or not _internals.runs_on_fakes():
        return None

    def attempt(point: dict[str, Any]) -> None:
        # Outside the graph, which would keep the first half of a candidate that then fails.
        with disable_proxy_modes_tracing():
            given, named = _internals.example_of((args, keywords))
            watching.watched(_trying, lambda: tuner._function(*given, **named, **point))

    return tuner.untimed(args, keywords, attempt)


def _trying(*_: object) -> None:
    """Marks the thread. While any is watched, no launch takes the compiled path."""


def is_trying() -> bool:
    return watching.current.watcher is _trying


def check_launch(kernel: Any, grid: Any, args: tuple[Any, ...], named: dict[str, Any]) -> None:
    placed = _operators.placed(kernel, args, named)
    if isinstance(grid, CudaGrid):
        placed._check_grid(grid)
