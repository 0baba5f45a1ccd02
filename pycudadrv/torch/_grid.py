"""A grid whose sizes are symbolic."""

from __future__ import annotations

from typing import Any

import torch

from .. import CudaGrid, Dim3

#: The properties that can be read without fixing a size.
DIMENSIONS = {f"{part}_dim_{axis}" for part in ("grid", "block") for axis in "xyz"}


class SymbolicGrid:
    """The arguments of `CudaGrid`, or of `covering`. The graph makes the grid each time it runs."""

    def __init__(self, covers: bool, args: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        self._recipe = covers, args, keywords

    def __getattr__(self, name: str) -> Any:
        if name in DIMENSIONS:
            return dimension(name, *self._recipe)
        return getattr(build(*self._recipe), name)


def build(covers: bool, args: tuple[Any, ...], keywords: dict[str, Any]) -> CudaGrid:
    maker: Any = CudaGrid.covering if covers else CudaGrid
    return maker(*args, **keywords)  # type: ignore[no-any-return]


def dimension(name: str, covers: bool, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """Return one of `DIMENSIONS`, by arithmetic alone, since a comparison would fix a size."""
    axis = "xyz".index(name[-1])

    def extent(position: int, keyword: str, default: int = 1) -> Any:
        given = args[position] if position < len(args) else keywords.get(keyword)
        if isinstance(given, Dim3):
            given = given.x, given.y, given.z
        elif not isinstance(given, (tuple, list)):
            given = (default if given is None else given,)
        return (*given, 1, 1)[axis]

    threads, cluster = extent(1, "block", 256), extent(5, "cluster")
    if name.startswith("block"):
        return threads
    if not covers:
        return extent(0, "grid")
    return (extent(0, "extent") + threads * cluster - 1) // (threads * cluster) * cluster


def is_symbolic(given: object) -> bool:
    """Return whether it is, or holds, a symbolic size."""
    if isinstance(given, Dim3 | dict):
        given = [*(given if isinstance(given, dict) else vars(given)).values()]
    is_nested = isinstance(given, tuple | list)
    return any(map(is_symbolic, given)) if is_nested else isinstance(given, torch.SymInt)  # type: ignore[call-overload]
