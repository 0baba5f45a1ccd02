"""`CudaGrid` and `Dim3`: the shape of a launch."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, SupportsIndex

from . import _checks
from ._backend.protocol import Dims, Shape
from ._native import Geometry
from ._runtime import adopted
from .errors import IllegalArgumentException
from .stream import CudaStream, StreamLike

_MOST = (1 << 32) - 1


@dataclass
class Dim3:
    """Three extents. It is mutable, and a `CudaGrid` copies it."""

    x: int
    y: int = 1
    z: int = 1


Extents = SupportsIndex | tuple[SupportsIndex, ...] | Dim3


def _dims(given: Any, what: str, most: int = _MOST) -> Dims:
    if type(given) is int and 0 <= given <= most:  # Grids are often built in the launch call.
        return given, 1, 1
    if isinstance(given, Dim3):
        given = (given.x, given.y, given.z)
    elif not isinstance(given, tuple | list):
        given = (given,)
    if not 1 <= len(given) <= 3:
        raise IllegalArgumentException(f"the {what} has {len(given)} dimensions; give 1 to 3")
    name = f"{'an' if what == 'extent' else 'a'} {what} dimension"
    x, y, z = (_checks.in_range(n, name, 0, most) for n in (*given, 1, 1)[:3])
    return x, y, z


class CudaGrid(Geometry):
    """Blocks per grid, threads per block, bytes of dynamic shared memory, and a stream.

    It is immutable. As in Java, the stream may stand in the place of `shared_mem_bytes`. Without
    one, a launch on another library's arrays takes that library's current stream.
    `cooperative` runs all blocks at once, so that they can wait for each other. `cluster` is the
    blocks per cluster, from compute capability 9.0.
    """

    __slots__ = ()

    def __init__(
        self,
        grid: Extents,
        block: Extents,
        shared_mem_bytes: int | StreamLike | None = 0,
        stream: StreamLike | None = None,
        cooperative: bool = False,
        cluster: Extents | None = None,
    ) -> None:
        self._grid_x, self._grid_y, self._grid_z = _dims(grid, "grid")
        self._block_x, self._block_y, self._block_z = _dims(block, "block")
        shared: Any = shared_mem_bytes
        if type(shared) is not int or not 0 <= shared <= _MOST:
            if stream is None and (shared is None or adopted.is_stream(shared)):
                shared, stream = 0, shared
            shared = _checks.in_range(shared, "shared_mem_bytes", 0, _MOST)
        self._shared, self._stream = shared, stream
        self._on = stream._resource if isinstance(stream, CudaStream) else None
        if not (stream is None or adopted.is_stream(stream)):
            raise adopted.no_stream(stream)
        if cooperative is not False:
            self._cooperative = _checks.flag(cooperative, "cooperative")
        if cluster is not None:
            self._cluster_x, self._cluster_y, self._cluster_z = extents = _dims(cluster, "cluster")
            if 0 in extents:
                raise IllegalArgumentException(f"the cluster {extents} is empty; use None for none")

    @staticmethod
    def covering(
        extent: Extents,
        block: Extents = 256,
        shared_mem_bytes: int | StreamLike | None = 0,
        stream: StreamLike | None = None,
        cooperative: bool = False,
        cluster: Extents | None = None,
    ) -> CudaGrid:
        """Return the fewest blocks, or whole clusters, that have a thread for all of `extent`.

        If `extent` is empty, a launch checks its arguments and queues nothing.
        """
        threads = _dims(block, "block")
        group = (1, 1, 1) if cluster is None else _dims(cluster, "cluster")
        if 0 in threads or 0 in group:
            raise IllegalArgumentException(
                "an empty block or cluster covers nothing; make each dimension at least 1"
            )
        sizes = zip(_dims(extent, "extent", (1 << 63) - 1), threads, group, strict=True)
        blocks = tuple(-(-size // (each * count)) * count for size, each, count in sizes)
        grid = CudaGrid(blocks, threads, shared_mem_bytes, stream, cooperative, cluster)
        grid._covers_nothing = 0 in blocks
        return grid

    @property
    def grid_dim_x(self) -> int:
        return self._grid_x

    @property
    def grid_dim_y(self) -> int:
        return self._grid_y

    @property
    def grid_dim_z(self) -> int:
        return self._grid_z

    @property
    def block_dim_x(self) -> int:
        return self._block_x

    @property
    def block_dim_y(self) -> int:
        return self._block_y

    @property
    def block_dim_z(self) -> int:
        return self._block_z

    @property
    def shared_mem_bytes(self) -> int:
        return self._shared

    @property
    def stream(self) -> Any:
        """The stream as it was given, or None."""
        return self._stream

    @property
    def cooperative(self) -> bool:
        return self._cooperative

    @property
    def cluster(self) -> Dims | None:
        """The blocks per cluster, or None."""
        return (self._cluster_x, self._cluster_y, self._cluster_z) if self._cluster_x else None

    gridDimX = grid_dim_x
    gridDimY = grid_dim_y
    gridDimZ = grid_dim_z
    blockDimX = block_dim_x
    blockDimY = block_dim_y
    blockDimZ = block_dim_z
    sharedMemBytes = shared_mem_bytes

    def _shape(self) -> Shape:
        grid = self._grid_x, self._grid_y, self._grid_z
        block = self._block_x, self._block_y, self._block_z
        return Shape(grid, block, self._shared, self._cooperative, self.cluster)

    def __reduce__(self) -> tuple[Any, ...]:
        shape = self._shape()
        if self._covers_nothing:
            extent = tuple(map(int.__mul__, shape.grid, shape.block))
            return _covering, (extent, *shape[1:3], self._stream, *shape[3:])
        return CudaGrid, (*shape[:3], self._stream, *shape[3:])

    def __repr__(self) -> str:
        shown = [*map(repr, self._shape()[:3]), repr(self._stream)]
        shown += ["cooperative=True"] * self._cooperative
        shown += [f"cluster={self.cluster}"] * bool(self.cluster)
        return f"CudaGrid({', '.join(shown)})"


def _covering(*arguments: Any) -> CudaGrid:
    return CudaGrid.covering(*arguments)


CudaGrid._use_shortcuts(CudaStream)
