"""`CudaProgramKernel`: a kernel that is launched wherever its arrays are."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Protocol, Self, cast

from . import _checks, _homes
from ._compiler import templates
from ._native import Dispatcher
from ._tracing import untraced
from .device import CudaDevice
from .errors import IllegalArgumentException
from .grid import CudaGrid
from .kernel import CudaKernel
from .module import CudaModule


class _Program(Protocol):
    """What a kernel needs of its `CudaProgram`, which imports this file."""

    @property
    def _compiler(self) -> str: ...
    @property
    def _label(self) -> str: ...
    def _place(self, device: CudaDevice, name: str) -> tuple[CudaModule, str]: ...
    def get_kernel(
        self, name: str, signature: str | None, *, strided: bool | Iterable[int | str]
    ) -> CudaProgramKernel: ...


class CudaProgramKernel(Dispatcher):
    """A kernel of a `CudaProgram`, which is launched on the device of its arrays. It pickles.

    It comes from `CudaProgram.get_kernel`. Indexing a template gives an instance, which is compiled
    when it is first used: `kernel[x.dtype, 256, True, "ns::Tag"]`. A dtype is NumPy's, PyTorch's or
    JAX's, and a string is C++.
    """

    __slots__ = ("__weakref__", "_name", "_program", "_signature", "_strided")
    __iter__ = None  # Or Python would index it with 0, 1, 2 and so on.

    _program: _Program
    _name: str
    _signature: str | None
    _strided: Any

    def __init__(self) -> None:
        raise IllegalArgumentException(
            "a CudaProgramKernel comes from CudaProgram.get_kernel(name)"
        )

    @classmethod
    def _of(cls, program: _Program, name: str, signature: str | None, strided: object) -> Self:
        kernel = cls.__new__(cls)
        kernel._program, kernel._name = program, name
        kernel._signature, kernel._strided = signature, strided
        return kernel

    def launch(self, grid: CudaGrid, /, *args: object, **keywords: object) -> None:
        """As `CudaKernel.launch`, on the device of the first array, or else of the grid's stream.

        Arrays on the CPU mean the simulator, if `PYCUDADRV_BACKEND` or the stream has selected it.

        Args:
            grid, args, keywords: As for `CudaKernel.launch`.

        Raises:
            IllegalArgumentException: Nothing tells the device; use `on`. Or the source has
                variables, and this instance is not among its `names`.
            CompilationException: The source, or this instance of it, does not compile.
            NotFoundCudaException: There is no such kernel, or a built file lacks this instance.
        """
        # `_use_shortcuts` replaces this, as it does `CudaKernel.launch`.

    def on(self, device: CudaDevice) -> CudaKernel:
        """Return the `CudaKernel` on `device`, which also has the signature and the attributes."""
        context = _checks.instance(device, CudaDevice, "device")._context
        if not (found := self._launchers.get(context)) or found[1].closed:
            module, symbol = self._program._place(device, self._name)
            kernel = CudaKernel(module, symbol, self._signature, strided=self._strided)
            self._launchers[context] = found = kernel, module._resource
            if context.ordinal is not None:
                self._launchers[context.ordinal] = found
        return cast(CudaKernel, found[0])

    @untraced
    def _instance(self, arguments: object) -> CudaProgramKernel:
        if self._name.rstrip().endswith((">", ")")):
            raise IllegalArgumentException(
                f"{self._name} is no template; give all of a template's arguments in one index"
            )
        name = templates.instance(self._name, arguments, self._program._compiler)
        found = self._program.get_kernel(name, self._signature, strided=self._strided)
        self._instances[arguments] = arguments, found
        return found

    @untraced
    def _launch_checked(
        self, grid: Any, args: tuple[object, ...], named: dict[str, object]
    ) -> None:
        _checks.instance(grid, CudaGrid, f"{self._name}: launch's first argument")
        self._for_arguments((args, named), grid._stream).launch(grid, *args, **named)

    def _for_arguments(self, arguments: object, stream: object) -> CudaKernel:
        device = _homes.device_of(arguments, stream, self._name)
        if device is None:
            raise IllegalArgumentException(
                f"{self._name}: no argument is on a device, and the grid has no stream; pass a "
                "CudaBuffer or a tensor, or name the device, as in kernel.on(device).launch(...)"
            )
        return self.on(device)

    def __reduce__(self) -> tuple[Any, ...]:
        return _kernel_of, (self._program, self._name, self._signature, self._strided)

    def __repr__(self) -> str:
        return f"<CudaProgramKernel {self._name} of {self._program._label}>"


def _kernel_of(program: _Program, name: str, signature: str | None, strided: Any) -> object:
    return program.get_kernel(name, signature, strided=strided)


CudaProgramKernel._use_shortcuts()
