"""`CudaLinker`: joins PTX, relocatable cubins and libraries into one cubin."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Self

from . import _checks
from ._backend.protocol import Jit, JitOption
from ._bases import Unique
from ._image import diagnose, objects
from ._image.image import Image, ImageSource, Linked, contents, read
from ._runtime.resources import Resource
from .device import CudaDevice
from .errors import CudaException, IllegalArgumentException, IllegalStateException
from .jit import CudaJitInputType, CudaJitOptions, _blame_target, _use

_HOST_FILES = {
    CudaJitInputType.OBJECT: objects.check_object,
    CudaJitInputType.LIBRARY: objects.check_library,
}


class CudaLinker(Unique):
    """Give it inputs with `add`, then load the result of `complete` as a `CudaModule`."""

    def __init__(self, device: CudaDevice, options: CudaJitOptions | None = None) -> None:
        self._device = _checks.instance(device, CudaDevice, "device")
        self._jit, context = _use(options), device._context
        _refuse(self._jit, JitOption.FALLBACK_STRATEGY, "a linker takes no fallback strategy")
        self._capability = device.get_attribute(device.ATTRIBUTE_COMPUTE_CAPABILITY)
        self._texts: list[str] = []
        self._cubin: Linked | None = None
        self._lock = threading.Lock()
        gone = "the linker is destroyed; create another"
        self._resource = Resource(context, context.backend.destroy_linker, gone)
        self._resource.owned_by(self)
        try:
            self._resource.handle = context.backend.create_linker(self._jit)
        except CudaException as error:
            raise _blame_target(error, self._jit, self._capability) or error from None

    @property
    def device(self) -> CudaDevice:
        return self._device

    def add(
        self,
        input_type: CudaJitInputType,
        data: ImageSource,
        name: str | None = None,
        options: CudaJitOptions | None = None,
    ) -> Self:
        """Add one input, given as for a `CudaModule`. `name` labels it in the logs."""
        kind = _checks.instance(input_type, CudaJitInputType, "input_type")
        image = _read(kind, data).for_device(self._capability)
        if name is not None:
            image = replace(image, label=_checks.symbol(name, "name"))
        backend, jit = self._resource.backend, _use(options)
        _refuse(jit, JitOption.FALLBACK_STRATEGY, "a linker takes no fallback strategy")
        _refuse(jit, JitOption.TARGET, "an input has the target of the linker's own options")
        payload = image.data + b"\0" * (kind is CudaJitInputType.PTX)
        explain = partial(diagnose.explain_add, image=image, capability=self._capability)
        with self._step(explain) as linker:
            if self._cubin:
                raise IllegalStateException("the linker has completed; create another")
            backend.add_to_linker(linker, kind.value, payload, image.label, jit)
            self._texts.append(image.text or "")
        return self

    def complete(self) -> bytes:
        """Return the cubin. This very object also tells a module the types in the PTX inputs."""
        with self._step(diagnose.explain_link) as linker:
            if not self._texts:
                raise IllegalStateException("there is nothing to link; add an input first")
            if not self._cubin:
                self._cubin = Linked(self._resource.backend.link(linker))
                self._cubin.text = "".join(self._texts)
            return self._cubin

    @contextmanager
    def _step(self, explain: Callable[[CudaException], CudaException]) -> Iterator[int]:
        try:
            with self._lock, self._resource.acquire() as linker:
                yield linker
        except CudaException as error:
            raise explain(error) from None

    def get_info_log_buffer(self) -> str:
        """Return the information log, even after a failure or `destroy`."""
        return self._jit.info_log

    def get_error_log_buffer(self) -> str:
        """Return the error log, even after a failure or `destroy`."""
        return self._jit.error_log

    def get_wall_time(self) -> float:
        """Return the milliseconds spent compiling and linking."""
        return self._jit.wall_time

    def destroy(self) -> None:
        """Release the linker. Destroying twice is harmless."""
        self._resource.close()

    def __enter__(self) -> Self:
        self._resource.check()
        return self

    def __exit__(self, *_: object) -> None:
        self.destroy()

    def __repr__(self) -> str:
        return f"<CudaLinker on {self._device}{', destroyed' * self._resource.closed}>"

    getInfoLogBuffer = get_info_log_buffer
    getErrorLogBuffer = get_error_log_buffer
    getWallTime = get_wall_time


def _refuse(jit: Jit, option: JitOption, reason: str) -> None:
    if option in jit.settings:
        raise IllegalArgumentException(f"{reason}; leave it unset")


def _read(kind: CudaJitInputType, source: ImageSource) -> Image:
    if kind in _HOST_FILES:
        label, data = contents(source)
        _HOST_FILES[kind](data, label)
        return Image(label, data)
    image = read(source)
    found = "FATBINARY" if image.entries else "CUBIN" if image.cubin else "PTX"
    if found != kind.name:
        raise IllegalArgumentException(
            f"{image.label} is no {kind.name}; add it as CudaJitInputType.{found}"
        )
    return image
