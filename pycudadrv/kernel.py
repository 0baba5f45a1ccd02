"""`CudaKernel`: checked launches."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias, cast

from . import _checks
from ._backend.attributes import FunctionAttributes
from ._backend.protocol import Shape, View
from ._bases import stream_of
from ._launch import keywords, pack, refusals, rules
from ._launch.arguments import Packed
from ._launch.bounds import Hidden
from ._launch.signature import KernelParameter, KernelSignature, declare
from ._memory import bounds, operands
from ._memory.interop import foreign
from ._native import Launcher, Region
from ._runtime import adopted, host_work, watching
from ._runtime.context import Context
from ._runtime.resources import Resource
from ._runtime.streams import Stream
from ._runtime.work import Work
from ._tracing import untraced
from .device import CudaDevice
from .errors import (
    CudaException,
    IllegalArgumentException,
    IllegalStateException,
)
from .function import CudaFunction
from .grid import CudaGrid, Extents
from .module import CudaModule
from .parameters import Parameters as _Parameters


class Captured(NamedTuple):
    """A launch, as our own graph needs it."""

    kernel: CudaKernel
    function: CudaFunction
    signature: KernelSignature
    strided: tuple[int, ...]
    hidden: Hidden | None
    grid: CudaGrid
    block: bytes
    operands: list[operands.Operand]


class Watched(NamedTuple):
    """A launch, as a tuner needs it."""

    function: CudaFunction
    grid: CudaGrid
    on: Stream
    used: list[tuple[KernelParameter, Packed]]
    given: list[tuple[KernelParameter, object]]


class CudaKernel(Launcher, FunctionAttributes):
    """A kernel to launch, whose arguments are checked against its signature.

    It may be subclassed, and it pickles. It keeps its module alive; after `CudaModule.unload`, its
    methods raise `IllegalStateException`.

    Args:
        module: The `CudaModule` that holds the kernel.
        name: A symbol, a C++ name such as `"ns::fill<float>"`, or a `CudaFunction`.
        signature: The parameters' types, such as `"int, float, const float*, float*"`, which
            override what was inferred, and may have names. An `extern "C"` kernel in a cubin needs
            them to take plain Python numbers. None goes by the module alone.
        strided: The pointer arguments, by name or counted from 0, at which a view or another
            library's array may have any layout, or True for all. The kernel gets the address of the
            first element; pass the strides yourself.

    Raises:
        NotFoundCudaException: The module has no such kernel. The message has the nearest names.
        IllegalArgumentException: `name` fits several kernels, `signature` disagrees with the
            kernel's count or sizes, or `strided` lists what is no pointer.

    Example:
        saxpy = CudaKernel(module, "saxpy")  # saxpy(int n, float a, const float* x, float* y)
        saxpy.launch(CudaGrid.covering(1000), 1000, 2.0, x, y)
        print(y.to_array())
    """

    # Without a __dict__, finding `launch` is quicker.
    __slots__ = ("__declared", "__function", "__hidden", "__signature", "__strided")

    Parameters: TypeAlias = _Parameters

    def __init__(
        self,
        module: CudaModule,
        name: str | CudaFunction,
        signature: str | None = None,
        *,
        strided: bool | Iterable[int | str] = False,
    ) -> None:
        context = _checks.instance(module, CudaModule, "module")._resource.context
        function = name if isinstance(name, CudaFunction) else module.get_function(name)
        context.require(function._resource.context, "the function")
        # Mangled, so that a subclass is free to use any attribute names.
        self.__function, self.__declared = function, signature
        inferred = function._signature
        self.__signature = inferred if signature is None else declare(inferred, signature)
        if signature is None:
            refusals.warn_of_unknown_types(function._symbol, inferred)
        self.__strided = loose = pack.strided_positions(self.__signature, strided)
        self._least_shared = int(function._uses_dynamic_shared)
        self._most_shared, self._positions = function._most_shared, None
        self.__hidden = hidden = function._hidden(self.__signature, signature)
        if context.backend.native and not context.launches_wait:
            table, code = rules.rules(self.__signature, loose, hidden), function._resource
            added = hidden and (hidden.offset, hidden.blank, context.overruns.alarm_address)
            self._prepare(function._launched, table, len(inferred), code, inferred.name, added)

    def launch(self, grid: CudaGrid, /, *args: object, **keywords: object) -> None:
        """Check the arguments, queue the kernel, and return without waiting.

        On a GPU, a fault in the kernel is raised by a later wait or copy, unless `PYCUDADRV_SYNC=1`
        makes each launch wait. The simulator usually runs the kernel in this call, and raises its
        fault here.

        Args:
            grid: A `CudaGrid`, which also names the stream.
            *args: One value for each of the kernel's parameters, or one `Parameters`. A number
                takes a Python, NumPy or ctypes scalar that fits it. A pointer takes a `CudaBuffer`,
                an array of PyTorch, CuPy or JAX, a pinned host array, or None. A struct or a vector
                takes a dict, a tuple, a NumPy record, a ctypes structure or bytes. A `CudaTexture`,
                `CudaSurface` or `CudaTensorMap` is passed as it is.
            **keywords: The rest of the values, by their parameters' names, where those are known.

        Raises:
            IllegalArgumentException: An argument does not suit the signature, is on another
                device, or is read-only where the kernel writes; the message counts the arguments
                from 1. Or the kernel uses dynamic shared memory, and the grid has none.
            IllegalStateException: An argument, the stream or the module has been closed.
            CudaException: The grid is empty, or breaks a limit of the kernel or the device. The
                message has the numbers.
            FatalCudaException: A kernel faulted.
            OutOfBoundsException: This kernel has bounds checks, and an earlier launch broke one.
            GpuNotSupportedException: The device lacks what the grid asks for, or the kernel is
                beyond the simulator.
        """
        # `_use_shortcuts` replaces this with a compiled method, which shows the text above and
        # hands whatever is unusual to `_launch_checked`.

    @property
    def signature(self) -> KernelSignature:
        """A `KernelSignature`: each parameter's offset and size, and what else is known of it."""
        return self.__signature

    @property
    def _cuda_function(self) -> CudaFunction:
        return self.__function

    @property
    def _bounds_parameter(self) -> Hidden | None:
        return self.__hidden

    @property
    def handle(self) -> int:
        """As `CudaFunction.handle`."""
        return self.__function.handle

    def get_attribute(self, attribute: int) -> int:
        """As `CudaFunction.get_attribute`."""
        return self.__function.get_attribute(attribute)

    def set_attribute(self, attribute: int, value: int) -> None:
        """As `CudaFunction.set_attribute`."""
        self.__function.set_attribute(attribute, value)

    def suggest_block_size(self, shared_mem_bytes: int = 0) -> int:
        """As `CudaFunction.suggest_block_size`."""
        return self.__function.suggest_block_size(shared_mem_bytes)

    def max_active_blocks(self, block: Extents, shared_mem_bytes: int = 0) -> int:
        """As `CudaFunction.max_active_blocks`."""
        return self.__function.max_active_blocks(block, shared_mem_bytes)

    def occupancy(self, block: Extents, shared_mem_bytes: int = 0) -> float:
        """As `CudaFunction.occupancy`."""
        return self.__function.occupancy(block, shared_mem_bytes)

    def max_active_clusters(self, grid: CudaGrid) -> int:
        """As `CudaFunction.max_active_clusters`."""
        return self.__function.max_active_clusters(grid)

    def set_cache_config(self, config: CudaDevice.CacheConfig) -> None:
        """As `CudaFunction.set_cache_config`."""
        self.__function.set_cache_config(config)

    def set_shared_mem_config(self, config: CudaDevice.SharedMemConfig) -> None:
        """As `CudaFunction.set_shared_mem_config`."""
        self.__function.set_shared_mem_config(config)

    getAttribute = get_attribute
    setCacheConfig = set_cache_config
    setSharedMemConfig = set_shared_mem_config

    def _check_grid(self, grid: CudaGrid) -> None:
        """Raise what a launch on that grid would, without making one."""
        if not grid._covers_nothing:
            self.__function._require_fit(grid._shape())
            if grid._shared < self._least_shared:
                raise IllegalArgumentException(refusals.without_shared(self.__signature.name))

    @untraced
    def _launch_checked(
        self, grid: object, args: tuple[object, ...], named: dict[str, object]
    ) -> None:
        function, signature = self.__function, self.__signature
        name = signature.name
        context = function._resource.context
        if not isinstance(grid, CudaGrid):
            grid = _checks.instance(grid, CudaGrid, f"{name}: launch's first argument")
        on = grid._on
        if on is None:
            on = None if grid._stream is None else stream_of(grid._stream, context)
        elif on.context is not context:
            context.require(on.context, f"{name}: the grid's stream")
        args = self._bind_arguments(args, named)
        function._resource.check()
        self._launch_spread(grid, on, *pack.spread(signature, args), args)

    def _bind_arguments(
        self, args: tuple[object, ...], named: Mapping[str, object]
    ) -> tuple[object, ...]:
        """Return all the arguments in their order."""
        if named:
            args = keywords.bind(self.__signature, args, named)
            self._positions = self._positions or keywords.positions(self.__signature)
        elif len(args) == 1 and isinstance(args[0], _Parameters):
            args = args[0]._complete(self.__signature.name)
        return args

    def _launch_spread(
        self,
        grid: CudaGrid,
        on: Stream | None,
        places: Sequence[KernelParameter],
        values: Sequence[object],
        args: Sequence[object],
    ) -> None:
        """Launch with what `pack.spread` has made of `args`."""
        function, signature = self.__function, self.__signature
        name, context = signature.name, function._resource.context
        on = on or context.stream_for(values)
        if needs_look := not operands.are_plain(values):
            borrow = partial(_borrow, on, grid._on is not None and grid._stream is not None)
            adapt = partial(operands.adapt, signature, self.__strided, context, borrow)
            values = [*map(adapt, places, values)]
        block, used = pack.pack(signature, places, values, context, args)
        if self.__hidden:
            context.report_overruns()
            block = bounds.added(block, self.__hidden, places, values, used)
        fixed: list[Resource] = [function._resource]
        if grid._window:
            fixed.append(_window(grid, context, name))
        if grid._covers_nothing:
            on.check()
            return
        if grid._shared < self._least_shared:
            raise IllegalArgumentException(refusals.without_shared(name))
        views = pack.views(used) if on.backend.takes_views else ()
        arguments = grid._shape(), block, views, on
        work = Work(self.__queue, arguments, fixed + operands.uses(used), used)
        if on.capture:
            each = [
                operands.operand(given, [part for part in used if part[0]._position == at], context)
                for at, given in enumerate(args)
            ]
            facts = self, function, signature, self.__strided, self.__hidden, grid, block, each
            work.launch = Captured(*facts), fixed
        if watcher := watching.current.watcher:
            launch = Watched(function, grid, on, used, [*zip(places, values, strict=True)])
            watcher(launch, partial(on.submit, work))
        else:
            on.submit(work)
        if needs_look and not on.capture:  # Our own graph reports them at each replay.
            for report in pack.on_write(used):
                report()

    def __queue(
        self, shape: Shape, block: bytes, views: Sequence[View], on: Stream, stream: int
    ) -> None:
        function = self.__function
        function._allow_shared(shape.shared)
        self._most_shared = function._most_shared
        try:
            on.backend.launch(function._launched, shape, block, stream, views)
        except CudaException as error:
            # The fault is in the caller's kernel, so the simulator's frames would only bury it.
            raise function._explain(error, "launch", shape).with_traceback(None) from None
        host_work.note_launch(on, self.__signature.name)

    def __reduce__(self) -> tuple[Any, ...]:
        # Not through __init__, which a subclass may have changed.
        arguments = type(self), self.__function, self.__declared, self.__strided
        return _rebuild, arguments, getattr(self, "__dict__", None) or None

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.__signature} on {self.__function._module.device}>"


