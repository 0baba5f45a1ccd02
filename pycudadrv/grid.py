"""`CudaGrid` and `Dim3`: the shape of a launch."""

from __future__ import annotations

import numbers
from dataclasses import dataclass
from functools import partial
from typing import Any, SupportsIndex

from . import _checks
from ._backend.protocol import Dims, Shape, Window
from ._memory import views
from ._native import Geometry
from ._runtime import adopted
from .buffer import CudaBuffer
from .errors import GpuNotSupportedException, IllegalArgumentException
from .stream import CudaStream, StreamLike

_MOST = (1 << 32) - 1


@dataclass
class Dim3:
    """Three extents, of a grid or a block. It is mutable, and a `CudaGrid` copies it.

    Args:
        x: The extent along the axis that varies fastest.
        y: The extent along the second axis.
        z: The extent along the third axis.
    """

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
    x, y, z = (_checks.integer(n, name, 0, most) for n in (*given, 1, 1)[:3])
    return x, y, z


def _window(given: object, ratio: Any) -> tuple[CudaBuffer, float]:
    if given is None:
        raise IllegalArgumentException("l2_hit_ratio is a share of l2_window; give that buffer too")
    buffer = _checks.instance(given, CudaBuffer, "l2_window")
    if not (isinstance(ratio, numbers.Real) and 0 <= float(ratio) <= 1):
        raise IllegalArgumentException(f"l2_hit_ratio must be from 0 to 1, not {ratio!r}")
    views.require_contiguous(buffer._region, "l2_window")
    device, length = buffer.device, buffer.get_length()
    if not (most := device.get_attribute(device.ATTRIBUTE_MAX_ACCESS_POLICY_WINDOW_SIZE)):
        raise GpuNotSupportedException(
            f"an L2 window needs compute capability 8.0, and {device} has none; leave it out"
        )
    if length > most:
        raise IllegalArgumentException(
            f"l2_window has {length} bytes, and the device allows {most}; give a view of a part"
        )
    return buffer, float(ratio)


