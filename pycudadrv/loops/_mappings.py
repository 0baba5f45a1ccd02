"""Mappings: how the iterations of one loop are dealt out to threads and blocks."""

from __future__ import annotations

from dataclasses import dataclass, replace

from .. import IllegalArgumentException
from .._checks import integer

WARP = 32
#: Keeps sums and products of sizes well inside the 32-bit offsets of the generated code.
LARGEST_SIZE = 1 << 28
#: A launch has six axes, and each is known by the variable that counts along it.
THREAD_AXES = ("threadIdx.x", "threadIdx.y", "threadIdx.z")
BLOCK_AXES = ("blockIdx.x", "blockIdx.y", "blockIdx.z")

Axes = frozenset[str]


@dataclass(frozen=True, repr=False)
class LoopMapping:
    """Who runs the iterations of a loop. Do not make one: use the package's instances.

    `seq` is a plain loop in each thread. Any other is named by a source and a kind, as are
    `thread_x_loop`, `global_y_direct` and `warp_syncable_loop`.

    The source says where the iterations go:
        thread_x, thread_y, thread_z: To the threads of a block, along that axis.
        block_x, block_y, block_z: To the blocks.
        global_x, global_y, global_z: To the threads of all blocks.
        warp: To the first 32 threads along x.

    The kind says what each thread or block takes:
        direct: At most one iteration, so there must be enough of them.
        loop: Iterations at a stride. Threads may make different numbers of trips, so a barrier
            among them cannot stand inside.
        syncable_loop: The same, but it idles through the last trip if it has none. So a barrier
            may stand inside, as it may in a direct one.
    """

    _name: str
    _thread: str | None = None
    _block: str | None = None
    _threads: int | None = None
    _blocks: int | None = None

    def sized(self, size: int | None = None, *, blocks: int | None = None) -> LoopMapping:
        """Return this mapping with a fixed number of threads or blocks.

        Args:
            size: The threads of a block along the axis, or for a block mapping the blocks. It may
                be None only if `blocks` is given.
            blocks: For a global mapping, the blocks along the axis. None leaves that to the launch.

        Raises:
            IllegalArgumentException: The mapping is `seq`, a warp's or already sized; `blocks` is
                given for one that is not global; or a number is not from 1 to 2**28.
        """
        if self._threads or self._blocks or not (self._thread or self._block):
            raise IllegalArgumentException(
                f"{self} already has its size; call sized() on a thread, block or global mapping"
            )
        if blocks is not None and not (self._thread and self._block):
            raise IllegalArgumentException(
                f"{self} takes one size; blocks= is for the global mappings"
            )
        if size is not None or blocks is None:
            size = integer(size, f"the size of {self}", 1, LARGEST_SIZE)
        if blocks is not None:
            blocks = integer(blocks, f"the blocks of {self}", 1, LARGEST_SIZE)
        if self._thread:
            return replace(self, _threads=size, _blocks=blocks)
        return replace(self, _blocks=size)

    def __repr__(self) -> str:
        size, blocks = (self._threads, self._blocks) if self._thread else (self._blocks, None)
        given = [f"{size}"] * bool(size) + [f"blocks={blocks}"] * bool(blocks)
        if not given or self._name.startswith("warp"):
            return self._name
        return f"{self._name}.sized({', '.join(given)})"


class Dealing:
    """What a `LoopMapping` says, for the rest of the package."""

    def __init__(self, mapping: LoopMapping) -> None:
        self.name = mapping._name
        self.thread, self.block = mapping._thread, mapping._block
        self.threads, self.blocks = mapping._threads, mapping._blocks
        self.axes = frozenset(axis for axis in (self.thread, self.block) if axis)
        self.direct = self.name.endswith("direct")
        self.syncable = self.direct or "syncable" in self.name


def _kinds(
    prefix: str, thread: str | None, block: str | None, threads: int | None = None
) -> list[LoopMapping]:
    kinds = "direct", "loop", "syncable_loop"
    return [LoopMapping(f"{prefix}_{kind}", thread, block, threads) for kind in kinds]


_TX, _TY, _TZ = THREAD_AXES
_BX, _BY, _BZ = BLOCK_AXES

seq = LoopMapping("seq")
thread_x_direct, thread_x_loop, thread_x_syncable_loop = _kinds("thread_x", _TX, None)
thread_y_direct, thread_y_loop, thread_y_syncable_loop = _kinds("thread_y", _TY, None)
thread_z_direct, thread_z_loop, thread_z_syncable_loop = _kinds("thread_z", _TZ, None)
block_x_direct, block_x_loop, block_x_syncable_loop = _kinds("block_x", None, _BX)
block_y_direct, block_y_loop, block_y_syncable_loop = _kinds("block_y", None, _BY)
block_z_direct, block_z_loop, block_z_syncable_loop = _kinds("block_z", None, _BZ)
global_x_direct, global_x_loop, global_x_syncable_loop = _kinds("global_x", _TX, _BX)
global_y_direct, global_y_loop, global_y_syncable_loop = _kinds("global_y", _TY, _BY)
global_z_direct, global_z_loop, global_z_syncable_loop = _kinds("global_z", _TZ, _BZ)
warp_direct, warp_loop, warp_syncable_loop = _kinds("warp", _TX, None, WARP)
