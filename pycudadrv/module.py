"""`CudaModule`: loaded PTX, cubin or fatbin."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Self
from weakref import WeakValueDictionary

from . import _checks
from ._compiler.build import build
from ._context import Memory, Unique
from ._image import diagnose
from ._image.image import Image, ImageSource, read
from ._image.names import find_symbol
from .buffer import CudaGlobal
from .device import CudaDevice
from .errors import CudaException, NotFoundCudaException
from .function import CudaFunction


class CudaModule(Unique):
    """Loads `image`: bytes-like, a path, or a binary file, which is read but not closed.

    A `str` with a newline is PTX text, and any other a path.
    """

    def __init__(self, device: CudaDevice, image: ImageSource) -> None:
        self._load(_checks.instance(device, CudaDevice, "device"), read(image), {})

    @classmethod
    def compile(
        cls,
        device: CudaDevice,
        source: str,
        options: Iterable[str] = (),
        names: Iterable[str] = (),
        *,
        include_paths: Iterable[str | os.PathLike[str]] = (),
        headers: Mapping[str, str] | None = None,
    ) -> Self:
        """Compile CUDA C++ with NVRTC, or take it from the disk cache, and load it.

        Each of `names`, such as `"fill<size_t>"`, is instantiated and finds its kernel as spelled.
        `headers` maps a name in an `#include` to its text. Raises `CompilationException`.
        """
        backend = _checks.instance(device, CudaDevice, "device")._context.backend
        capability = device.get_attribute(device.ATTRIBUTE_COMPUTE_CAPABILITY)
        image, symbols = build(
            source, options, names, include_paths, headers, capability, backend.runs_cubins
        )
        module = cls.__new__(cls)
        module._load(device, image, symbols)
        return module

    def _load(self, device: CudaDevice, image: Image, aliases: dict[str, str]) -> None:
        self._device, self._image, self._aliases = device, image, aliases
        context = device._context
        try:
            handle = context.acquire(lambda: context.backend.load_module(image.data))
        except CudaException as error:
            capability = device.get_attribute(device.ATTRIBUTE_COMPUTE_CAPABILITY)
            raise diagnose.explain_load(error, image, capability) from None
        gone = f"the module of {image.label} is unloaded; load it again"
        self._resource = Memory(context, handle, context.backend.unload_module, gone)
        self._resource.owned_by(self)
        # Weak, because children hold the module, and a cycle would delay its release.
        self._functions: WeakValueDictionary[str, CudaFunction] = WeakValueDictionary()
        self._globals: WeakValueDictionary[str, CudaGlobal] = WeakValueDictionary()

    @property
    def device(self) -> CudaDevice:
        return self._device

    @cached_property
    def _symbols(self) -> tuple[str, ...]:
        with self._resource as handle:
            return tuple(sorted(self._resource.context.backend.function_names(handle)))

    @property
    def function_names(self) -> tuple[str, ...]:
        """The kernels' symbols, sorted; those of C++ kernels are mangled."""
        self._resource.check()
        return self._symbols

    def get_function(self, name: str) -> CudaFunction:
        """Find a kernel by symbol or C++ name: `"ns::fill<float>"`, `"scale(float*, int)"`."""
        name = _checks.symbol(name, "a kernel's name")
        symbol = find_symbol(self._aliases.get(name, name), self.function_names, self._image.label)
        known = self._functions.get(symbol)
        return known or self._functions.setdefault(symbol, CudaFunction(self, symbol))

    def get_global(self, name: str) -> CudaGlobal:
        """Return a view of a `__device__` or `__constant__` variable, by its symbol."""
        name = _checks.symbol(name, "a variable's name")
        with self._resource as handle:
            view = self._globals.get(name)
            if view is None or view._closed:
                address, size = self._find_variable(handle, self._aliases.get(name, name))
                view = CudaGlobal.__new__(CudaGlobal)
                self._globals[name] = view._place(self._device, self._resource, self, address, size)
        return view

    def _find_variable(self, handle: int, symbol: str) -> tuple[int, int]:
        try:
            return self._resource.context.backend.variable(handle, symbol)
        except NotFoundCudaException:
            outline = self._image.outline
            variables = outline.variables.values() if outline else ()
            held = [
                v.name for v in variables if v.space in ("global", "const") and "$" not in v.name
            ]
            advice = "it has: " + ", ".join(held[:16]) if held else "check the symbol's spelling"
            raise NotFoundCudaException(
                f"there is no variable {symbol!r} in {self._image.label}; {advice}"
            ) from None

    def unload(self) -> None:
        """Unload the module once queued work has finished. Unloading twice is harmless."""
        self._resource.close()

    def __enter__(self) -> Self:
        self._resource.check()
        return self

    def __exit__(self, *_: object) -> None:
        self.unload()

    def __repr__(self) -> str:
        state = ", unloaded" * self._resource.closed
        return f"<CudaModule of {self._image.label} on {self._device}{state}>"

    getFunction = get_function
    getGlobal = get_global
