"""`CudaGraphLaunch`: a captured launch, whose arguments and grid can be changed."""

from __future__ import annotations

from functools import partial
from typing import Any, Self

from . import _checks
from ._backend.locks import locked
from ._backend.protocol import Shape
from ._bases import Unique
from ._launch import keywords, pack, structs
from ._launch.bounds import Hidden
from ._launch.signature import KernelSignature
from ._memory import bounds, operands
from ._memory.interop import foreign
from ._memory.operands import Operand
from ._native import GraphState, LaunchNode, Region
from ._runtime import callbacks
from .errors import IllegalArgumentException
from .function import CudaFunction
from .grid import CudaGrid
from .kernel import Captured, CudaKernel

# Those that follow the grid, the block and the shared memory in a `Shape`.
_FIXED = ("cooperative", "cluster", "dependent", "priority", "l2_window")


class CudaGraphLaunch(Unique, LaunchNode):
    """A captured launch, whose arguments and grid can be changed between replays.

    It comes from `CudaGraph.launches`. A change does not wait, and holds for later replays, not for
    those already queued. Once the graph is closed, a change raises `IllegalStateException`.
    """

    _kernel: CudaKernel
    _function: CudaFunction
    _signature: KernelSignature
    _strided: tuple[int, ...]
    _hidden: Hidden | None
    _grid: CudaGrid
    #: For each argument, what the strict simulator is told of it.
    _views: list[Any]

    def __init__(self) -> None:
        raise IllegalArgumentException("a CudaGraphLaunch comes from graph.launches")

    @classmethod
    def _of(cls, state: GraphState, node: int, captured: Captured) -> Self:
        launch = cls.__new__(cls)
        launch._state, launch._node, launch._first = state, node, len(state.uses)
        launch._kernel, launch._function, launch._signature, launch._strided = captured[:4]
        launch._grid = launch._geometry = captured.grid
        launch._hidden = captured.hidden
        launch._block, launch._views = captured.block, [each.views for each in captured.operands]
        state.uses += [each.uses for each in captured.operands]
        state.kept += [each.kept for each in captured.operands]
        for slot, each in enumerate(captured.operands, launch._first):
            state.on_write |= {slot: each.on_write} if each.on_write else {}
        return launch

    @property
    def kernel(self) -> CudaKernel:
        """The `CudaKernel` that it launches."""
        return self._kernel

    @property
    def grid(self) -> CudaGrid:
        """The grid that it was captured with, or last set to."""
        return self._grid

    def set(self, index: int | str, value: object) -> None:
        """Change one argument. The graph keeps the new value alive, and lets go of the old.

        Args:
            index: The argument's position, counted from 0, or its parameter's name.
            value: Whatever `CudaKernel.launch` takes there.

        Raises:
            IllegalArgumentException: `value` does not suit the parameter.
            IndexError: The kernel has no such parameter.
            IllegalStateException: `value` has been closed.
        """
        if self._set_quickly(index, value):
            return
        signature, context = self._signature, self._state.graph.context
        if isinstance(index, str):
            return self.set(keywords.position(signature, index), value)
        if not 0 <= (index := _checks.integer(index, "index")) < len(signature):
            raise IndexError(f"{signature} has no argument {index}, counted from 0")
        callbacks.forbid()
        self._state.graph.check()
        parts = structs.spread(signature, signature[index], value)
        args = self._state.kept[self._first : self._first + len(signature)]
        adapt = partial(operands.adapt, signature, self._strided, context, self._borrow)
        args[index], values = value, [adapt(*each) for each in parts]
        places = [place for place, _ in parts]
        block, used = pack.pack(signature, places, values, context, args)
        if self._hidden:
            block = bounds.added(block, self._hidden, places, values, used)
        locked(self._state.lock, self._store, index, block, operands.operand(value, used, context))
        context.default_stream.allow_shortcuts()

    def _borrow(self, given: object) -> Region:
        on = self._state.graph.context.stream_for((given,))
        return foreign.view(foreign.read(given, on, takes_pinned=True), on, hold=True)

    def _store(self, index: int, packed: bytes, new: Operand) -> None:
        state, slot, place = self._state, self._first + index, self._signature[index]
        spans, changed = (
            bounds.spans(self._hidden, place) if self._hidden else [],
            bytearray(self._block),
        )
        for span in (slice(place.offset, place.offset + place.size), *spans):
            changed[span] = packed[span]
        block = bytes(changed)
        views = [*self._views[:index], new.views, *self._views[index + 1 :]]
        # Both count as used meanwhile, since after Ctrl-C the driver may have either.
        state.uses[slot], state.kept[slot] = (
            state.uses[slot] + new.uses,
            (state.kept[slot], new.kept),
        )
        state.on_write[slot] = [*state.on_write.get(slot, ()), *new.on_write]
        self._update(self._geometry._shape(), block, views)
        self._block, self._views, state.uses[slot], state.kept[slot] = block, views, *new[:2]
        state.on_write[slot] = new.on_write
        if not new.on_write:
            del state.on_write[slot]

    def _update(self, shape: Shape, block: bytes, views: list[Any]) -> None:
        graph, function = self._state.graph, self._function
        with graph.acquire() as handle, function._resource.acquire():
            found = [view for each in views for view in each]
            graph.backend.update_launch(handle, self._node, function._launched, shape, block, found)

    def set_grid(self, grid: CudaGrid) -> None:
        """Change the blocks, the threads and the dynamic shared memory.

        Args:
            grid: A `CudaGrid`, whose stream is ignored. While it is a `covering` of nothing,
                replays leave the launch out.

        Raises:
            InvalidValueCudaException: The grid breaks a limit of the kernel or the device.
            IllegalArgumentException: Its `cooperative`, `cluster`, `dependent`, `priority` or L2
                window is not as captured, or it lacks the dynamic shared memory that the kernel
                uses.
        """
        shape, name = _checks.instance(grid, CudaGrid, "grid")._shape(), self._signature.name
        for keyword, old, new in zip(_FIXED, self._geometry._shape()[3:], shape[3:], strict=True):
            if old != new:
                raise IllegalArgumentException(
                    f"{name} was captured with {keyword}={getattr(self._geometry, keyword)}, which "
                    "a graph cannot change; give the new grid the same, or capture again"
                )
        callbacks.forbid()
        locked(self._state.lock, self._reshape, grid, shape)

    def _reshape(self, grid: CudaGrid, shape: Shape) -> None:
        graph, function = self._state.graph, self._function
        with graph.acquire() as handle, function._resource.acquire():
            self._kernel._check_grid(grid)  # The driver checks less here than at a launch.
            if not grid._covers_nothing:
                self._update(shape, self._block, self._views)
                self._geometry = grid
            if grid._covers_nothing or self._grid._covers_nothing:
                graph.backend.enable_launch(handle, self._node, not grid._covers_nothing)
            self._grid = grid

    def __repr__(self) -> str:
        return f"<CudaGraphLaunch of {self._signature}>"
