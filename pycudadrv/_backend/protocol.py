"""What a device must offer. The CUDA driver and the simulator both implement it."""

from __future__ import annotations

from collections import deque
from typing import NamedTuple, Protocol

# CU_STREAM_LEGACY. Handle 0 would mean a stream per thread in some builds of the bindings.
DEFAULT_STREAM = 1

Dims = tuple[int, int, int]


class EntryPoints(NamedTuple):
    """What the compiled launcher needs to launch by itself: a context and C addresses."""

    context: int
    launch_kernel: int
    get_current: int
    push_current: int
    pop_current: int


class Backend(Protocol):
    """One device. Handles are ints; any method may be called from any thread.

    Copies and fills are complete on return, but do not wait for earlier work.
    Failures are raised as `GpuException`s.
    """

    #: False once a fatal error or a fork has made every handle useless.
    alive: bool
    #: Whether to give this device machine code rather than PTX, given the choice.
    runs_cubins: bool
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

    def synchronize(self) -> None: ...

    def allocate(self, byte_count: int) -> int: ...
    def free(self, address: int) -> None: ...
    def upload(self, address: int, source: memoryview) -> None: ...
    def download(self, address: int, target: memoryview) -> None: ...
    def copy(self, target: int, source: int, byte_count: int) -> None:
        """Copy between two ranges of this device that do not overlap."""

    def fill(self, address: int, pattern: bytes, count: int) -> None:
        """Repeat a pattern of 1, 2 or 4 bytes at an address aligned for it."""

    def load_module(self, image: bytes) -> int:
        """Load an image that `_image.read` has checked."""

    def unload_module(self, module: int) -> None: ...
    def function_names(self, module: int) -> list[str]: ...
    def function(self, module: int, symbol: str) -> int: ...
    def variable(self, module: int, symbol: str) -> tuple[int, int]:
        """Return the address and the size of a module's variable."""

    def function_attribute(self, function: int, attribute: int) -> int: ...
    def set_function_attribute(self, function: int, attribute: int, value: int) -> None: ...
    def set_function_cache_config(self, function: int, config: int) -> None: ...
    def set_function_shared_mem_config(self, function: int, config: int) -> None: ...
    def parameter_layout(self, function: int) -> list[tuple[int, int]]:
        """Return each parameter's offset and size."""

    def launch(
        self, function: int, grid: Dims, block: Dims, shared: int, stream: int, arguments: bytes
    ) -> None:
        """Queue a kernel, with `arguments` laid out as `parameter_layout` says."""

    def entry_points(self) -> EntryPoints | None:
        """Return the way to launch from C, if there is one."""

    def create_stream(self, flags: int, priority: int) -> int: ...
    def destroy_stream(self, stream: int) -> None: ...
    def stream_priority(self, stream: int) -> int: ...
    def query_stream(self, stream: int) -> int:
        """Return the status code, without raising it."""

    def synchronize_stream(self, stream: int) -> None: ...
    def wait_for_event(self, stream: int, event: int) -> None: ...

    def create_event(self, flags: int) -> int: ...
    def destroy_event(self, event: int) -> None: ...
    def record_event(self, event: int, stream: int) -> None: ...
    def query_event(self, event: int) -> int:
        """Return the status code, without raising it."""

    def synchronize_event(self, event: int) -> None: ...
    def elapsed_time(self, start: int, end: int) -> float: ...
