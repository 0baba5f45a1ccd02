"""The simulated device. A kernel runs to its end inside `launch`, so streams are always idle."""

from __future__ import annotations

import itertools
import threading
import time
from collections import deque

import numpy as np

from .._backend.protocol import Dims
from .._image import binary
from .._image.image import read
from ..errors import GpuNotSupportedException, InvalidValueCudaException, NotFoundCudaException
from . import limits
from .kernel import Kernel
from .launch import Launch
from .memory import CAPACITY, GlobalMemory
from .module import Module
from .program import Program

_FOUR_BYTE_BANKS = 1


class SimBackend:
    alive = True
    runs_cubins = False

    def __init__(self, strict: bool) -> None:
        self.recent_launches: deque[str] = deque(maxlen=16)
        self._memory = GlobalMemory(strict)
        self._limits, self._cache_config = dict(limits.DEFAULT_LIMITS), 0
        self._handles = itertools.count(0x100)
        self._modules: dict[int, tuple[Module, dict[str, int]]] = {}
        self._kernels: dict[int, Kernel] = {}
        self._programs: dict[int, Program] = {}
        self._priorities: dict[int, int] = {}
        self._event_times: dict[int, float] = {}
        # One kernel at a time keeps atomics atomic. Nothing that a finalizer calls takes it.
        self._running = threading.RLock()

    def name(self) -> str:
        return "pycudadrv CPU simulator" + " (strict)" * self._memory.strict

    def attribute(self, attribute: int) -> int:
        return limits.ATTRIBUTES.get(attribute, 0)

    def memory_info(self) -> tuple[int, int]:
        return CAPACITY - self._memory.used, CAPACITY

    def limit(self, limit: int) -> int:
        return self._limits.get(limit, 0)

    def set_limit(self, limit: int, value: int) -> None:
        if limit == limits.STACK_SIZE and value > limits.MAX_LOCAL:
            raise InvalidValueCudaException(
                f"a thread's stack cannot have {value} bytes; ask for at most {limits.MAX_LOCAL}"
            )
        self._limits[limit] = value

    def cache_config(self) -> int:
        return self._cache_config

    def set_cache_config(self, config: int) -> None:
        self._cache_config = config

    def shared_mem_config(self) -> int:
        return _FOUR_BYTE_BANKS

    def set_shared_mem_config(self, config: int) -> None:
        """Has no effect, as on a GPU."""

    def stream_priority_range(self) -> tuple[int, int]:
        return limits.PRIORITIES

    def synchronize(self) -> None:
        with self._running:  # Another thread may be inside a launch.
            pass

    def allocate(self, byte_count: int) -> int:
        return self._memory.allocate(byte_count).base

    def free(self, address: int) -> None:
        self._memory.free(address)

    def upload(self, address: int, source: memoryview) -> None:
        self._memory[address].overwrite(address, source.nbytes)[:] = np.frombuffer(source, np.uint8)

    def download(self, address: int, target: memoryview) -> None:
        region = self._memory[address]
        np.frombuffer(target, np.uint8)[:] = region.data[address - region.base :][: target.nbytes]

    def copy(self, target: int, source: int, byte_count: int) -> None:
        to, origin = self._memory[target], self._memory[source]
        for into, out_of in ((to.data, origin.data), (to.written, origin.written)):
            if into is not None and out_of is not None:
                into[target - to.base :][:byte_count] = out_of[source - origin.base :][:byte_count]

    def fill(self, address: int, pattern: bytes, count: int) -> None:
        target = self._memory[address].overwrite(address, len(pattern) * count)
        target.view(f"u{len(pattern)}").fill(int.from_bytes(pattern, "little"))

    def load_module(self, image: bytes) -> int:
        if image.startswith(binary.FATBIN_MAGIC) and (text := read(image).text):
            image = read(text).data
        if image.startswith((binary.ELF_MAGIC, binary.FATBIN_MAGIC)):
            kind = "cubin" if image.startswith(binary.ELF_MAGIC) else "fatbin without PTX"
            raise GpuNotSupportedException(
                f"the simulator runs PTX, and this is a {kind}; build PTX with nvcc -ptx, or pass "
                "the source to CudaModule.compile"
            )
        handle, module = next(self._handles), Module(image.decode("ascii"), self._memory)
        self._modules[handle] = module, {name: next(self._handles) for name in module.entries}
        return handle

    def unload_module(self, module: int) -> None:
        loaded, functions = self._modules.pop(module)
        for function in functions.values():
            self._kernels.pop(function, None)
            self._programs.pop(function, None)
        loaded.unload()

    def function_names(self, module: int) -> list[str]:
        return list(self._modules[module][1])

    def function(self, module: int, symbol: str) -> int:
        loaded, functions = self._modules[module]
        if symbol not in functions:
            raise NotFoundCudaException(f"there is no kernel {symbol!r}; check its spelling")
        if functions[symbol] not in self._kernels:
            self._kernels.setdefault(functions[symbol], Kernel(loaded, symbol))
        return functions[symbol]

    def variable(self, module: int, symbol: str) -> tuple[int, int]:
        loaded = self._modules[module][0]
        region = loaded.regions.get(id(loaded.outline.variables.get(symbol)))
        if region is None:
            raise NotFoundCudaException(f"there is no variable {symbol!r}; check its spelling")
        return region.base, region.size

    def function_attribute(self, function: int, attribute: int) -> int:
        return self._kernels[function].attributes.get(attribute, 0)

    def set_function_attribute(self, function: int, attribute: int, value: int) -> None:
        self._kernels[function].set_attribute(attribute, value)

    def set_function_cache_config(self, function: int, config: int) -> None:
        """Has no effect: there is no cache."""

    def set_function_shared_mem_config(self, function: int, config: int) -> None:
        """Has no effect, as on a GPU."""

    def parameter_layout(self, function: int) -> list[tuple[int, int]]:
        return self._kernels[function].layout

    def launch(
        self, function: int, grid: Dims, block: Dims, shared: int, stream: int, arguments: bytes
    ) -> None:
        kernel = self._kernels[function]
        kernel.check_shape(grid, block, shared)
        with self._running:
            if function not in self._programs:
                self._programs[function] = Program(kernel)
            shape = grid, block, shared
            Launch(self._programs[function], self._memory, self._limits, shape, arguments).run()

    def entry_points(self) -> None:
        return None

    def create_stream(self, flags: int, priority: int) -> int:
        handle, (least, greatest) = next(self._handles), limits.PRIORITIES
        self._priorities[handle] = max(greatest, min(priority, least))
        return handle

    def destroy_stream(self, stream: int) -> None:
        del self._priorities[stream]

    def stream_priority(self, stream: int) -> int:
        return self._priorities[stream]

    def query_stream(self, stream: int) -> int:
        return 0

    def synchronize_stream(self, stream: int) -> None:
        """Nothing is ever pending."""

    def wait_for_event(self, stream: int, event: int) -> None:
        """An event is complete as soon as it is recorded."""

    def create_event(self, flags: int) -> int:
        return next(self._handles)

    def destroy_event(self, event: int) -> None:
        self._event_times.pop(event, None)

    def record_event(self, event: int, stream: int) -> None:
        self._event_times[event] = time.perf_counter()

    def query_event(self, event: int) -> int:
        return 0

    def synchronize_event(self, event: int) -> None:
        """An event is complete as soon as it is recorded."""

    def elapsed_time(self, start: int, end: int) -> float:
        return (self._event_times[end] - self._event_times[start]) * 1000
