"""`GemmParameters`: one instance of the template, and the rules that it must keep."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Literal, get_args

from .. import IllegalArgumentException
from .._checks import integer, refusal

Fetch = Literal["shared", "async", "strided", "contiguous"]
STAGED = ("shared", "async")
WARP = 32
_CHOICES = {"vector": (1, 2, 4), "warp_m": (0, 1, 2, 4, 8, 16, 32), "mma": (0, 8, 16)}
# Beyond these a thread's arrays could not stay in registers, and compiling takes minutes.
_RANGES = {"depth": (1, 128), "stages": (1, 8), "resident": (1, 32)}
_RANGES |= {"loaders_along": (0, 1024), "loaders_across": (0, 1024)}
_MOST_SUMS, _MOST_PRODUCTS = 256, 8192


@dataclasses.dataclass(frozen=True)
class GemmParameters:
    """The parameters from which a kernel of `gemm` is generated. It is immutable.

        gemm(a, b, parameters=GemmParameters(threads_m=16, depth=16))

    The first eleven are ViennaCL's, in its order, and the defaults are its set for an unknown GPU.
    The last five are keywords.

    Args:
        vector: Elements in one load or store: 1, 2, or for float32 4. It must divide `items_m`,
            `items_n` and `depth`.
        threads_m: The height of a block, in threads.
        depth: How many elements along `k` a block takes at a time, up to 128.
        threads_n: Its width. In all it has a multiple of 32 threads, up to 1024.
        items_m: A thread's rows of `c`.
        step: How much of `depth` a thread holds in registers. It must divide `depth`.
        items_n: A thread's columns of `c`. It has at most 256 sums, and 8192 products for each
            `depth`.
        fetch_a: How `a` is read. `"shared"` goes through registers to shared memory, and `"async"`
            copies straight there, from compute capability 8.0. `"strided"` and `"contiguous"` read
            global memory directly, with a thread's items apart or adjacent.
        fetch_b: The same, for `b`.
        loaders_along: The threads along a row while the block fills shared memory.
        loaders_across: Those across rows. The two multiply to the block's threads, or are both 0
            to have a shape chosen for each operand.
        warp_m: Gives each warp a tile of its own, this many threads high. 0 for none.
        stages: Tiles in shared memory at once, up to 8. `"async"` needs at least 2.
        mma: The rows of a float64 tensor-core instruction: 8 from compute capability 8.0, 16 from
            9.0, or 0 for none. It needs `warp_m=8`.
        group: Rows of tiles that blocks go down before they go across, for the L2 cache.
        resident: Blocks that must fit a multiprocessor together, which limits their registers.

    Raises:
        IllegalArgumentException: The set breaks a rule, which the message gives. A rule that
            depends on the dtype or the device is checked by `gemm` instead.
    """

    vector: int = 1
    threads_m: int = 8
    depth: int = 8
    threads_n: int = 8
    items_m: int = 4
    step: int = 4
    items_n: int = 4
    fetch_a: Fetch = "shared"
    fetch_b: Fetch = "shared"
    loaders_along: int = 0
    loaders_across: int = 0
    _: dataclasses.KW_ONLY
    warp_m: int = 0
    stages: int = 1
    mma: int = 0
    group: int = 1
    resident: int = 1

    def __post_init__(self) -> None:
        for name, value in list(vars(self).items()):
            if not name.startswith("fetch"):
                value = integer(value, name, *_RANGES.get(name, (int(name not in _CHOICES), 1024)))
                object.__setattr__(self, name, value)
            choices = get_args(Fetch) if name.startswith("fetch") else _CHOICES.get(name, (value,))
            if not isinstance(value, int | str) or value not in choices:
                raise refusal(name, "one of " + ", ".join(map(repr, choices)), value)
        for kept, rule in _rules(self):
            if not kept:
                raise broken(rule)

    @property
    def threads(self) -> int:
        """The threads of a block."""
        return self.threads_m * self.threads_n

    @property
    def tile(self) -> tuple[int, int]:
        """The rows and columns of `c` that a block computes."""
        return self.threads_m * self.items_m, self.threads_n * self.items_n


def broken(rule: str) -> IllegalArgumentException:
    return IllegalArgumentException(f"the parameters break a rule: {rule}")


def _rules(p: GemmParameters) -> Iterator[tuple[bool, str]]:
    """The rules that hold on every device, for every dtype."""
    fetches, loaders = {p.fetch_a, p.fetch_b}, (p.loaders_along, p.loaders_across)
    yield (
        p.threads % WARP == 0 and p.threads <= 1024,
        f"threads_m * threads_n must be a multiple of {WARP} up to 1024, and is {p.threads}",
    )
    yield p.depth % p.step == 0, "step must divide depth"
    yield (
        p.items_m % p.vector == p.items_n % p.vector == p.depth % p.vector == 0,
        "vector must divide items_m, items_n and depth",
    )
    sums = p.items_m * p.items_n
    yield sums <= _MOST_SUMS, f"items_m * items_n must be at most {_MOST_SUMS}, and is {sums}"
    yield (
        sums * p.depth <= _MOST_PRODUCTS,
        f"items_m * items_n * depth must be at most {_MOST_PRODUCTS}, and is {sums * p.depth}",
    )
    if fetches.isdisjoint(STAGED):
        yield (
            loaders == (0, 0) and p.stages == 1,
            "with no operand in shared memory, both loaders_ must be 0 and stages 1",
        )
    yield (
        loaders == (0, 0) or loaders[0] * loaders[1] == p.threads,
        f"loaders_along * loaders_across must be the block's {p.threads} threads, or both be 0",
    )
    yield "async" not in fetches or p.stages > 1, "an async fetch needs at least 2 stages"
    if p.warp_m:
        yield (
            p.threads_m % p.warp_m == p.threads_n % (WARP // p.warp_m) == 0,
            f"a warp of {p.warp_m} by {WARP // p.warp_m} must divide threads_m by threads_n",
        )
    if p.mma:
        yield p.warp_m == 8, "mma needs warp_m=8"
        yield "contiguous" not in fetches, "mma fixes a thread's items, so no fetch is contiguous"
        yield p.items_n % 2 == 0, "mma needs an even items_n"
        yield p.mma == 16 or p.step == 4, "mma=8 needs step=4"
        yield (
            p.mma == 8 or (p.step in (4, 8) and p.items_m % 2 == 0),
            "mma=16 needs a step of 4 or 8, and an even items_m",
        )
        # Where each instruction adds to the one before, NVRTC 13.0 and 13.5 leave out the wait
        # between the last of one pass and the first of the next, and sums get lost.
        yield sums > p.mma // 4, f"mma={p.mma} needs items_m * items_n above {p.mma // 4}"
