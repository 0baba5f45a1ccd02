"""How many elements a thread and a block take."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

from .. import CudaDevice, IllegalArgumentException

# Threads per block, and bytes per thread. They come from sweeps on an H100 or H200.
SHAPES = {
    "each": (256, 32),
    "transform": (256, 16),
    "reduce": (512, 128),
    "find": (512, 64),
    "scan": (512, 160),
    "merge": (512, 68),
    "sort": (512, 68),
    "pairs": (512, 64),
    "byte_sum": (512, 64),
    "byte_scan": (512, 160),
    "histogram": (1024, 64),
    "compact": (256, 192),
}
# Threads, keys per thread and resident blocks of a radix sort, by the words of a key and its item.
RADIX_SHAPES = {
    1: (256, 48, 3),
    2: (256, 40, 2),
    3: (256, 28, 2),
    4: (256, 22, 2),
    5: (256, 18, 2),
    6: (256, 16, 2),
}
# Blocks of plain keys that fit a multiprocessor with no spills. Unasked, the compiler may take a
# few more registers, and so lose a block.
_MERGING_RESIDENT = {"merge": 4, "sort": 3}
DIGITS = 256
#: From this length, counts take 64 bits. A radix sort keeps two bits of status beside each.
LONG = 1 << 30
_ORIGIN_BYTES = 2
_STATIC_SHARED = 16
# A radix sort's static shared memory, and what the driver keeps for a block.
_RADIX_EXTRA_SHARED = 9 * DIGITS + 1024
_USUAL_SHARED = 48 << 10


@dataclass(frozen=True, eq=False)
class Target:
    """What of a policy the compiled code depends on."""

    device: CudaDevice
    threads: int | None
    items: int | None


class Tiling(NamedTuple):
    threads: int
    items: int
    vector: int = 1  # How many neighbours one instruction loads.
    resident: int = 1  # The blocks for which a multiprocessor must have registers, or 0.
    shared: int = 0  # Dynamic, in bytes.


def in_registers(target: Target, family: str, *sizes: int) -> Tiling:
    """For the kernels of rows.cuh, over elements of these sizes."""
    threads, budget = SHAPES[family]
    widest = max(sizes)
    vector = _vector(widest)
    # A narrow element still takes a whole register.
    most = budget // max(widest, 4)
    step = max(vector, 8) if most >= 8 else vector
    items = target.items or max(most // step, 1) * step
    # A scan's blocks wait for one another, so its speed is the data that a multiprocessor holds.
    resident = 2 if family == "scan" and not (target.threads or target.items) else 1
    return Tiling(target.threads or threads, items, math.gcd(items, vector), resident)


def in_shared_memory(
    target: Target, family: str, key_size: int, item_size: int, *, is_plain: bool
) -> Tiling:
    """For the kernels of merge.cuh. `item_size` is 0 where keys travel alone.

    `is_plain` says that comparing two keys needs no registers of its own.
    """
    threads, budget = SHAPES[family]
    each = key_size + _ORIGIN_BYTES * bool(item_size)
    # An odd count spreads the threads of a warp over the banks.
    items = target.items or budget // max(key_size + item_size // 2, 4) | 1
    threads = target.threads or _within_usual(threads, items * each)
    resident, device = 0, target.device
    if is_plain and key_size in (4, 8) and not (item_size or target.threads or target.items):
        most = device.get_attribute(device.ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR) // threads
        resident = _MERGING_RESIDENT[family] if most >= _MERGING_RESIDENT[family] else 0
    tiling = Tiling(threads, items, 1, resident, threads * items * each)
    # Each thread also notes where its share starts.
    return _fitting(target, tiling, key_size, threads * _ORIGIN_BYTES)


def packed(target: Target, family: str) -> Tiling | None:
    """For the kernels of bytes.cuh, if the policy's shape has whole words."""
    threads, items = SHAPES[family]
    items = target.items or items
    if items % 4:
        return None
    resident = 1 if target.threads or target.items else 2
    return Tiling(target.threads or threads, items, math.gcd(items, 16), resident)


def staged(target: Target, key_size: int, item_size: int = 0, total_size: int = 0) -> Tiling:
    """For compact.cu, which has room in shared memory for every key and total of a tile."""
    threads, budget = SHAPES["compact"]
    each, widest = key_size + total_size, max(key_size, item_size, total_size)
    vector = _vector(widest)
    most = budget // sum(max(size, 4) for size in (key_size, max(item_size, total_size)) if size)
    items = target.items or max(most // vector, 1) * vector
    resident = 1 if target.threads or target.items or widest > 16 else 4
    threads = target.threads or _within_usual(threads, items * each)
    tiling = Tiling(threads, items, math.gcd(items, vector), resident, threads * items * each)
    # scan.cuh keeps two summaries for each warp.
    return _fitting(target, tiling, each, 2 * (threads // 32) * (total_size + 12))


def by_digit(target: Target, key_size: int, item_size: int) -> Tiling | None:
    """For radix.cu, if the policy's shape has a thread for each digit, and fits."""
    threads, items, resident = RADIX_SHAPES[(key_size + 3) // 4 + (item_size + 3) // 4]
    if target.threads or target.items:
        threads, resident = target.threads or threads, 1
    device, counters = target.device, threads // 32 * DIGITS * 4
    room = device.get_attribute(device.ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR) // resident
    row = threads * (key_size + item_size)
    fitting = (room - counters - _RADIX_EXTRA_SHARED) // row
    # A multiprocessor has 65536 registers, of which a thread needs about 24 beside its keys.
    held = (65536 // (threads * resident) - 24) * 4 // max(key_size + item_size, 4)
    items = target.items or min(items, fitting, held)
    if threads < DIGITS or not 0 < items <= fitting:
        return None
    return Tiling(threads, items, 1, resident, items * row + counters)


def count_bytes(length: int) -> int:
    """Return the size of the integers with which a kernel counts this many elements."""
    return 4 if length < LONG else 8


@functools.cache
def most_shared(device: CudaDevice) -> int:
    return device.get_attribute(device.ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN) - _STATIC_SHARED


def _vector(size: int) -> int:
    return 1 << max((16 // size).bit_length() - 1, 0)


def _within_usual(threads: int, bytes_each: int) -> int:
    while threads > 32 and threads * bytes_each > _USUAL_SHARED:
        threads //= 2
    return threads


def _fitting(target: Target, tiling: Tiling, size: int, static: int = 0) -> Tiling:
    if tiling.shared > (most := most_shared(target.device) - static):
        raise IllegalArgumentException(
            f"a tile of {tiling.threads} threads with {tiling.items} elements of {size} bytes each "
            f"takes {tiling.shared} bytes of shared memory, and {target.device} has {most}; lower "
            "the policy's threads_per_block or items_per_thread"
        )
    return tiling
