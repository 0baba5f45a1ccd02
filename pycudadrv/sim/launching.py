"""Queues launches on the simulator's streams, and runs them with all that they launch."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Sequence
from functools import partial

from .._backend.locks import locked
from .._backend.protocol import Block, Shape, View
from ..errors import InvalidClusterSizeCudaException, InvalidValueCudaException
from . import blocks, nested
from .kernel import Kernel
from .launch import Launch
from .memory import GlobalMemory
from .module import Module
from .nested import Runtime, Work
from .pins import Pins
from .program import Program
from .streams import Action
from .strict.family import Family
from .strict.traffic import Check
from .textures import Textures


class Launching(Textures):
    _memory: GlobalMemory
    _pins: Pins
    _limits: dict[int, int]

    def __init__(self, strict: bool) -> None:
        super().__init__(strict)
        self.grid_numbers = itertools.count(1)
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
                self._programs[function] = Program(kernel)
            program = self._programs[function]
            assert self.work
            self.work.history = history = (
                check.begin_launch(program, shape, views) if check else None
            )
            self._pins.begin_launch(check.reach_host if check else None)
            launch = Launch(program, self, self._memory, self._limits, shape, arguments, history)
            launch.views = views
            launch.run()
            if check and history:
                check.end_launch(self._memory, history, (function, shape, arguments))

        return run

    def _launching(
        self, function: int, shape: Shape, arguments: bytes, views: Sequence[View]
    ) -> Action:
        grid = self.grid(function, shape, arguments, views)

        def run(check: Check | None) -> None:
            self._perform(root := Work(grid), check)
            if root.children or root.tails:
                family = Family(self._traffic, check, root) if self._traffic and check else None
                nested.run_children(root, family, self._perform)

        return partial(locked, self._running, run)

    def _perform(self, work: Work, check: Check | None) -> None:
        outer, self.work = self.work, work
        try:
            work.action(check)
        finally:
            self.work, runtime, work.runtime = outer, work.runtime, None
            for address in runtime.addresses() if runtime else ():
                self._memory.free(address)
        for place, *lines in runtime.unheeded.values() if runtime else ():
            assert check
            check.findings.add((place, "failed launch"), *lines)
