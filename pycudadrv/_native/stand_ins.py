"""The records that the compiled shortcuts read, as plain Python.

`_compiled.pyx` declares the same classes with C fields.
"""

from __future__ import annotations

from typing import Any

#: These two only make other code quicker, so they need no stand-in.
Driver: Any = None
BlockCache: Any = None


class Handle:
    """The base of `_runtime.resources.Resource`, which explains most of these."""

    handle: int
    context: Any
    lease: Any
    # Streams only.
    fast: bool
    queued: object
    cache: Any
    # Memory only.
    streams: dict[Any, None] | None
    recyclable: bool


class Region:
    """A range of device memory, and the array that it holds."""

    #: The allocation that it lies in. Its class tells the kind: plain, pooled or borrowed.
    memory: Any
    address: int
    length: int
    dtype: Any
    shape: tuple[int, ...] | None
    element: int  # See `_launch.types.element_of`.
    closed: bool
    #: What a view keeps alive. None for the region whose end frees the memory.
    owner: object


class RegionOwner:
    """The base of `CudaBuffer`."""

    _device: Any
    _region: Region

    @classmethod
    def _use_shortcuts(cls, device_class: type, stream_class: type) -> None:
        """Let the compiled class allocate and close pooled buffers by itself."""


class Geometry:
    """A launch's dimensions, dynamic shared memory and stream."""

    _grid_x: int
    _grid_y: int
    _grid_z: int
    _block_x: int
    _block_y: int
    _block_z: int
    _shared: int
    _cluster_x: int = 0  # 0 without clusters.
    _cluster_y: int = 0
    _cluster_z: int = 0
    _cooperative: bool = False
    _on: Any  # The stream's record, or None for the default stream.


class Slots:
    """A list of launch arguments."""

    _values: list[Any]


class Launcher:
    """The `launch` method. The compiled class launches by itself in the common cases."""

    __slots__ = ("_least_shared", "_most_shared")

    # Amounts of dynamic shared memory that need neither a warning nor an opt-in.
    _least_shared: int
    _most_shared: int

    def launch(self, grid: Geometry, /, *args: object) -> None:
        """Queue the kernel on `grid` with these arguments, or with one `Parameters`.

        Returns without waiting. Arguments that do not suit the kernel's signature raise
        `IllegalArgumentException`, and closed ones `IllegalStateException`.
        """
        self._launch_checked(grid, args)

    @classmethod
    def _use_shortcuts(cls) -> None:
        """Give the public class the compiled `launch`."""

    def _launch_checked(self, grid: object, args: tuple[object, ...]) -> None:
        raise NotImplementedError

    def _prepare(
        self, function: int, rules: list[tuple[int, ...]], module: Handle, name: str
    ) -> None:
        """Tell the compiled `launch` about its kernel."""
