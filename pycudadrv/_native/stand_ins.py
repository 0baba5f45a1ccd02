"""The records that the compiled shortcuts read, as plain Python.

`_compiled.pyx` declares the same classes with C fields.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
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
    place: Any
    # Memory only.
    library: Any
    streams: dict[Any, None] | None
    recyclable: bool
    read_only: bool = False
    #: For a PyTorch tensor, the call that tells autograd of a write.
    on_write: Any = None
    #: For a table of buffers' addresses; see `_memory.tables`.
    table: Any = None


class LineState:
    """The base of `_runtime.line.Line`."""

    #: The place that has followed all the others, if there is one.
    head: Any
    #: The places whose work no other has followed. Work at one of them stores a new ticket.
    pending: dict[Any, object]


class Producer:
    """The base of `_memory.interop.libraries.Library`."""

    # The addresses of functions of its DLPack table, or 0.
    view: int
    work_stream: int
    #: That of the one which also says whether an array is read-only, if any of its arrays may be.
    export: int
    #: For PyTorch: tells autograd that a tensor is written; and where the tensor keeps that count.
    report_write: Any
    version: tuple[int, int, int]
    #: For CuPy, which has no table: its function from an ordinal to the current stream.
    find_stream: Any
    #: Whether an array may stand for its conjugate or its negative, which DLPack does not tell.
    has_lazy_signs: bool
    #: Where it says so; see `_memory.interop.torch_fields`.
    signs: tuple[int, int, int]


class Region:
    """A range of device memory, and the array that it holds."""

    #: The allocation that it lies in. Its class tells the kind: plain, pooled or borrowed.
    memory: Any
    address: int  # Of the first element.
    length: int  # The elements' bytes, without any gaps.
    dtype: Any
    shape: tuple[int, ...] | None
    #: In bytes, and None if the array is C-contiguous.
    strides: tuple[int, ...] | None = None
    element: int  # See `_launch.elements.of`.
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


class MapOwner:
    """The base of `CudaTensorMap`."""

    #: A buffer or another library's array, and where that began when the map was built.
    _array: Any
    _address: int
    _data: bytes

    @staticmethod
    def _read(array: object) -> Any:
        """Return a known library's array's ordinal, address, element, shape and byte strides.

        Only the compiled class can, and None leaves the array to `CudaBuffer.wrap`.
        """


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
    _covers_nothing: bool = False
    _dependent: bool = False
    _has_priority: bool = False
    _priority: int = 0
    _window: Any = None  # A buffer, and the share of it to keep in the L2 cache.
    _stream: Any
    _on: Any  # The stream's record, if it is a `CudaStream`.

    @classmethod
    def _use_shortcuts(cls, stream_class: type) -> None:
        """Let the compiled class build common grids by itself."""


class Slots:
    """A list of launch arguments."""

    _values: list[Any]


class Launcher:
    """The `launch` method. The compiled class launches by itself in the common cases."""

    __slots__ = ("_least_shared", "_most_shared", "_positions")

    # Amounts of dynamic shared memory that are not refused, and need no opt-in.
    _least_shared: int
    _most_shared: int
    #: Those of the parameters' names, once a launch has had a keyword.
    _positions: dict[str, int] | None

    def launch(self, grid: Geometry, /, *args: object, **keywords: object) -> None:
        """Check the arguments, queue the kernel, and return without waiting.

        On a GPU, a fault in the kernel is raised by a later wait or copy, unless `PYCUDADRV_SYNC=1`
        makes each launch wait. The simulator usually runs the kernel in this call, and raises its
        fault here.

        Args:
            grid: A `CudaGrid`, which also names the stream.
            *args: One value for each of the kernel's parameters, or one `Parameters`. A number
                takes a Python, NumPy or ctypes scalar that fits it. A pointer takes a `CudaBuffer`,
                an array of PyTorch, CuPy or JAX, a pinned host array, or None. A struct or a vector
                takes a dict, a tuple, a NumPy record, a ctypes structure or bytes. A `CudaTexture`,
                `CudaSurface` or `CudaTensorMap` is passed as it is.
            **keywords: The rest of the values, by their parameters' names, where those are known.

        Raises:
            IllegalArgumentException: An argument does not suit the signature, is on another
                device, or is read-only where the kernel writes; the message counts the arguments
                from 1. Or the kernel uses dynamic shared memory, and the grid has none.
            IllegalStateException: An argument, the stream or the module has been closed.
            CudaException: The grid is empty, or breaks a limit of the kernel or the device. The
                message has the numbers.
            FatalCudaException: A kernel faulted.
            GpuNotSupportedException: The device lacks what the grid asks for, or the kernel is
                beyond the simulator.
        """
        self._launch_checked(grid, args, keywords)

    @classmethod
    def _use_shortcuts(
        cls,
        libraries: dict[type, Any],
        elements: dict[tuple[int, int, int], int],
        element_of: Callable[[Any], int],
        handle_of: Callable[[Any], int],
    ) -> None:
        """Give the public class the compiled `launch`, and that what it must ask Python."""

    def _launch_checked(
        self, grid: object, args: tuple[object, ...], named: dict[str, object]
    ) -> None:
        raise NotImplementedError

    def _prepare(
        self, function: int, rules: Sequence[Any], count: int, module: Handle, name: str
    ) -> None:
        """Tell the compiled `launch` about its kernel, which has `count` parameters."""


class GraphState:
    """What a `CudaGraph` shares with its launches."""

    graph: Any  # Its resource.
    #: What a replay uses: first what is fixed, and then for each argument of each launch.
    uses: list[tuple[Any, ...]]
    #: What keeps each of those open.
    kept: list[object]
    #: For those of the same slots that have any, the calls that report a replay's writes.
    on_write: dict[int, Sequence[Callable[[], object]]]
    #: The driver does not guard a graph against threads.
    lock: Any

    def prepare(self, name: str) -> None:
        """Let the compiled class replay and change the graph by itself."""

    def replay_quickly(self, stream: Handle) -> bool:
        return False


class LaunchNode:
    """The base of `CudaGraphLaunch`."""

    _state: GraphState
    _node: int
    #: Where its arguments begin in the state's lists.
    _first: int
    _kernel: Any
    #: The grid and the arguments that the driver has.
    _geometry: Any
    _block: bytes

    def _set_quickly(self, index: object, value: object) -> bool:
        return False
