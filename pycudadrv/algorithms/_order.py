"""What the algorithms that compare elements share."""

from __future__ import annotations

import functools
import re

import numpy as np

from ._arrays import ALIGNED, Kind
from ._program import Program, remembered
from ._source import Operator, Value
from ._tiling import Target, in_shared_memory
from ._types import DType, kind_of

LESS = "a < b"
#: Up to this many tiles, each block finds its own place in a merge, which saves a launch.
SELF_SPLITTING_TILES = 512
#: The comparisons that are the usual order, without spaces, and whether each descends.
DIRECTIONS = {"a<b": False, "a>b": True}
# What merge.cuh makes of these, in two instructions.
_WITH_NANS_LAST = {"a<b": "!(a >= b) && a == a", "a>b": "!(a <= b) && a == a"}

# What a comparison needs to give two answers for the same operands: a clock, a thread's place or
# an intrinsic, or else memory that it changes.
_STATEFUL = r"clock|atomic|Idx\b|\b(?:asm|static|volatile|malloc|new)\b|\b__(?!\w+_as_|pop|clz|ffs)"
_ASSIGNMENT = r"\+\+|--|(?:[^=!<>]|<<|>>)=(?!=)|_eq\b|mem(?:cpy|set)"


def stores_splits(tiles: int, compare: str, values: tuple[Value, ...]) -> bool:
    """Return whether a launch of its own finds where each tile of a merge starts.

    Otherwise several blocks search for the same place, and would lose elements if they disagreed.
    """
    return tiles > SELF_SPLITTING_TILES or (tiles > 1 and _may_vary(compare, values))


@functools.lru_cache(maxsize=256)
def _may_vary(compare: str, values: tuple[Value, ...]) -> bool:
    """A wrong yes only costs those launches."""
    has_memory = any(value.access != "copy" for value in values)
    return bool(re.search(_STATEFUL, compare) or (has_memory and re.search(_ASSIGNMENT, compare)))


def comparison(compare: str, dtype: DType) -> list[Operator]:
    is_nan = "a != a" if kind_of(dtype) == "f" else "false"
    return [
        Operator("compare", compare, {"a": dtype, "b": dtype}, bool, "only_bool"),
        Operator("is_nan", is_nan, {"a": dtype}, bool, is_users=False),
    ]


@remembered
def merging_program(
    target: Target,
    family: str,
    keys: Kind,
    items: Kind | None,
    compare: str,
    values: tuple[Value, ...],
    indices: bool = False,
) -> Program:
    """With `indices`, a sort makes its own items."""
    dtype = keys[0]
    is_real = kind_of(dtype) == "f"
    total = _WITH_NANS_LAST.get(compare.replace(" ", "")) if is_real else None
    sizes = dtype.itemsize, items[0].itemsize if items else 0
    is_plain = bool(re.fullmatch(r"\s*[ab](?:\.\w+)?\s*[<>]\s*[ab](?:\.\w+)?\s*", compare))
    return Program(
        target,
        f"{family}.cu",
        in_shared_memory(target, family, *sizes, is_plain=is_plain),
        comparison(total or compare, dtype),
        values,
        {"Keys": keys, "Items": items or (np.dtype(np.uint8), ALIGNED)},
        {"BY_KEY": bool(items), "HAS_NANS": is_real and not total, "INDICES": indices},
    )