class CudaGrid(Geometry):
    """The shape of a launch, and its stream. It is immutable, and any kernel may use it.

    Each extent is an int, a tuple of up to three with x first, or a `Dim3`. A dimension of 0, and
    one past the device's limits, is refused only at launch.

    Args:
        grid: The blocks per grid.
        block: The threads per block.
        shared_mem_bytes: The dynamic shared memory of each block. As in Java, the stream may stand
            in this place.
        stream: A `CudaStream` or another library's stream. None means the default stream, but a
            launch on another library's arrays takes that library's current stream.
        cooperative: Run all blocks at once, so that they can wait for each other.
        cluster: The blocks per cluster, of which `grid` must be a multiple, or None. From compute
            capability 9.0.
        dependent: Let the kernel start before the stream's previous one has ended. It must run
            `griddepcontrol.wait` before it touches that one's data. From compute capability 9.0.
        priority: A lower number runs sooner. None means the stream's priority.
        l2_window: A contiguous buffer for the L2 cache to keep, within the part that
            `CudaDevice.Limit.PERSISTING_L2_CACHE_SIZE` sets aside, or None.
        l2_hit_ratio: The share of `l2_window` to keep, from 0 to 1.

    Raises:
        IllegalArgumentException: A dimension is negative or needs more than 32 bits, or `l2_window`
            is longer than the device allows.
        GpuNotSupportedException: `l2_window` is on a device below compute capability 8.0.

    Example:
        CudaGrid(4, 256)  # 4 blocks of 256 threads.
        CudaGrid((8, 8), (16, 16), stream=stream)
        CudaGrid.covering(1000)  # Enough blocks of 256 threads for 1000 elements.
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
        *,
        dependent: bool = False,
        priority: int | None = None,
        l2_window: CudaBuffer | None = None,
        l2_hit_ratio: float = 1.0,
    ) -> None:
        self._grid_x, self._grid_y, self._grid_z = _dims(grid, "grid")
        self._block_x, self._block_y, self._block_z = _dims(block, "block")
        shared: Any = shared_mem_bytes
        if type(shared) is not int or not 0 <= shared <= _MOST:
            if stream is None and (shared is None or adopted.is_stream(shared)):
                shared, stream = 0, shared
            shared = _checks.integer(shared, "shared_mem_bytes", 0, _MOST)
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
        if dependent is not False:
            self._dependent = _checks.flag(dependent, "dependent")
        if priority is not None:
            self._priority = _checks.integer(priority, "priority", -(1 << 31), (1 << 31) - 1)
            self._has_priority = True
        if l2_window is not None or not (
            isinstance(l2_hit_ratio, int | float) and l2_hit_ratio == 1
        ):
            self._window = _window(l2_window, l2_hit_ratio)

    @staticmethod
    def covering(
        extent: Extents,
        block: Extents = 256,
        shared_mem_bytes: int | StreamLike | None = 0,
        stream: StreamLike | None = None,
        cooperative: bool = False,
        cluster: Extents | None = None,
        *,
        dependent: bool = False,
        priority: int | None = None,
        l2_window: CudaBuffer | None = None,
        l2_hit_ratio: float = 1.0,
    ) -> CudaGrid:
        """Return the fewest blocks, or whole clusters, that have a thread for all of `extent`.

        There may be more threads than elements, so the kernel must check its index.
        `shared_mem_bytes`, `stream`, `cooperative`, `cluster`, `dependent`, `priority`, `l2_window`
        and `l2_hit_ratio` are as in `CudaGrid`.

        Args:
            extent: The elements along each axis, with x first, as in `(width, height)`. If there
                are none, a launch checks its arguments and queues nothing.
            block: The threads per block.

        Raises:
            IllegalArgumentException: `block` or `cluster` has a dimension of 0.
        """
        threads = _dims(block, "block")
        group = (1, 1, 1) if cluster is None else _dims(cluster, "cluster")
        if 0 in threads or 0 in group:
            raise IllegalArgumentException(
                "an empty block or cluster covers nothing; make each dimension at least 1"
            )
        sizes = zip(_dims(extent, "extent", (1 << 63) - 1), threads, group, strict=True)
        blocks = tuple(-(-size // (each * count)) * count for size, each, count in sizes)
        grid = CudaGrid(
            blocks,
            threads,
            shared_mem_bytes,
            stream,
            cooperative,
            cluster,
            dependent=dependent,
            priority=priority,
            l2_window=l2_window,
            l2_hit_ratio=l2_hit_ratio,
        )
        grid._covers_nothing = 0 in blocks
        return grid

    @property
    def grid_dim_x(self) -> int:
        """The grid's blocks along x."""
        return self._grid_x

    @property
    def grid_dim_y(self) -> int:
        """The grid's blocks along y."""
        return self._grid_y

    @property
    def grid_dim_z(self) -> int:
        """The grid's blocks along z."""
        return self._grid_z

    @property
    def block_dim_x(self) -> int:
        """A block's threads along x."""
        return self._block_x

    @property
    def block_dim_y(self) -> int:
        """A block's threads along y."""
        return self._block_y

    @property
    def block_dim_z(self) -> int:
        """A block's threads along z."""
        return self._block_z

    @property
    def shared_mem_bytes(self) -> int:
        """The bytes of dynamic shared memory that each block gets."""
        return self._shared

    @property
    def stream(self) -> Any:
        """The stream as it was given, or None."""
        return self._stream

    @property
    def cooperative(self) -> bool:
        """Whether all blocks run at once, so that they can wait for each other."""
        return self._cooperative

    @property
    def cluster(self) -> Dims | None:
        """The blocks per cluster, as `(x, y, z)`, or None."""
        return (self._cluster_x, self._cluster_y, self._cluster_z) if self._cluster_x else None

    @property
    def dependent(self) -> bool:
        """Whether the kernel may start before the stream's previous one has ended."""
        return self._dependent

    @property
    def priority(self) -> int | None:
        """The launch's own priority, or None for its stream's."""
        return self._priority if self._has_priority else None

    @property
    def l2_window(self) -> CudaBuffer | None:
        """The buffer that the L2 cache prefers to keep, or None."""
        return self._window and self._window[0]  # type: ignore[no-any-return]

    @property
    def l2_hit_ratio(self) -> float:
        """The share of `l2_window` that the L2 cache prefers to keep, from 0 to 1."""
        return self._window[1] if self._window else 1.0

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
        if not (self._cluster_x or self._has_priority or self._window):
            return Shape(grid, block, self._shared, self._cooperative, None, self._dependent)
        priority, window = self._priority if self._has_priority else None, None
        if self._window and (region := self._window[0]._region).length:
            window = Window(region.address, region.length, self._window[1])
        how = self._cooperative, self.cluster, self._dependent, priority, window
        return Shape(grid, block, self._shared, *how)

    def _keywords(self) -> dict[str, Any]:
        """Return the keyword-only arguments that were given."""
        given: dict[str, Any] = {"dependent": True} if self._dependent else {}
        if self._has_priority:
            given["priority"] = self._priority
        if self._window:
            given["l2_window"], given["l2_hit_ratio"] = self._window
        return given

    @property
    def _recipe(self) -> tuple[bool, tuple[Any, ...], dict[str, Any]]:
        """Whether it takes `covering` to make this grid again, and the arguments."""
        shape, covers = self._shape(), self._covers_nothing
        first = tuple(map(int.__mul__, shape.grid, shape.block)) if covers else shape.grid
        return covers, (first, *shape[1:3], self._stream, *shape[3:5]), self._keywords()

    def __reduce__(self) -> tuple[Any, ...]:
        covers, arguments, keywords = self._recipe
        return partial(_covering if covers else CudaGrid, **keywords), arguments

    def __repr__(self) -> str:
        shown = [*map(repr, self._shape()[:3]), repr(self._stream)]
        shown += ["cooperative=True"] * self._cooperative
        shown += [f"cluster={self.cluster}"] * bool(self.cluster)
        shown += [f"{name}={value!r}" for name, value in self._keywords().items()]
        return f"CudaGrid({', '.join(shown)})"


def _covering(*arguments: Any, **keywords: Any) -> CudaGrid:
    return CudaGrid.covering(*arguments, **keywords)


CudaGrid._use_shortcuts(CudaStream)
