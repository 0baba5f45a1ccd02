"""Queues launches on the simulator's streams, and runs them with all that they launch."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Sequence
from functools import partial

from ..._backend.locks import locked
from ..._backend.protocol import Block, Shape, View
from ...errors import CudaException, InvalidClusterSizeCudaException, InvalidValueCudaException
from ...errors._base import reworded
from ..checks.monitor import monitoring
from ..checks.traffic import Check
from ..decode.passes import decode
from ..engine.kernel import Kernel
from ..engine.launch import Launch
from ..engine.program import Program
from ..memory.module import Module
from ..memory.pins import Pins
from ..memory.regions import GlobalMemory
from . import blocks
from .family import Family
from .listeners import run_grid
from .nested import Runtime, Work
from .runtime import BUILT_IN
from .streams import Action
from .textures import Textures


class Launching(Textures):
    _memory: GlobalMemory
    _pins: Pins
    _limits: dict[int, int]

    def __init__(self, strict: bool) -> None:
        super().__init__(strict)
        self._grid_numbers = itertools.count(1)
        #: The grid that is running.
        self.work: Work | None = None
        self._kernels: dict[int, Kernel] = {}
        self._programs: dict[int, Program] = {}
        # One kernel at a time keeps atomics atomic. Nothing that a finalizer calls takes it.
        self._running = threading.RLock()

    def function(self, module: int, symbol: str) -> int:
        raise NotImplementedError

    def attribute(self, attribute: int) -> int:
        raise NotImplementedError

    def cache_config(self) -> int:
        raise NotImplementedError

    def shared_mem_config(self) -> int:
        raise NotImplementedError

    def launch(
        self, function: int, shape: Shape, arguments: bytes, stream: int, views: Sequence[View] = ()
    ) -> None:
        self._submit(stream, self._launching(function, shape, arguments, views))

    def update_launch(
        self,
        graph: int,
        node: int,
        function: int,
        shape: Shape,
        arguments: bytes,
        views: Sequence[View],
    ) -> None:
        try:
            action = self._launching(function, shape, arguments, views)
        except InvalidClusterSizeCudaException:  # Here the driver has another code for it.
            raise InvalidValueCudaException(InvalidValueCudaException.code) from None
        self._graphs[graph].launches[node].work = self._work(action)

    @property
    def runtime(self) -> Runtime:
        """That of the grid that is running. Most never need one."""
        assert self.work
        self.work.runtime = self.work.runtime or Runtime()
        return self.work.runtime

    def kernel_in(self, module: Module, symbol: str) -> tuple[int, Kernel]:
        """Find a kernel for another of the same module, with the attributes that the host set."""
        handle = next(key for key, (each, _) in list(self._modules.items()) if each is module)
        function = self.function(handle, symbol)
        return function, self._kernels[function]

    def copying(self, target: int, source: int, block: Block) -> Action:
        return partial(blocks.copy, self._memory, target, source, block)

    def zeroing(self, address: int, block: Block) -> Action:
        return partial(blocks.fill, self._memory, address, b"\0", block)

    def grid(
        self, function: int, shape: Shape, arguments: bytes, views: Sequence[View] = ()
    ) -> Action:
        """Return what runs one grid, without its children. Raises if the shape is refused."""
        kernel = self._kernels[function]
        kernel.check_shape(shape)

        def run(check: Check | None) -> None:
            if function not in self._programs:
                self._programs[function] = decode(kernel, BUILT_IN)
            program = self._programs[function]
            assert self.work
            number = next(self._grid_numbers)
            launch = Launch(
                program, self, self._memory, self._limits, shape, arguments, views, number
            )
            self.work.history = history = check.begin_launch(launch) if check else None
            self._pins.begin_launch(check.reach_host if check else None)
            run_grid(launch, monitoring(launch, history) if history else None)
            if check and history:
                check.end_launch(self._memory, history, (function, shape, arguments))

        return run

    def _launching(
        self, function: int, shape: Shape, arguments: bytes, views: Sequence[View]
    ) -> Action:
        action = self.grid(function, shape, arguments, views)

        def run(check: Check | None) -> None:
            self._perform(root := Work(action), check)
            if root.children or root.tails:
                family = Family(self._traffic, check, root) if self._traffic and check else None
                _run_children(root, family, self._perform)

        return partial(locked, self._running, run)

    def _perform(self, work: Work, check: Check | None) -> None:
        outer, self.work = self.work, work
        try:
            work.action(check)
        finally:
            self.work, runtime, work.runtime = outer, work.runtime, None
            for address in runtime.buffers if runtime else ():
                self._memory.free(address)
        for place, *lines in runtime.unheeded.values() if runtime else ():
            assert check
            check.findings.add((place, "failed launch"), *lines)


def _run_children(
    root: Work, family: Family | None, run: Callable[[Work, Check | None], None]
) -> None:
    """Run a grid's children in the order of their launches, each with its own, and then its tails.

    That is one of the orders that a GPU may choose. It needs no recursion, since a kernel may go on
    launching itself.
    """
    stack = [root]
    while stack:
        parent = stack[-1]
        if not (queue := parent.children or parent.tails):
            if family:
                family.complete(parent)
            stack.pop()
            continue
        stack.append(child := queue.popleft())
        # A grid gives its place up before its tail launches start.
        own = 1 - (child.stream is None and parent is not root) + len(parent.tails)
        child.held, child.waiting = parent.held + own, parent.waiting + own + len(parent.children)
        try:
            run(child, family.begin(child) if family else None)
        except CudaException as error:
            raise reworded(error, f"{error}\n  {child.origin}") from None
