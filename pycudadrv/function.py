"""`CudaFunction`: a kernel's code in a loaded module."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

from . import _checks
from ._backend.attributes import FunctionAttributes
from ._backend.protocol import Dims
from ._context import Unique
from ._image import ptx, usage
from ._launch import signature
from .device import CudaDevice, _attribute

if TYPE_CHECKING:
    from .module import CudaModule


class CudaFunction(Unique, FunctionAttributes):
    """Comes from `CudaModule.get_function`. Wrap it in a `CudaKernel` to launch it."""

    def __init__(self, module: CudaModule, symbol: str) -> None:
        self._module, self._symbol = module, symbol
        self._resource = module._resource
        context = self._resource.context
        self._backend = backend = context.backend
        with self._resource as handle:
            self._handle = context.acquire(lambda: backend.function(handle, symbol))

    @property
    def symbol(self) -> str:
        """The name in the module, which is mangled for a C++ kernel."""
        return self._symbol

    def get_attribute(self, attribute: int) -> int:
        """Return the value of one of the ATTRIBUTE_ constants."""
        attribute = _attribute(attribute, FunctionAttributes)
        with self._resource:
            return self._backend.function_attribute(self._handle, attribute)

    def set_cache_config(self, config: CudaDevice.CacheConfig) -> None:
        """Set this kernel's preference between the L1 cache and shared memory."""
        config = _checks.instance(config, CudaDevice.CacheConfig, "config")
        with self._resource:
            self._backend.set_function_cache_config(self._handle, config.value)

    def set_shared_mem_config(self, config: CudaDevice.SharedMemConfig) -> None:
        """Ask for a bank size; current GPUs accept and ignore it."""
        config = _checks.instance(config, CudaDevice.SharedMemConfig, "config")
        with self._resource:
            self._backend.set_function_shared_mem_config(self._handle, config.value)

    getAttribute = get_attribute
    setCacheConfig = set_cache_config
    setSharedMemConfig = set_shared_mem_config

    @property
    def _entry(self) -> ptx.Function | None:
        outline = self._module._image.outline
        return outline.functions.get(self._symbol) if outline else None

    @cached_property
    def _signature(self) -> signature.KernelSignature:
        with self._resource:
            layout = self._backend.parameter_layout(self._handle)
        return signature.infer(self._symbol, layout, self._entry)

    @cached_property
    def _uses_dynamic_shared(self) -> bool:
        """False also where there is no PTX to tell: a cubin does not record it per kernel."""
        outline, entry = self._module._image.outline, self._entry
        return bool(outline and entry and usage.uses_dynamic_shared(outline, entry))

    def _required_block(self) -> Dims | None:
        cubin, entry = self._module._image.cubin, self._entry
        required = cubin.required_block(self._symbol) if cubin else None
        if entry:
            required = entry.directives.get("reqntid")
        if not required:
            return None
        x, y, z = (*required, 1, 1)[:3]
        return x, y, z

    def __repr__(self) -> str:
        return f"<CudaFunction {self._symbol} on {self._module.device}>"
