"""`Kernel`: the base of kernel interfaces, and their implementation."""

from __future__ import annotations

import functools
import inspect
import typing
from collections.abc import Callable
from typing import Any, TypeVar

from .. import CudaGrid, CudaKernel, CudaModule, IllegalArgumentException
from .._checks import integer, refusal
from ._annotations import interpret
from ._cache_config import CacheConfig, for_binding


class Kernel:
    """The base of kernel interfaces: subclass it with one annotated method, named as the kernel.

        class Scale(Kernel):
            def scale(self, values: GpuFloatArray, factor: float) -> None: ...

        module.get_kernel(Scale).scale(values, 10)

    Instances come only from `Module.get_kernel`. Annotate each parameter with `int`, `float`,
    `bool`, a NumPy number type or a variable's class; add `| None` to allow a null pointer.

    Calling the method launches the kernel and waits for the whole device. It copies nothing. The
    grid and the block start as 1 and dynamic shared memory as 0, and each setting lasts until it is
    changed. A setter raises `IllegalArgumentException` for a dimension below 1 or a negative size.

    What calling the method raises:
        IllegalArgumentException: An argument is missing, or does not suit its annotation.
        InvalidValueCudaException: The grid, block or shared memory is too large for the device.
        IllegalStateException: A variable has been freed.
        FatalCudaException: The kernel faulted.
    """

    def __init__(self) -> None:
        # Its method would silently do nothing.
        name = type(self).__name__
        raise IllegalArgumentException(f"{name} is an interface; use module.get_kernel({name})")

    def set_grid_dim(self, x: int, y: int = 1, z: int = 1) -> None:
        """Set the number of blocks along `x`, `y` and `z`."""
        self._launch.reshape(grid=_extents("grid", x, y, z))

    def set_block_dim(self, x: int, y: int = 1, z: int = 1) -> None:
        """Set the number of threads in a block along `x`, `y` and `z`."""
        self._launch.reshape(block=_extents("block", x, y, z))

    def set_dynamic_shared_memory_size(self, size: int) -> None:
        """Give each block `size` bytes of dynamic shared memory."""
        self._launch.reshape(shared_mem_bytes=integer(size, "size", 0))

    def set_cache_config(self, config: CacheConfig) -> None:
        """Make `config` this kernel's preference between the L1 cache and shared memory."""
        self._launch.kernel.set_cache_config(for_binding(config))

    setGridDim = set_grid_dim
    setBlockDim = set_block_dim
    setDynamicSharedMemorySize = set_dynamic_shared_memory_size
    setCacheConfig = set_cache_config

    _launch: _Launch


K = TypeVar("K", bound=Kernel)


def _extents(what: str, *extents: int) -> tuple[int, ...]:
    return tuple(integer(n, f"a {what} dimension", 1) for n in extents)


class _Launch:
    """A method's annotations bound to a kernel, and the shape of its launches."""

    def __init__(self, method: Callable[..., Any], module: CudaModule, name: str) -> None:
        self._label = label = method.__qualname__.rpartition("<locals>.")[2]
        self._declared, hints = _declaration(method, label)
        function = module.get_function(name)
        real = CudaKernel(module, function).signature
        if len(real) != len(hints):
            raise IllegalArgumentException(
                f"{label} declares {len(hints)} parameters after self, but the kernel is {real}; "
                "declare one for each"
            )
        self._rules = [
            interpret(hint, parameter, f"{label}: {each}")
            for (each, hint), parameter in zip(hints.items(), real, strict=True)
        ]
        self.kernel = CudaKernel(module, function, ", ".join(r.c_type for r in self._rules))
        self._device = module.device
        self._shape: dict[str, Any] = {}
        self.reshape(grid=1, block=1)

    def reshape(self, **changes: Any) -> None:
        """Change some of `CudaGrid`'s arguments, unless it refuses them."""
        self._grid = CudaGrid(**self._shape | changes)
        self._shape |= changes

    def __call__(self, args: tuple[object, ...], keywords: dict[str, object]) -> None:
        try:
            bound = self._declared.bind(*args, **keywords)
        except TypeError as error:
            names = ", ".join(self._declared.parameters)
            raise IllegalArgumentException(f"{self._label}({names}): {error}") from None
        bound.apply_defaults()
        pairs = zip(self._rules, bound.arguments.values(), strict=True)
        self.kernel.launch(self._grid, *(rule.argument(value) for rule, value in pairs))
        self._device.synchronize()


def _declaration(
    method: Callable[..., Any], label: str
) -> tuple[inspect.Signature, dict[str, Any]]:
    """Return a method's signature without `self`, and each parameter's annotation."""
    try:
        hints = typing.get_type_hints(method)
    except (NameError, AttributeError, SyntaxError, TypeError) as error:
        raise IllegalArgumentException(
            f"{label}: an annotation cannot be evaluated ({error}); import or define its types at "
            "the top of the module, outside TYPE_CHECKING"
        ) from error
    if hints.get("return", type(None)) is not type(None):
        raise refusal(f"{label}: the return type", "None", hints["return"])
    parameters = list(inspect.signature(method).parameters.values())[1:]
    for each in parameters:
        if each.name not in hints or each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            raise IllegalArgumentException(
                f"{label}: {each} is no annotated parameter; give each its own name and type"
            )
    return inspect.Signature(parameters), {each.name: hints[each.name] for each in parameters}


def implement(interface: type[K], module: CudaModule, name: str | None) -> K:
    """Return an instance of a subclass of `interface` whose method launches the kernel."""
    if not (isinstance(interface, type) and issubclass(interface, Kernel)):
        raise refusal("interface", "a subclass of Kernel", interface)
    methods = {
        each: method
        for each in dir(interface)
        if inspect.isfunction(method := inspect.getattr_static(interface, each))
        and not each.startswith("__")
        and each not in vars(Kernel)
    }
    if len(methods) != 1:
        raise IllegalArgumentException(
            f"{interface.__name__} must declare exactly one method, named as the kernel, and has "
            f"{', '.join(methods) or 'none'}"
        )
    ((method_name, method),) = methods.items()

    @functools.wraps(method, updated=())  # Not its __dict__, which may mark it as abstract.
    def launch(self: Kernel, /, *args: object, **keywords: object) -> None:
        self._launch(args, keywords)

    members = {method_name: launch, "__module__": interface.__module__}
    kernel: K = object.__new__(type(interface.__name__, (interface,), members))
    kernel._launch = _Launch(method, module, method_name if name is None else name)
    return kernel
