"""Runs one compiled candidate on the user's arguments: checks it, times it, and undoes it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from .. import (
    CudaBuffer,
    CudaDevice,
    CudaEvent,
    CudaGrid,
    CudaKernel,
    CudaStream,
    IllegalArgumentException,
)
from .._checks import integer, refusal
from .._common.arrays import is_array, opened
from ._reference import Reference, converted
from ._space import sequence
from ._timing import MOST_TRIES, milliseconds, times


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
        self._checks: list[Callable[[], str | None]] = []
        for index, value in expected.items():
            if integer(index, "a key of expected") not in writable:
                raise IllegalArgumentException(
                    f"expected[{index}] is for no writable device array; counted from 0, the "
                    f"arguments have them at {list(writable)}"
                )
            output, name = writable[index], f"arguments[{index}]"
            if callable(value):
                self._checks.append(partial(_judged, value, output, name))
            else:
                wanted = converted(value, output, f"expected[{index}]")
                reference = Reference(name, wanted, rtol, atol)
                self._checks.append(partial(reference.mismatch, output))
        device.synchronize()
        if self._mismatch() is None:
            raise IllegalArgumentException(
                "the outputs already hold what is expected, so a kernel that does nothing would "
                "win; give them other contents"
            )
        # Inputs too, since a wrong candidate may write anywhere in them.
        self._saved = [(each, CudaBuffer.from_array(device, each)) for each in writable.values()]
        self._events = [(CudaEvent(device), CudaEvent(device)) for _ in range(MOST_TRIES)]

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
        launch = partial(kernel.launch, self._on_stream(grid), *self._arguments)
        return milliseconds(
            lambda n: times(self._stream, self._events[:n], self.restore, launch), best
        )

    def _mismatch(self) -> str | None:
        return next(filter(None, (check() for check in self._checks)), None)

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


def _judged(judge: Callable[[Any], Any], output: CudaBuffer, name: str) -> str | None:
    return None if np.all(judge(output.to_array())) else f"{name} fails its check"
