"""Explains a refused launch with numbers. The driver only says that a value is invalid."""

from __future__ import annotations

import math
from collections.abc import Iterator

from .._backend.attributes import DeviceAttributes as Device
from .._backend.attributes import FunctionAttributes as Function
from .._backend.protocol import Backend, Dims


def most_dynamic_shared(backend: Backend, function: int) -> int:
    """Return the dynamic shared memory that a kernel can have once it opts in."""
    total = backend.attribute(Device.ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)
    return total - backend.function_attribute(function, Function.ATTRIBUTE_SHARED_SIZE_BYTES)


def broken_limits(
    backend: Backend,
    function: int,
    required_block: Dims | None,
    grid: Dims,
    block: Dims,
    shared: int,
) -> Iterator[str]:
    """Yield the limits that a launch breaks, most telling first."""
    for what, dims in (("grid", grid), ("block", block)):
        if 0 in dims:
            yield f"the {what} {dims} is empty; skip the launch when there is no work"
    if required_block and block != required_block:
        yield f"the block is {block}, but the kernel's .reqntid is {required_block}; use that"
    yield from _too_many_threads(backend, function, math.prod(block))
    for what, dims, first in (
        ("block", block, Device.ATTRIBUTE_MAX_BLOCK_DIM_X),
        ("grid", grid, Device.ATTRIBUTE_MAX_GRID_DIM_X),
    ):
        for axis, extent in enumerate(dims):
            if extent > (limit := backend.attribute(first + axis)):
                yield (
                    f"the {what}'s {'xyz'[axis]} dimension is {extent}, and the device allows "
                    f"{limit}; reshape the {what}"
                )
    if shared > (most := most_dynamic_shared(backend, function)):
        static = backend.function_attribute(function, Function.ATTRIBUTE_SHARED_SIZE_BYTES)
        yield (
            f"it needs {shared} bytes of dynamic and {static} of static shared memory, and the "
            f"device allows {most + static} per block; ask for at most {most}"
        )
    width = Function.ATTRIBUTE_REQUIRED_CLUSTER_WIDTH
    cluster = tuple(backend.function_attribute(function, width + axis) or 1 for axis in range(3))
    if any(extent % size for extent, size in zip(grid, cluster, strict=True)):
        yield f"the grid {grid} is no multiple of the kernel's cluster {cluster}; round it up"


def _too_many_threads(backend: Backend, function: int, threads: int) -> Iterator[str]:
    limit = backend.function_attribute(function, Function.ATTRIBUTE_MAX_THREADS_PER_BLOCK)
    if threads <= limit:
        return
    fix = f"use at most {limit} threads"
    device_limit = backend.attribute(Device.ATTRIBUTE_MAX_THREADS_PER_BLOCK)
    if threads > device_limit:
        yield f"the block has {threads} threads, and the device allows {device_limit}; {fix}"
    registers = backend.function_attribute(function, Function.ATTRIBUTE_NUM_REGS)
    available = backend.attribute(Device.ATTRIBUTE_MAX_REGISTERS_PER_BLOCK)
    if registers * threads > available:
        yield (
            f"{registers} registers x {threads} threads = {registers * threads}, and a block has "
            f"{available}; {fix}, or compile with --maxrregcount"
        )
    yield (
        f"the block has {threads} threads, and the kernel's limit, set by __launch_bounds__ or "
        f"by its registers, is {limit}; {fix}"
    )
