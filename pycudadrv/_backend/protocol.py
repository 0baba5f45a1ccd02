"""What a device must offer. The CUDA driver and the simulator both implement it."""

from __future__ import annotations

import enum
import threading
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

# CU_STREAM_LEGACY. Handle 0 would mean a stream per thread in some builds of the bindings.
DEFAULT_STREAM = 1
NON_BLOCKING = 1  # A stream's flag.
DISABLE_TIMING = 2  # An event's flag.
IPC_HANDLE_BYTES = 64
#: The timeout of a wait that has none, in seconds.
FOREVER = threading.TIMEOUT_MAX / 2

Dims = tuple[int, int, int]
HostArray = NDArray[Any]  # C-contiguous, and not empty.
#: See `Native.pump`.
Pump = Callable[[bool, int, HostArray, HostArray, HostArray, int, int, int], bool]


class Shape(NamedTuple):
    """A launch's blocks, their threads and their dynamic shared memory, and how they cooperate."""

    grid: Dims
    block: Dims
    shared: int
    cooperative: bool = False
    cluster: Dims | None = None


class JitOption(enum.IntEnum):
    """CU_JIT_*."""

    MAX_REGISTERS = 0
    THREADS_PER_BLOCK = 1
    WALL_TIME = 2
    INFO_LOG_BUFFER = 3
    INFO_LOG_BUFFER_SIZE_BYTES = 4
    ERROR_LOG_BUFFER = 5
    ERROR_LOG_BUFFER_SIZE_BYTES = 6
    OPTIMIZATION_LEVEL = 7
    TARGET_FROM_CUCONTEXT = 8
    TARGET = 9
    FALLBACK_STRATEGY = 10
    GENERATE_DEBUG_INFO = 11
    LOG_VERBOSE = 12
    GENERATE_LINE_INFO = 13
    CACHE_MODE = 14


@dataclass
class Jit:
    """Settings for the driver's compiler. A backend fills in the results, on failure too."""

    settings: Mapping[int, int] = field(default_factory=dict)
    info_log: str = ""
    error_log: str = ""
    wall_time: float = 0.0
    threads_per_block: int = 0


class Texels(NamedTuple):
    """What a texture reads: an array, or else `linear_bytes` of a buffer."""

    format: int  # A CUarray_format.
    channels: int
    extents: tuple[int, ...]  # The width comes first.
    linear_bytes: int = 0


class Sampling(NamedTuple):
    """How a texture reads."""

    address_mode: int
    interpolate: bool
    normalized_coordinates: bool
    normalized_values: bool


class EntryPoints(NamedTuple):
    """What the compiled launcher needs to launch by itself: a context and C addresses."""

    context: int
    launch_kernel: int
    get_current: int
    push_current: int
    pop_current: int


