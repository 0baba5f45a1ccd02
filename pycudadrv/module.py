"""`CudaModule`: loaded PTX, cubin or fatbin."""

from __future__ import annotations

import os
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, Self, TypeAlias, TypeVar
from weakref import WeakValueDictionary

from . import _checks, jit
from ._backend.protocol import Jit
from ._bases import Texelled
from ._compiler.build import build
from ._image import diagnose
from ._image.image import Image, ImageSource, read
from ._image.names import find_symbol
from ._memory.allocation import Memory, region_of
from .buffer import CudaGlobal
from .device import CudaDevice
from .errors import CudaException, IllegalArgumentException, NotFoundCudaException
from .function import CudaFunction
from .jit import CudaJitOptions
from .permission import audit
from .surface import CudaSurface
from .texture import CudaTexture

_Reference = TypeVar("_Reference", bound=Texelled)


class _Cache:
    """Modules by device and key. It never evicts or unloads one."""

    def __init__(self) -> None:
        self._modules: dict[tuple[CudaDevice, Hashable], CudaModule | None] = {}

    def get(self, device: CudaDevice, key: Hashable) -> CudaModule | None:
        """Return the module that was put there, or None."""
        device = _checks.instance(device, CudaDevice, "device")
        try:
            return self._modules.get((device, key))
        except TypeError as error:
            raise IllegalArgumentException(f"{error}; use a key such as a str or a tuple") from None

    def put(
        self, device: CudaDevice, key: Hashable, module: CudaModule | None
    ) -> CudaModule | None:
        """Store a module, and return the one that it replaces, or None."""
        previous = self.get(device, key)
        if module is not None and _checks.instance(module, CudaModule, "module").device != device:
            raise IllegalArgumentException(f"the module is on {module.device}; put it under that")
        self._modules[device, key] = module
        return previous


class CudaModule:
    """Loads `image`: bytes-like, a path, or a binary file, which is read but not closed.

    A `str` with a newline is PTX text, and any other a path. A module pickles as its image, so
    the copy's variables start afresh.
    """

    Cache: TypeAlias = _Cache

    def __init__(
        self, device: CudaDevice, image: ImageSource, options: CudaJitOptions | None = None
    ) -> None:
        device = _checks.instance(device, CudaDevice, "device")
        self._load(device, read(image), {}, jit._use(options))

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
            *(source, options, names, include_paths, headers, capability, backend.runs_cubins),
            line_numbers=backend.finds_hazards,
        )
        module = cls.__new__(cls)
        module._load(device, image, symbols, Jit())
        return module

    def _load(
        self, device: CudaDevice, image: Image, aliases: dict[str, str], settings: Jit
    ) -> None:
        audit("loadModule", device, image.data)
        context = device._context
        capability = device.get_attribute(device.ATTRIBUTE_COMPUTE_CAPABILITY)
        self._image = image = image.for_device(capability)
        self._device, self._aliases, self._settings = device, aliases, settings.settings
        may_print = bool(image.entries) or b"vprintf" in image.data  # A fatbin is compressed.
        backend, gone = context.backend, f"the module of {image.label} is unloaded; load it again"
        self._resource = resource = Memory(context, backend.unload_module, gone)
        # It keeps what each of its texture and surface references stands for.
        resource.blocks, resource.kept = backend.releases_block, {}
        resource.owned_by(self)
        try:
            context.collect()
            resource.handle = context.retrying(
                lambda: backend.load_module(image.data, settings, may_print),
                f"load the {len(image.data)} bytes of {image.label} and its variables",
            )
        except CudaException as error:
            blamed = jit._blame_target(error, settings, capability)
            raise blamed or diagnose.explain_load(error, image, capability) from None
        # Weak, because children hold the module, and a cycle would delay its release.
        self._functions: WeakValueDictionary[str, CudaFunction] = WeakValueDictionary()
        self._globals: WeakValueDictionary[str, CudaGlobal] = WeakValueDictionary()
        self._references: WeakValueDictionary[tuple[type, str], Any] = WeakValueDictionary()
        self._tuning: dict[tuple[Any, ...], object] = {}

    def _remember(self, symbol: str, setter: str, *args: object) -> None:
        """Note a call to a function's setter, for a pickled copy to repeat."""
        self._tuning[symbol, setter, *args[:-1]] = args[-1]

    def __reduce__(self) -> tuple[Any, ...]:
        self._resource.check()
        image = replace(self._image)  # Without its parsed outline.
        return _reload, (self._device, image, self._aliases, self._settings, self._tuning)

    @property
    def device(self) -> CudaDevice:
        return self._device

    @cached_property
    def _symbols(self) -> tuple[str, ...]:
        with self._resource.acquire() as handle:
            return tuple(sorted(self._resource.backend.function_names(handle)))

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
        with self._resource.acquire() as handle:
            view = self._globals.get(name)
            if view is None or view._region.closed:
                address, size = self._find_variable(handle, self._aliases.get(name, name))
                region = region_of(self._resource, address, size, owner=self)
                self._globals[name] = view = CudaGlobal._of(self._device, region)
        return view

    def _find_variable(self, handle: int, symbol: str) -> tuple[int, int]:
        try:
            return self._resource.backend.variable(handle, symbol)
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

    def get_texture(self, name: str) -> CudaTexture:
        """Return a PTX `.texref`, to `bind` a texture to."""
        return self._reference(CudaTexture, name)

    def get_surface(self, name: str) -> CudaSurface:
        """Return a PTX `.surfref`, to `bind` a surface to."""
        return self._reference(CudaSurface, name)

    def _reference(self, kind: type[_Reference], name: str) -> _Reference:
        name, what = _checks.symbol(name, "a reference's name"), kind._type_name
        with self._resource.acquire() as module:
            try:
                handle = self._resource.backend.reference(module, name, kind is CudaSurface)
            except NotFoundCudaException:
                raise NotFoundCudaException(
                    f"there is no {what} reference {name!r} in {self._image.label}; check its "
                    f"spelling. Today's kernels take a {kind.__name__} as an argument instead"
                ) from None
        made = kind._of_module(self._device, self._resource, self, handle)
        found: _Reference = self._references.setdefault((kind, name), made)
        return found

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
    getTexture = get_texture
    getSurface = get_surface


def _reload(
    device: CudaDevice,
    image: Image,
    aliases: dict[str, str],
    settings: Mapping[int, int],
    tuning: dict[tuple[Any, ...], object],
) -> CudaModule:
    module = CudaModule.__new__(CudaModule)
    module._load(device, image, aliases, Jit(settings))
    for (symbol, setter, *args), value in tuning.items():
        getattr(module.get_function(symbol), setter)(*args, value)
    return module