def _share_docstrings() -> None:
    """Have `help()` show `CudaFunction`'s text for the members that only pass a call on to it."""
    for name, member in vars(CudaFunction).items():
        if not name.startswith("_") and name in vars(CudaKernel):
            ours = getattr(CudaKernel, name)
            ours.__doc__ = getattr(ours, "fget", ours).__doc__ = member.__doc__


def _borrow(on: Stream, hold: bool, given: object) -> Region:
    return foreign.region(foreign.read(given, on, takes_pinned=True), on, hold=hold)


def _window(grid: CudaGrid, context: Context, name: str) -> Resource:
    region = grid._window[0]._region
    memory: Resource = region.memory
    context.require(memory.context, f"{name}: the grid's l2_window")
    if region.closed or memory.closed:
        raise IllegalStateException(f"{name}: the grid's l2_window is closed; give a live buffer")
    return memory


def _rebuild(
    kind: type[CudaKernel],
    function: CudaFunction,
    signature: str | None,
    strided: Iterable[int],
) -> CudaKernel:
    kernel, module = kind.__new__(kind), cast(CudaModule, function._module)
    CudaKernel.__init__(kernel, module, function, signature, strided=strided)
    return kernel


_share_docstrings()
CudaKernel._use_shortcuts(adopted.handle_of)