class Backend(Protocol):
    """One device. Handles are ints; any method may be called from any thread.

    A copy or fill is queued on its `stream`, and the caller keeps both ends alive. Given None, it
    is complete on return, but need not wait for earlier work.
    Failures are raised as `GpuException`s.
    """

    #: False once a fatal error or a fork has made every handle useless.
    alive: bool
    #: Whether to give this device machine code rather than PTX, given the choice.
    runs_cubins: bool
    #: The largest pooled block that a stream may keep for itself rather than free.
    spare_bytes: int
    #: Kernels that may still be running. The caller keeps it; fatal errors quote it.
    recent_launches: deque[str]

    def name(self) -> str: ...
    def attribute(self, attribute: int) -> int: ...
    def memory_info(self) -> tuple[int, int]:
        """Return free and total bytes."""

    def limit(self, limit: int) -> int: ...
    def set_limit(self, limit: int, value: int) -> None: ...
    def cache_config(self) -> int: ...
    def set_cache_config(self, config: int) -> None: ...
    def shared_mem_config(self) -> int: ...
    def set_shared_mem_config(self, config: int) -> None: ...
    def stream_priority_range(self) -> tuple[int, int]:
        """Return the least and the greatest priority."""

    def can_access_peer(self, peer: Backend) -> bool: ...
    def set_peer_access(self, peer: Backend, enabled: bool) -> None: ...

    def allocate(self, byte_count: int) -> int: ...
    def free(self, address: int) -> None:
        """Free an allocation, pooled or not, that no queued work uses."""

    def pool(self) -> tuple[Callable[[int, int], int], Callable[[int, int], None]] | None:
        """Return `allocate(byte_count, stream)` and `free(address, stream)`, if there is a pool."""

    def trim_pool(self) -> None: ...
    def allocate_pinned(self, byte_count: int) -> int: ...
    def free_pinned(self, address: int) -> None: ...
    def is_pinned(self, array: HostArray) -> bool: ...
    def upload(self, address: int, source: HostArray, stream: int | None) -> None: ...
    def download(self, address: int, target: HostArray, stream: int | None) -> None: ...
    def copy(self, target: int, source: int, byte_count: int, stream: int | None) -> None:
        """Copy between two ranges that this device reaches, and that do not overlap."""

    def fill(self, address: int, pattern: bytes, count: int, stream: int | None) -> None:
        """Repeat a pattern of 1, 2 or 4 bytes at an address aligned for it."""

    def pump(self) -> Pump | None:
        """Return the compiled way to copy through pinned blocks, if there is one."""

    def export_memory(self, address: int) -> tuple[bytes, int]:
        """Return the IPC handle of the allocation that holds `address`, and the offset in it."""

    def import_memory(self, handle: bytes) -> int: ...
    def close_imported_memory(self, address: int) -> None: ...

    def load_module(self, image: bytes, jit: Jit, may_print: bool) -> int:
        """Load an image that `_image.read` has checked, and whose kernels may call printf."""

    def unload_module(self, module: int) -> None: ...
    def function_names(self, module: int) -> list[str]: ...
    def function(self, module: int, symbol: str) -> int: ...
    def variable(self, module: int, symbol: str) -> tuple[int, int]:
        """Return the address and the size of a module's variable."""

    def reference(self, module: int, symbol: str, surface: bool) -> int:
        """Return a module's .surfref or .texref."""

    def create_linker(self, jit: Jit) -> int:
        """Return a linker, each of whose calls refreshes the results in `jit`."""

    def add_to_linker(self, linker: int, kind: int, data: bytes, name: str, jit: Jit) -> None: ...
    def link(self, linker: int) -> bytes: ...
    def destroy_linker(self, linker: int) -> None: ...

    def function_attribute(self, function: int, attribute: int) -> int: ...
    def set_function_attribute(self, function: int, attribute: int, value: int) -> None: ...
    def set_function_cache_config(self, function: int, config: int) -> None: ...
    def set_function_shared_mem_config(self, function: int, config: int) -> None: ...
    def parameter_layout(self, function: int, sizes: list[int] | None) -> list[tuple[int, int]]:
        """Return each parameter's offset and size. `sizes` are those in the image, if known."""

    def active_blocks(self, function: int, threads: int, shared: int) -> int:
        """Return how many blocks one multiprocessor holds at once."""

    def active_clusters(self, function: int, shape: Shape) -> int:
        """Return how many clusters the device holds at once."""

    def best_block_size(self, function: int, shared: int) -> int: ...
    def launch(self, function: int, shape: Shape, stream: int, arguments: bytes) -> None:
        """Queue a kernel, with `arguments` laid out as `parameter_layout` says."""

    def entry_points(self) -> EntryPoints | None:
        """Return the way to launch from C, if there is one."""

    def create_stream(self, flags: int, priority: int) -> int: ...
    def destroy_stream(self, stream: int) -> None: ...
    def stream_priority(self, stream: int) -> int: ...
    def stream_flags(self, stream: int) -> int | None:
        """Return the flags of another library's stream, or None if it is not on this device."""

    def query_stream(self, stream: int) -> int:
        """Return the status code, without raising it."""

    def synchronize(self, stream: int | None, timeout: float) -> bool:
        """Wait for a stream or the whole device; returns False if `timeout` seconds pass first."""

    def wait_for_event(self, stream: int, event: int) -> None: ...
    def follow(self, stream: int, other: int) -> None:
        """Make later work on `stream` wait for what `other` has been given so far."""

    def call_host(self, stream: int, function: Callable[[], None]) -> None:
        """Queue a call on another thread. It must not raise, and the caller keeps it alive."""

    def copy_on_host(self, stream: int, target: HostArray, source: HostArray) -> object | None:
        """Queue a copy that needs no GIL and return what to keep alive, or else return None."""

    def create_event(self, flags: int) -> int: ...
    def destroy_event(self, event: int) -> None: ...
    def record_event(self, event: int, stream: int) -> None: ...
    def query_event(self, event: int) -> int:
        """Return the status code, without raising it."""

    def synchronize_event(self, event: int, timeout: float, spin: bool) -> bool: ...
    def elapsed_time(self, start: int, end: int) -> float: ...
    def mark(self, stream: int | None) -> int | None:
        """Lend an event that follows a stream's work, or the whole device's if that can be."""

    def unmark(self, marker: int) -> None: ...
    def export_event(self, event: int) -> bytes: ...
    def import_event(self, handle: bytes) -> int: ...

    def begin_capture(self, stream: int) -> None: ...
    def is_capturing(self, stream: int) -> bool: ...
    def end_capture(self, stream: int) -> int:
        """Return a graph that is ready to replay."""

    def replay(self, graph: int, stream: int) -> None: ...
    def destroy_graph(self, graph: int) -> None: ...

    def create_array(self, texels: Texels) -> int: ...
    def destroy_array(self, array: int) -> None: ...
    def copy_array(self, array: int, texels: Texels, host: HostArray, upward: bool) -> None: ...
    def create_surface(self, array: int) -> int: ...
    def destroy_surface(self, surface: int) -> None: ...
    def create_texture(self, source: int, texels: Texels, sampling: Sampling) -> int: ...
    def destroy_texture(self, texture: int) -> None: ...
    def bind_surface(self, reference: int, array: int) -> None: ...
    def bind_texture(
        self, reference: int, source: int, texels: Texels, sampling: Sampling
    ) -> None: ...
