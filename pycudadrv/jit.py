"""Settings for the driver's own compiler, which turns PTX into machine code and links it."""

from __future__ import annotations

import enum
from typing import Self

from . import _checks
from ._backend.protocol import Jit, JitOption
from .errors import CudaException, FatalCudaException, IllegalArgumentException
from .errors._base import reworded

_MOST = (1 << 31) - 1
_MOST_LOG = 1 << 28
_ARCHITECTURE, _FAMILY = 0x10000, 0x20000


class CudaJitInputType(enum.Enum):
    """What `CudaLinker.add` is given.

    A `CUBIN` or `FATBINARY` must be relocatable (`nvcc -rdc=true`). An `OBJECT` comes from
    `nvcc -dc`, and a `LIBRARY` from `nvcc -lib`.
    """

    CUBIN = 0
    PTX = 1
    FATBINARY = 2
    OBJECT = 3
    LIBRARY = 4


class CudaJitTarget(enum.Enum):
    """A compute capability, for `CudaJitOptions.set_target`.

    With the suffix A, code may use all of that architecture; with F, all of its family. Java's own
    members, up to `Compute35`, name GPUs that current drivers refuse.
    """

    Compute10 = 10
    Compute11 = 11
    Compute12 = 12
    Compute13 = 13
    Compute20 = 20
    Compute21 = 21
    Compute30 = 30
    Compute32 = 32
    Compute35 = 35
    Compute37 = 37
    Compute50 = 50
    Compute52 = 52
    Compute53 = 53
    Compute60 = 60
    Compute61 = 61
    Compute62 = 62
    Compute70 = 70
    Compute72 = 72
    Compute75 = 75
    Compute80 = 80
    Compute86 = 86
    Compute87 = 87
    Compute89 = 89
    Compute90 = 90
    Compute90A = 90 + _ARCHITECTURE
    Compute100 = 100
    Compute100A = 100 + _ARCHITECTURE
    Compute100F = 100 + _FAMILY
    Compute103 = 103
    Compute103A = 103 + _ARCHITECTURE
    Compute103F = 103 + _FAMILY
    Compute107 = 107
    Compute107A = 107 + _ARCHITECTURE
    Compute107F = 107 + _FAMILY
    Compute110 = 110
    Compute110A = 110 + _ARCHITECTURE
    Compute110F = 110 + _FAMILY
    Compute120 = 120
    Compute120A = 120 + _ARCHITECTURE
    Compute120F = 120 + _FAMILY
    Compute121 = 121
    Compute121A = 121 + _ARCHITECTURE
    Compute121F = 121 + _FAMILY


