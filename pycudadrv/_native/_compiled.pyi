"""The extension's classes as Python sees them. `_compiled.pyx` declares them with C fields."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

class Driver:
    """The driver's calls that Python is too slow for, or that must not need the GIL."""

    #: The functions whose addresses it must be given. CUDA 12.0 has them all.
    NEEDED: ClassVar[tuple[str, ...]]
    #: The handle of the memory pool, once there is one.
    pool: int
    #: Set once Python has found that the GPU has dependent launches.
    overlaps: bool
    pump: Callable[..., int]  # See `_backend.protocol.Pump`.

    def __init__(
        self,
        context: int,
        may_stay: bool,
        at: dict[str, int],
        failure: Callable[[int, str], Exception],
    ) -> None: ...
    def call(self, function: Any, args: tuple[object, ...]) -> Any:
        """Call `function` in our context and in relaxed mode, then restore the caller's."""

    def cuMemAlloc(self, size: int) -> tuple[int, int]: ...
    def cuMemFree(self, address: int) -> tuple[int]: ...
    def is_capturing(self, stream: int) -> bool: ...
    def encode_tensor_map(self, tiling: bytes, address: int) -> bytes: ...
    def upload(self, device: int, host: Any, stream: int | None) -> None: ...
    def download(self, device: int, host: Any, stream: int | None) -> None: ...
    def copy_rows(
        self, device: int, pitch: int, width: int, height: int, host: Any, stream: int, upward: bool
    ) -> None: ...
    def copy_on_host(self, stream: int, order: int) -> None: ...
    def wait(self, event: int, place: int, seconds: float, flush: bool, action: str) -> bool: ...

class BlockCache:
    """A stream's way to the pool, with the few small blocks that it keeps for reuse."""

    def __init__(
        self,
        stream: Handle,
        spare_bytes: int,
        element: int,
        new_record: Callable[[], Handle],
        Owned: type,
    ) -> None: ...
    def clear(self) -> None: ...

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
    read_only: bool
    #: For a PyTorch tensor, the call that tells autograd of a write.
    on_write: Any
    #: For a table of buffers' addresses; see `_memory.tables`.
    table: Any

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
    strides: tuple[int, ...] | None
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

        None leaves the array to `CudaBuffer.wrap`.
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
    _cluster_x: int  # 0 without clusters.
    _cluster_y: int
    _cluster_z: int
    _cooperative: bool
    _covers_nothing: bool
    _dependent: bool
    _has_priority: bool
    _priority: int
    _window: Any  # A buffer, and the share of it to keep in the L2 cache.
    _stream: Any
    _on: Any  # The stream's record, if it is a `CudaStream`.

    @classmethod
    def _use_shortcuts(cls, stream_class: type) -> None:
        """Let the compiled class build common grids by itself."""

class Slots:
    """A list of launch arguments."""

    _values: list[Any]

class Launcher:
    """The base of `CudaKernel`, which launches by itself in the common cases."""

    # Amounts of dynamic shared memory that are not refused, and need no opt-in.
    _least_shared: int
    _most_shared: int
    #: Those of the parameters' names, once a launch has had a keyword.
    _positions: dict[str, int] | None

    @classmethod
    def _use_shortcuts(
        cls,
        libraries: dict[type, Any],
        elements: dict[tuple[int, int, int], int],
        element_of: Callable[[Any], int],
        handle_of: Callable[[Any], int],
    ) -> None:
        """Give the public class the compiled `launch`, and that what it must ask Python."""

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

    def replay_quickly(self, stream: Handle) -> bool: ...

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

    def _set_quickly(self, index: object, value: object) -> bool: ...
