"""`CudaLinker`: joins PTX, relocatable cubins and libraries into one cubin."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Self

from . import _checks
from ._backend.protocol import Jit, JitOption
from ._bases import Unique
from ._image import diagnose
from ._image.sources import ImageSource
from ._loading import linking
from ._runtime.resources import Resource
from .device import CudaDevice
from .errors import CudaException, IllegalArgumentException, IllegalStateException
from .jit import CudaJitInputType, CudaJitOptions, _blame_target, _use
from .module import CudaModule


class CudaLinker(Unique):
    """Joins PTX, relocatable cubins, objects and libraries into one cubin.

    To link sources, give a list to `CudaModule.compile` instead. `destroy`, a `with` block or
    garbage collection releases it. After that, `add` and `complete` raise `IllegalStateException`.

    Args:
        device: The GPU to link for.
        options: `CudaJitOptions` without a fallback strategy, or None for the defaults.

    Raises:
        GpuNotSupportedException: `device` is the simulator, which cannot link.

    Example:
        with CudaLinker(device) as linker:
            linker.add(CudaJitInputType.PTX, "apply.ptx").add(CudaJitInputType.PTX, "cube.ptx")
            module = CudaModule(device, linker.complete())
    """

    def __init__(self, device: CudaDevice, options: CudaJitOptions | None = None) -> None:
        self._device = _checks.instance(device, CudaDevice, "device")
        self._jit, context = _use(options), device._context
        _refuse(self._jit, JitOption.FALLBACK_STRATEGY, "a linker takes no fallback strategy")
        self._capability = device.get_attribute(device.ATTRIBUTE_COMPUTE_CAPABILITY)
        self._inputs: list[linking.Input] = []
        self._by_driver = True
        self._cubin: bytes | None = None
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
        """The `CudaDevice` that it links for."""
        return self._device

    def add(
        self,
        input_type: CudaJitInputType | CudaModule,
        data: ImageSource | CudaModule | None = None,
        name: str | None = None,
        options: CudaJitOptions | None = None,
    ) -> Self:
        """Add one input, and return this linker.

        Args:
            input_type: A `CudaJitInputType`. Or a `CudaModule`, best one compiled with `-rdc=true`,
                to add its code without `data`.
            data: A path, PTX text, bytes or a binary file, as for a `CudaModule`; or a module.
            name: The input's label in the logs, or None for its own, such as its path.
            options: `CudaJitOptions` for this input alone, without a target or a fallback strategy,
                or None.

        Raises:
            IllegalArgumentException: `data` is of another type than `input_type` says.
            CudaException: The input cannot be read or compiled, as for a `CudaModule`, or defines a
                symbol again.
            IllegalStateException: The linker has completed.
        """
        if isinstance(input_type, CudaModule) and data is None:
            found = linking.of_module(input_type._file, None, self._capability)
        else:
            kind = _checks.instance(input_type, CudaJitInputType, "input_type").name
            if isinstance(data, CudaModule):
                found = linking.of_module(data._file, kind, self._capability)
            else:
                found = linking.of_source(data, kind, self._capability)
        label = None if name is None else _checks.symbol(name, "name")
        jit = _use(options)
        _refuse(jit, JitOption.FALLBACK_STRATEGY, "a linker takes no fallback strategy")
        _refuse(jit, JitOption.TARGET, "an input has the target of the linker's own options")
        for each in found:
            self._add(each.named(label) if label else each, jit)
        return self

    def _add(self, given: linking.Input, jit: Jit) -> None:
        explain = partial(diagnose.explain_add, image=given.image, capability=self._capability)
        with self._step(explain) as linker:
            if self._cubin:
                raise IllegalStateException("the linker has completed; create another")
            kind, label = CudaJitInputType[given.kind].value, given.image.label
            try:
                if self._by_driver:
                    self._resource.backend.add_to_linker(linker, kind, given.data, label, jit)
            except CudaException as error:
                if not given.is_too_new(error):
                    raise
                self._by_driver = False
            self._inputs.append(given)

    def complete(self) -> bytes:
        """Link the inputs, and return the cubin. A second call returns the same.

        Give that very object to `CudaModule`: it also carries the kernels' types, which a copy of
        its bytes does not.

        Raises:
            CudaException: A symbol has no definition, or several. Its `log` has the linker's
                output.
            IllegalStateException: Nothing has been added.
        """
        with self._step(diagnose.explain_link) as linker:
            if not self._inputs:
                raise IllegalStateException("there is nothing to link; add an input first")
            if not self._cubin:
                if self._by_driver and not linking.lacks_runtime(self._inputs):
                    cubin = self._resource.backend.link(linker)
                else:
                    cubin = linking.without_driver(self._inputs, self._capability, self._jit)
                self._cubin = linking.with_types(cubin, self._inputs)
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