class CudaJitOptions:
    """Settings for the driver's compiler, to give to a `CudaModule` or a `CudaLinker`.

    Each setter returns this object, and raises `IllegalArgumentException` at once for a value out
    of range. The getters report its last use, whether or not that failed, and give 0 or an empty
    string before the first. The simulator accepts the settings and ignores them.

    Example:
        options = CudaJitOptions().set_max_registers(32).set_log_verbose(True)
        module = CudaModule(device, "saxpy.ptx", options)
        print(options.get_info_log_buffer(), options.get_wall_time())
    """

    class CacheMode(enum.Enum):
        """Whether loads from global memory use the L1 cache."""

        DEFAULT = 0
        L1_DISABLED = 1
        L1_ENABLED = 2

    class Fallback(enum.Enum):
        """What to take from a fatbin that has no exact match."""

        PreferPtx = 0
        PreferBinary = 1

    def __init__(self) -> None:
        self._settings: dict[int, int] = {}
        self._last = Jit()

    def _set(self, option: JitOption, value: int) -> Self:
        settings = {**self._settings, option: int(value)}
        if JitOption.TARGET in settings and JitOption.THREADS_PER_BLOCK in settings:
            raise IllegalArgumentException(
                "set_target and set_threads_per_block exclude each other; use only one"
            )
        self._settings = settings
        return self

    def clone(self) -> CudaJitOptions:
        """Return a copy of the settings, without the results."""
        twin = CudaJitOptions()
        twin._settings = self._settings
        return twin

    def set_max_registers(self, limit: int) -> Self:
        """Let each thread use at most `limit` registers."""
        return self._set(JitOption.MAX_REGISTERS, _checks.integer(limit, "limit", 0, _MOST))

    def set_threads_per_block(self, limit: int) -> Self:
        """Use so few registers that a block can have `limit` threads.

        Raises:
            IllegalArgumentException: `set_target` is in force; the two exclude each other.
        """
        return self._set(JitOption.THREADS_PER_BLOCK, _checks.integer(limit, "limit", 1, _MOST))

    def record_wall_time(self) -> Self:
        """Ask for the time that `get_wall_time` reports. For Java's sake: it is always recorded."""
        return self._set(JitOption.WALL_TIME, 0)

    def set_info_log_buffer_size(self, size: int) -> Self:
        """Keep `size` bytes of the information log, up to 256 MiB, rather than 65,536."""
        size = _checks.integer(size, "size", 0, _MOST_LOG)
        return self._set(JitOption.INFO_LOG_BUFFER_SIZE_BYTES, size)

    def set_error_log_buffer_size(self, size: int) -> Self:
        """Keep `size` bytes of the error log, up to 256 MiB, rather than 65,536."""
        size = _checks.integer(size, "size", 0, _MOST_LOG)
        return self._set(JitOption.ERROR_LOG_BUFFER_SIZE_BYTES, size)

    def set_optimization_level(self, level: int) -> Self:
        """Optimise at `level`, from 0 to 4. The default is 4, the most."""
        return self._set(JitOption.OPTIMIZATION_LEVEL, _checks.integer(level, "level", 0, 4))

    def set_target(self, target: CudaJitTarget) -> Self:
        """Compile for `target`, a `CudaJitTarget`, rather than for the device.

        Raises:
            IllegalArgumentException: `set_threads_per_block` was called; the two exclude each
                other.
        """
        self._set(JitOption.TARGET, _checks.instance(target, CudaJitTarget, "target").value)
        self._settings.pop(JitOption.TARGET_FROM_CUCONTEXT, None)
        return self

    def set_target_from_cu_context(self) -> Self:
        """Compile for the device, which is the default. This undoes `set_target`."""
        self._set(JitOption.TARGET_FROM_CUCONTEXT, 0)
        self._settings.pop(JitOption.TARGET, None)
        return self

    def set_jit_fallback_strategy(self, strategy: Fallback | None) -> Self:
        """Choose what to take from a fatbin that has no exact match. A linker refuses this.

        Args:
            strategy: A `CudaJitOptions.Fallback`, or None for `PreferPtx`.
        """
        strategy = self.Fallback.PreferPtx if strategy is None else strategy
        strategy = _checks.instance(strategy, self.Fallback, "strategy")
        return self._set(JitOption.FALLBACK_STRATEGY, strategy.value)

    def set_cache_mode(self, mode: CacheMode | None) -> Self:
        """Choose whether loads from global memory use the L1 cache.

        Args:
            mode: A `CudaJitOptions.CacheMode`, or None for `DEFAULT`.
        """
        mode = self.CacheMode.DEFAULT if mode is None else mode
        return self._set(JitOption.CACHE_MODE, _checks.instance(mode, self.CacheMode, "mode").value)

    def set_generate_debug_info(self, enabled: bool) -> Self:
        """If `enabled`, generate information for a debugger. The default is not to."""
        return self._set(JitOption.GENERATE_DEBUG_INFO, _checks.flag(enabled, "enabled"))

    def set_generate_line_info(self, enabled: bool) -> Self:
        """If `enabled`, generate line numbers for a profiler. The default is not to."""
        return self._set(JitOption.GENERATE_LINE_INFO, _checks.flag(enabled, "enabled"))

    def set_log_verbose(self, verbose: bool) -> Self:
        """If `verbose`, have the information log list each kernel's registers and memory."""
        return self._set(JitOption.LOG_VERBOSE, _checks.flag(verbose, "verbose"))

    def get_info_log_buffer(self) -> str:
        """Return the text of the information log."""
        return self._last.info_log

    def get_error_log_buffer(self) -> str:
        """Return the text of the error log."""
        return self._last.error_log

    def get_threads_per_block(self) -> int:
        """Return the block size that the compiler reached, if `set_threads_per_block` asked."""
        return self._last.threads_per_block

    def get_wall_time(self) -> float:
        """Return the milliseconds spent compiling and linking."""
        return self._last.wall_time

    getErrorLogBuffer = get_error_log_buffer
    getInfoLogBuffer = get_info_log_buffer
    getThreadsPerBlock = get_threads_per_block
    getWallTime = get_wall_time
    recordWallTime = record_wall_time
    setCacheMode = set_cache_mode
    setErrorLogBufferSize = set_error_log_buffer_size
    setGenerateDebugInfo = set_generate_debug_info
    setGenerateLineInfo = set_generate_line_info
    setInfoLogBufferSize = set_info_log_buffer_size
    setJitFallbackStrategy = set_jit_fallback_strategy
    setLogVerbose = set_log_verbose
    setMaxRegisters = set_max_registers
    setOptimizationLevel = set_optimization_level
    setTarget = set_target
    setTargetFromCuContext = set_target_from_cu_context
    setThreadsPerBlock = set_threads_per_block


def _use(options: CudaJitOptions | None) -> Jit:
    """Return the settings as they stand, for a use whose results `options` will report."""
    if options is None:
        return Jit()
    _checks.instance(options, CudaJitOptions, "options")
    options._last = Jit(options._settings)
    return options._last


def _blame_target(error: CudaException, jit: Jit, capability: int) -> CudaException | None:
    """Explain a failure by `set_target`, if that names another GPU and the log blames no line."""
    target = jit.settings.get(JitOption.TARGET, capability)
    unrelated = "line" in error.log or isinstance(error, FatalCudaException | MemoryError)
    if target % _ARCHITECTURE == capability or unrelated:
        return None
    return reworded(
        error,
        f"the driver refuses the target {CudaJitTarget(target).name} for a device that is "
        f"sm_{capability} ({error.name}); leave out set_target",
    )
