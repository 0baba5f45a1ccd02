"""`CudaKernel`: checked launches."""

from __future__ import annotations

import warnings
from typing import TypeAlias

from . import _checks
from ._backend.attributes import FunctionAttributes
from ._context import Unique
from ._launch import limits, pack
from ._launch.bases import Launcher, Pinnable
from ._launch.signature import KernelSignature, declare
from .device import CudaDevice
from .errors import CudaException, FatalCudaException, GpuWarning
from .errors._base import reworded
from .function import CudaFunction
from .grid import CudaGrid
from .module import CudaModule
from .parameters import Parameters as _Parameters


class CudaKernel(Unique, Launcher, FunctionAttributes):
    """A launchable kernel, by symbol, C++ name or `CudaFunction`. It may be subclassed.

    `signature="int, float, const float*, float*"` declares the parameters' types. It overrides
    what was inferred, and must agree with the kernel's count and sizes.
    """

    # Without a __dict__, finding `launch` is quicker.
    __slots__ = ("__function", "__signature")

    Parameters: TypeAlias = _Parameters

    def __init__(
        self, module: CudaModule, name: str | CudaFunction, signature: str | None = None
    ) -> None:
        context = _checks.instance(module, CudaModule, "module")._resource.context
        function = name if isinstance(name, CudaFunction) else module.get_function(name)
        context.require(function._resource.context, "the function")
        # Mangled, so that a subclass is free to use any attribute names.
        self.__function = function
        inferred = function._signature
        self.__signature = inferred if signature is None else declare(inferred, signature)
        self._least_shared = int(function._uses_dynamic_shared)
        self._most_shared = function.get_attribute(self.ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)
        if entry_points := context.backend.entry_points():
            rules: list[tuple[int, ...]] = [pack.fast_rule(p) for p in self.__signature]
            self._arm(
                entry_points, function._handle, rules, function._resource, context, inferred.name
            )

    @property
    def signature(self) -> KernelSignature:
        """Each parameter's offset, size and, where known, type."""
        return self.__signature

    def get_attribute(self, attribute: int) -> int:
        """Return the value of one of the ATTRIBUTE_ constants."""
        return self.__function.get_attribute(attribute)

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
        queue = context.default_queue if grid.stream is None else grid.stream._resource
        if queue.context is not context:
            context.require(queue.context, f"{name}: the grid's stream")
        if len(args) == 1 and isinstance(args[0], _Parameters):
            args = args[0]._complete(name)
        function._resource.check()
        arguments, buffers = pack.pack(self.__signature, args, context)
        pinned: list[Pinnable] = []
        try:
            for resource in (function._resource, queue, *buffers):
                resource.__enter__()
                pinned.append(resource)
            if not self._least_shared <= grid._shared <= self._most_shared:
                self.__prepare_shared(grid._shared)
            self.__submit(grid, queue.handle, arguments)
            queue.queued += 1
            context.backend.recent_launches.append(name)
        finally:
            for resource in pinned:
                resource.__exit__()

    def __prepare_shared(self, wanted: int) -> None:
        if wanted < self._least_shared:
            warnings.warn(
                f"{self.__signature.name} uses dynamic shared memory but was given none; set "
                "CudaGrid's shared_mem_bytes",
                GpuWarning,
                # The compiled `launch` has no frame of its own.
                stacklevel=4 if hasattr(CudaKernel.launch, "__code__") else 3,
            )
            return
        backend, handle = self.__function._backend, self.__function._handle
        # Always the most, so that two threads cannot lower the limit under one another.
        most = limits.most_dynamic_shared(backend, handle)
        if wanted <= most:
            attribute = self.ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            backend.set_function_attribute(handle, attribute, most)
            self._most_shared = most

    def __submit(self, grid: CudaGrid, stream: int, arguments: bytes) -> None:
        function, shape = self.__function, grid._shape()
        backend = function._backend
        try:
            backend.launch(function._handle, *shape, stream, arguments)
        except FatalCudaException:
            raise
        except CudaException as error:
            required = function._required_block()
            cause = next(limits.broken_limits(backend, function._handle, required, *shape), error)
            raise reworded(error, f"cannot launch {self.__signature.name}: {cause}") from None

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.__signature} on {self.__function._module.device}>"


CudaKernel._finish_class()
