"""How many elements a thread and a block take."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

from .. import CudaDevice, IllegalArgumentException

# Threads per block, and bytes per thread. They come from sweeps on an H100.
SHAPES = {
    "each": (256, 32),
    "transform": (256, 16),
    "reduce": (512, 128),
    "find": (512, 64),
    "scan": (512, 160),
    "merge": (512, 68),
    "sort": (512, 68),
}
_ORIGIN_BYTES = 2
_STATIC_SHARED = 16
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
    resident: int = 1  # The blocks for which a multiprocessor must have registers.
    shared: int = 0  # Dynamic, in bytes.


def in_registers(target: Target, family: str, *sizes: int) -> Tiling:
    """For the kernels of rows.cuh, over elements of these sizes."""
    threads, budget = SHAPES[family]
    widest = max(sizes)
    vector = 1 << max((16 // widest).bit_length() - 1, 0)
    # A narrow element still takes a whole register.
    most = budget // max(widest, 4)
    step = max(vector, 8) if most >= 8 else vector
    items = target.items or max(most // step, 1) * step
    # A scan's blocks wait for one another, so its speed is the data that a multiprocessor holds.
    resident = 2 if family == "scan" and not (target.threads or target.items) else 1
    return Tiling(target.threads or threads, items, math.gcd(items, vector), resident)


def in_shared_memory(target: Target, family: str, key_size: int, item_size: int) -> Tiling:
    """For the kernels of merge.cuh. `item_size` is 0 where keys travel alone."""
    threads, budget = SHAPES[family]
    each = key_size + _ORIGIN_BYTES * bool(item_size)
    # An odd count spreads the threads of a warp over the banks.
    items = target.items or budget // max(key_size + item_size // 2, 4) | 1
    while threads > 32 and threads * items * each > _USUAL_SHARED:
        threads //= 2
    threads = target.threads or threads
    device, shared = target.device, threads * items * each
    most = device.get_attribute(device.ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN) - _STATIC_SHARED
    if shared > most:
        raise IllegalArgumentException(
            f"a tile of {threads} threads with {items} keys of {key_size} bytes each takes "
            f"{shared} bytes of shared memory, and {device} has {most}; lower the policy's "
            "threads_per_block or items_per_thread"
        )
    return Tiling(threads, items, shared=shared)
