"""The state that a launch reads, as base classes of the public ones.

`_fast.pyx` declares the same classes with C fields; `bases` picks between the two.
"""

from __future__ import annotations

from typing import Any, TypeVar

S = TypeVar("S", bound="Span")


class Pinnable:
    """A driver handle, which is not released while any call counts among its `users`."""

    handle: int
    closed: bool = False
    users: int = 0
    queued: int  # Streams only: how much work they have been given.
    #: For memory that becomes ready in a stream's order: that stream, then those that follow it.
    queues: tuple[Any, ...] | None = None
    shelf: Shelf | None = None  # Streams only.

    def __enter__(self) -> int:
        raise NotImplementedError

    def __exit__(self, *_: object) -> None:
        raise NotImplementedError

    def release_later(self) -> None:
        """Called by the last user of a handle that was closed meanwhile."""
        raise NotImplementedError


class Caution:
    """Counts captures, running callbacks and forks. While there are any, shortcuts are closed."""

    count: int = 0


class Span:
    """A range of device memory."""

    _address: int
    _resource: Pinnable
    _context: Any
    _closed: bool
    _dtype: Any
    _element: int  # See `types.element_of`.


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
    _queue: Pinnable | None
    _context: Any  # The stream's.


class Slots:
    """A list of launch arguments."""

    _values: list[Any]


class Launcher:
    """The `launch` method. The compiled twin launches by itself in the common cases."""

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
    def _finish_class(cls) -> None:
        """Give the public class its compiled `launch`, of which this class has none."""

    def _launch_checked(self, grid: object, args: tuple[object, ...]) -> None:
        raise NotImplementedError

    def _arm(
        self,
        entry_points: tuple[int, ...],
        function: int,
        rules: list[tuple[int, ...]],
        module: Pinnable,
        context: Any,
        name: str,
    ) -> None:
        """Prepare the compiled path, of which this class has none."""


class Shelf:
    """What a stream needs to allocate quickly. Only the compiled twin keeps any `spares`."""

    def __init__(
        self, context: Any, kind: type, element: int, numbers: dict[Any, Any], nothing: Pinnable
    ) -> None:
        """`numbers` gives for each common dtype itself, its size and its `Span._element`."""
        #: By length, the memory of dropped buffers, and of closed ones, which then hold `nothing`.
        self.spares: dict[int, Any] = {}


def take_pooled(buffer: Span, device: object, length: object, queue: Pinnable) -> bool:
    """Give `buffer` memory from the pool and return True, which only the compiled twin does."""
    return False


def take_typed(kind: type[S], device: object, shape: Any, dtype: Any, queue: Pinnable) -> S | None:
    """As `take_pooled`, for a new buffer with a dtype and shape that need no further checks."""
    return None


def return_pooled(memory: Pinnable) -> bool:
    """Close and free pooled memory and return True, which only the compiled twin does."""
    return False


def close_pooled(buffer: Span) -> bool:
    """As `return_pooled` for a buffer's memory, which may instead become a spare."""
    return False
