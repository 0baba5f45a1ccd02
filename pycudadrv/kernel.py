"""`CudaKernel`: checked launches."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any, TypeAlias, cast

from . import _checks
from ._backend.attributes import FunctionAttributes
from ._backend.protocol import Shape, View
from ._launch import pack, refusals
from ._launch.signature import KernelSignature, declare
from ._memory.interop import foreign
from ._native import Launcher
from ._runtime import host_work
from ._runtime.streams import Stream
from ._runtime.work import Work
from .device import CudaDevice
from .errors import CudaException, GpuWarning, IllegalArgumentException
from .function import CudaFunction
from .grid import CudaGrid, Extents
from .module import CudaModule
from .parameters import Parameters as _Parameters


class CudaKernel(Launcher, FunctionAttributes):
    """A launchable kernel, by symbol, C++ name or `CudaFunction`. It may be subclassed.

    `signature="int, float, const float*, float*"` declares the parameters' types. It overrides
    what was inferred, and must agree with the kernel's count and sizes.
    """

    # Without a __dict__, finding `launch` is quicker.
    __slots__ = ("__declared", "__function", "__signature")

    Parameters: TypeAlias = _Parameters

    def __init__(
        self, module: CudaModule, name: str | CudaFunction, signature: str | None = None
    ) -> None:
        context = _checks.instance(module, CudaModule, "module")._resource.context
        function = name if isinstance(name, CudaFunction) else module.get_function(name)
        context.require(function._resource.context, "the function")
        # Mangled, so that a subclass is free to use any attribute names.
        self.__function, self.__declared = function, signature
        inferred = function._signature
        self.__signature = inferred if signature is None else declare(inferred, signature)
        self._least_shared = int(function._uses_dynamic_shared)
        self._most_shared = function._most_shared
        if context.backend.native and not context.launches_wait:
            rules: list[tuple[int, ...]] = [pack.fast_rule(p) for p in self.__signature]
            self._prepare(function._handle, rules, function._resource, inferred.name)

    @property
    def signature(self) -> KernelSignature:
        """Each parameter's offset, size and, where known, type."""
        return self.__signature

    def get_attribute(self, attribute: int) -> int:
        """Return the value of one of the ATTRIBUTE_ constants."""
        return self.__function.get_attribute(attribute)

    def set_attribute(self, attribute: int, value: int) -> None:
        """Set the shared-memory or cluster attribute that one of the ATTRIBUTE_ constants names."""
        self.__function.set_attribute(attribute, value)

    def suggest_block_size(self, shared_mem_bytes: int = 0) -> int:
        """Return the threads per block that reach the highest occupancy."""
        return self.__function.suggest_block_size(shared_mem_bytes)

    def max_active_blocks(self, block: Extents, shared_mem_bytes: int = 0) -> int:
        """Return how many such blocks one multiprocessor runs at once: 0 if one does not fit."""
        return self.__function.max_active_blocks(block, shared_mem_bytes)

    def occupancy(self, block: Extents, shared_mem_bytes: int = 0) -> float:
        """Return the share of a multiprocessor's warps that such blocks fill, from 0 to 1."""
        return self.__function.occupancy(block, shared_mem_bytes)

    def max_active_clusters(self, grid: CudaGrid) -> int:
        """Return how many of `grid`'s clusters the whole device runs at once."""
        return self.__function.max_active_clusters(grid)

    def set_cache_config(self, config: CudaDevice.CacheConfig) -> None:
        """Set this kernel's preference between the L1 cache and shared memory."""
        self.__function.set_cache_config(config)

    def set_shared_mem_config(self, config: CudaDevice.SharedMemConfig) -> None:
        """Ask for a bank size; current GPUs accept and ignore it."""
        self.__function.set_shared_mem_config(config)

    getAttribute = get_attribute
    setCacheConfig = set_cache_config
    setSharedMemConfig = set_shared_mem_config

    def _launch_checked(self, grid: object, args: tuple[object, ...]) -> None:
        function, name = self.__function, self.__signature.name
        context = function._resource.context
        if not isinstance(grid, CudaGrid):
            grid = _checks.instance(grid, CudaGrid, f"{name}: launch's first argument")
        on = grid._on or context.default_stream
        if on.context is not context:
            context.require(on.context, f"{name}: the grid's stream")
        if len(args) == 1 and isinstance(args[0], _Parameters):
            args = args[0]._complete(name)
        function._resource.check()
        borrowed = None
        if any(map(foreign.is_array, args)) and len(args) == len(self.__signature):
            args, borrowed = self.__borrow(args, on)
        block, packed = pack.pack(self.__signature, args, context)
        if grid._shared < self._least_shared:
            warnings.warn(
                f"{name} uses dynamic shared memory but was given none; set CudaGrid's "
                "shared_mem_bytes",
                GpuWarning,
                # The compiled `launch` has no frame of its own.
                stacklevel=3 if hasattr(CudaKernel.launch, "__code__") else 2,
            )
        uses = [function._resource, *[each.uses for each in packed if each.uses]]
        views = pack.views(self.__signature, args, packed) if on.backend.finds_hazards else ()
        arguments = grid._shape(), block, views, on, borrowed
        on.submit(Work(self.__queue, arguments, uses, packed, None, borrowed))

    def __queue(
        self,
        shape: Shape,
        block: bytes,
        views: Sequence[View],
        on: Stream,
        borrowed: list[foreign.Array] | None,
        stream: int,
    ) -> None:
        function = self.__function
        function._allow_shared(shape.shared)
        self._most_shared = function._most_shared
        try:
            on.backend.launch(function._handle, shape, block, stream, views)
        except CudaException as error:
            raise function._explain(error, "launch", shape) from None
        for array in borrowed or ():
            foreign.hand_back(array.stream, on)
        host_work.note_launch(on, self.__signature.name)

    def __borrow(
        self, args: tuple[object, ...], on: Stream
    ) -> tuple[tuple[object, ...], list[foreign.Array]]:
        """Return `args` with other libraries' arrays taken for this stream, and those arrays."""
        taken, arrays = list(args), []
        for index in filter(lambda index: foreign.is_array(args[index]), range(len(args))):
            try:
                taken[index] = array = foreign.borrow(args[index], on)
            except IllegalArgumentException as error:
                where = refusals.position(self.__signature, index)
                raise IllegalArgumentException(f"{where}: {error}") from error.__cause__
            arrays.append(array)
        return tuple(taken), arrays

    def __reduce__(self) -> tuple[Any, ...]:
        # Not through __init__, which a subclass may have changed.
        arguments = type(self), self.__function, self.__declared
        return _rebuild, arguments, getattr(self, "__dict__", None) or None

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.__signature} on {self.__function._module.device}>"


def _rebuild(kind: type[CudaKernel], function: CudaFunction, signature: str | None) -> CudaKernel:
    kernel = kind.__new__(kind)
    CudaKernel.__init__(kernel, cast(CudaModule, function._module), function, signature)
    return kernel


CudaKernel._use_shortcuts()
