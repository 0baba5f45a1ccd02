"""The special registers, but for the clocks: by what each depends on."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..ir.datatypes import Array
from ..ir.operations import PARAMETER, THREAD_NUMBER, Register
from .clusters import coordinate
from .launch import Launch

_Each = Callable[[Launch, Array], Array]


def _cluster(launch: Launch, blocks: Array, axis: int) -> Array:
    return coordinate(blocks // launch.clusters.size, launch.clusters.grid, axis)


def rank_offsets(launch: Launch, lanes: int) -> Array | int:
    if (size := launch.clusters.size) == 1:
        return 0
    return (np.arange(lanes) // launch.block_stride % size + 1) * launch.rank_stride


def parameter(launch: Launch, register: Register) -> int:
    region = launch.parameters[int(register.special.removeprefix(PARAMETER))]
    return int(
        region.view(register.dtype).item((register.constant or 0) // register.dtype.itemsize)
    )


def _axes(**functions: Callable[..., Any]) -> dict[str, Any]:
    return {
        f"%{name}.{letter}": partial(function, axis=axis)
        for name, function in functions.items()
        for axis, letter in enumerate("xyz")
    }


PER_LAUNCH: dict[str, Callable[[Launch], int]] = {
    **_axes(
        ntid=lambda launch, axis: launch.block[axis],
        nctaid=lambda launch, axis: launch.grid[axis],
        nclusterid=lambda launch, axis: launch.clusters.grid[axis],
        cluster_nctaid=lambda launch, axis: launch.clusters.extents[axis],
    ),
    "%nwarpid": lambda launch: launch.model.threads // 32,
    "%nsmid": lambda launch: launch.model.multiprocessors,
    "%gridid": lambda launch: launch.number,
    "%cluster_nctarank": lambda launch: launch.clusters.size,
    "%is_explicit_cluster": lambda launch: launch.clusters.explicit,
    "%dynamic_smem_size": lambda launch: launch.dynamic_shared,
    "%total_smem_size": lambda launch: launch.program.kernel.total_shared(launch.dynamic_shared),
    "%aggr_smem_size": lambda launch: (
        launch.program.kernel.padded_shared + launch.dynamic_shared + launch.model.reserved_shared
    ),
    "%current_graph_exec": lambda launch: 0,
    **{f"%envreg{number}": lambda launch: 0 for number in range(32)},
    "%envreg1": lambda launch: launch.workspace >> 32,
    "%envreg2": lambda launch: launch.workspace & 0xFFFFFFFF,
}
#: From a thread's number within its block.
PER_THREAD: dict[str, _Each] = {
    **_axes(tid=lambda launch, threads, axis: coordinate(threads, launch.block, axis)),
    THREAD_NUMBER: lambda launch, threads: threads,
    "%laneid": lambda launch, threads: threads % 32,
    "%warpid": lambda launch, threads: threads // 32,
    "%lanemask_eq": lambda launch, threads: 1 << threads % 32,
    "%lanemask_lt": lambda launch, threads: (1 << threads % 32) - 1,
    "%lanemask_le": lambda launch, threads: (2 << threads % 32) - 1,
    "%lanemask_ge": lambda launch, threads: (1 << 32) - (1 << threads % 32),
    "%lanemask_gt": lambda launch, threads: (1 << 32) - (2 << threads % 32),
}
#: From a block's number within the grid.
PER_BLOCK: dict[str, _Each] = {
    **_axes(
        ctaid=lambda launch, blocks, axis: launch.clusters.block_coordinate(blocks, axis),
        clusterid=_cluster,
        cluster_ctaid=lambda launch, at, axis: coordinate(at, launch.clusters.extents, axis),
    ),
    "%smid": lambda launch, blocks: blocks % launch.model.multiprocessors,
    "%cluster_ctarank": lambda launch, blocks: blocks % launch.clusters.size,
}
SPECIAL = {*PER_LAUNCH, *PER_THREAD, *PER_BLOCK}
