"""Runs one compiled candidate on the user's arguments: checks it, times it, and undoes it."""

from __future__ import annotations

import statistics
from collections.abc import Mapping
from functools import partial
from typing import Any

from .. import (
    CudaBuffer,
    CudaDevice,
    CudaEvent,
    CudaGrid,
    CudaKernel,
    CudaStream,
    IllegalArgumentException,
    algorithms,
)
from .._checks import integer, refusal
from .._common.arrays import is_array, opened
from ._reference import Reference
from ._space import sequence
from ._timing import times

#: A candidate runs for about this long, within these numbers of launches.
_MILLISECONDS, _FEWEST, _MOST = 5.0, 5, 25
#: One launch shows that a candidate this many times slower than the best cannot win.
_HOPELESS = 1.5


class Bench:
    def __init__(
        self,
        device: CudaDevice,
        arguments: object,
        expected: object,
        rtol: float | None,
        atol: float | None,
    ) -> None:
        self._stream = stream = CudaStream(device)
        self._arguments = sequence(arguments, "arguments", "a list of the kernel's arguments")
        writable = {}
        for index, given in enumerate(self._arguments):
            # A NumPy array is left for the launch to refuse, which says what to do.
            if is_array(given) and not hasattr(given, "__array_interface__"):
                buffer, _ = opened(given, f"arguments[{index}]", stream, device)
                self._arguments[index] = buffer
                if not buffer.is_read_only:
                    writable[index] = buffer
        if not isinstance(expected, Mapping) or not expected:
            raise refusal("expected", "a mapping from outputs' positions to values", expected)
        policy, self._references = algorithms.ExecutionPolicy(device, stream), []
        for index, value in expected.items():
            if integer(index, "a key of expected") not in writable:
                raise IllegalArgumentException(
                    f"expected[{index}] is for no writable device array; counted from 0, the "
                    f"arguments have them at {list(writable)}"
                )
            self._references.append(Reference(policy, writable[index], index, value, rtol, atol))
        device.synchronize()
        if self._mismatch() is None:
            raise IllegalArgumentException(
                "the outputs already hold what is expected, so a kernel that does nothing would "
                "win; give them other contents"
            )
        # Inputs too, since a wrong candidate may write anywhere in them.
        self._saved = [(each, CudaBuffer.from_array(device, each)) for each in writable.values()]
        self._events = [(CudaEvent(device), CudaEvent(device)) for _ in range(_MOST)]

    def restore(self) -> None:
        for buffer, saved in self._saved:
            buffer.copy_from(saved, stream=self._stream)

    def finish(self) -> None:
        self.restore()
        self._stream.synchronize()

    def mismatch(self, kernel: CudaKernel, grid: CudaGrid) -> str | None:
        """Run the candidate once, and return what is wrong with its result, if anything."""
        self.restore()
        kernel.launch(self._on_stream(grid), *self._arguments)
        self._stream.synchronize()
        return self._mismatch()

    def milliseconds(self, kernel: CudaKernel, grid: CudaGrid, best: float) -> float:
        grid = self._on_stream(grid)
        (once,) = self._times(kernel, grid, 1)
        if once > _HOPELESS * best or once > 1000:
            return once
        count = min(max(int(_MILLISECONDS / once), _FEWEST), _MOST)
        return statistics.median(self._times(kernel, grid, count))

    def _times(self, kernel: CudaKernel, grid: CudaGrid, count: int) -> list[float]:
        launch = partial(kernel.launch, grid, *self._arguments)
        return times(self._stream, self._events[:count], self.restore, launch)

    def _mismatch(self) -> str | None:
        return next(filter(None, (each.mismatch() for each in self._references)), None)

    def _on_stream(self, grid: Any) -> CudaGrid:
        if not isinstance(grid, CudaGrid):
            raise refusal("what grid returns", "a CudaGrid", grid)
        blocks = grid.grid_dim_x, grid.grid_dim_y, grid.grid_dim_z
        threads = grid.block_dim_x, grid.block_dim_y, grid.block_dim_z
        shared = grid.shared_mem_bytes
        return CudaGrid(
            blocks,
            threads,
            shared,
            self._stream,
            grid.cooperative,
            grid.cluster,
            dependent=grid.dependent,
            priority=grid.priority,
            l2_window=grid.l2_window,
            l2_hit_ratio=grid.l2_hit_ratio,
        )
