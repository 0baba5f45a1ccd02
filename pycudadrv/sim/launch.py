"""One launch: cuts the grid into waves, and runs them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from .._backend.models import Model
from .._backend.protocol import Shape, View
from .clusters import Clusters
from .memory import GLOBAL_WINDOW_BITS, SPACE_BASES, GlobalMemory, Region, slot_address
from .program import Program
from .strict.history import History
from .wave import Wave

if TYPE_CHECKING:
    from .launching import Launching

# Enough to hide the interpreter's cost per instruction, yet registers stay in the CPU's cache.
_LANES = 1 << 14
# Threads take a lock one at a time while all retry, and recursion has a stack for each.
_FEW_LANES = 1 << 11
_WAVE_BYTES = 1 << 25
_STRICT_OVERHEAD = 8
_WORKSPACE_BYTES = 8


class Launch:
    def __init__(
        self,
        program: Program,
        device: Launching,
        memory: GlobalMemory,
        limits: Mapping[int, int],
        shape: Shape,
        arguments: bytes,
        history: History | None,
    ) -> None:
        self.history: History | None = history
        #: The buffers among the arguments, for a fault's report. A kernel's own launches have none.
        self.views: Sequence[View] = ()
        self.program: Program = program
        self.model: Model = program.kernel.model
        self.device: Launching = device
        self.number: int = next(device.grid_numbers)
        self.memory, self.limits = memory, limits
        shape = program.kernel.as_run(shape)
        self.grid, self.block = shape[:2]
        self.clusters: Clusters = Clusters(shape)
        self.dynamic_shared: int = shape.shared
        self._cooperative = shape.cooperative
        #: Where cooperative groups keep the grid's barrier; 0 unless the launch is cooperative.
        self.workspace: int = 0
        self.threads = math.prod(self.block)
        self.block_stride = -(-self.threads // 32) * 32
        #: The label and size of each slot, by space.
        self.variables = program.symbols.slots(self.dynamic_shared)
        self.parameters: list[Region] = []
        for slot, (offset, size) in enumerate(program.kernel.layout):
            base = SPACE_BASES["param"] + slot_address(slot)
            region = Region(self.variables["param"][slot][0], "param", base, size)
            region.data[:size] = np.frombuffer(arguments, np.uint8, size, offset)
            self.parameters.append(region)
        #: Counts what could end another thread's wait; and all that is done outside registers.
        self.progress = self.effects = 0

    def arguments_near(self, address: int) -> list[int]:
        """Return the positions, from 1, of the arguments that point to that allocation."""
        return [
            position
            for position, region in enumerate(self.parameters, 1)
            if region.size == 8
            and region.data[:8].view(np.int64).item() >> GLOBAL_WINDOW_BITS
            == address >> GLOBAL_WINDOW_BITS
        ]

    def argument_near(self, address: int) -> str | None:
        """Name an argument that points to that allocation."""
        for view in self.views:
            if view.address >> GLOBAL_WINDOW_BITS == address >> GLOBAL_WINDOW_BITS:
                return view.label()
        return next((f"argument {position}" for position in self.arguments_near(address)), None)

    def _blocks_per_wave(self) -> int:
        shared, local = (sum(size for _, size in self.variables[s]) for s in ("shared", "local"))
        each = (shared + local * self.block_stride) * (
            _STRICT_OVERHEAD if self.memory.strict else 1
        )
        lanes = _FEW_LANES if self.program.locks or self.program.recursive else _LANES
        blocks, size = (
            min(lanes // self.block_stride, _WAVE_BYTES // max(each, 1)),
            self.clusters.size,
        )
        return max(1, blocks // size) * size  # A cluster's blocks share one wave.

    def run(self) -> None:
        if self._cooperative:
            region = self.memory.allocate(_WORKSPACE_BYTES, "the grid's barrier")
            region.overwrite(region.base, region.size).fill(0)
            self.workspace = region.base
        try:
            self._run_waves()
        finally:
            if self.workspace:
                self.memory.free(self.workspace)

    def _run_waves(self) -> None:
        """Run waves one by one; side by side only while they wait, as far as a GPU would."""
        total, width = math.prod(self.grid), self._blocks_per_wave()
        most = -(-self.model.multiprocessors * self.model.threads // (width * self.block_stride))
        resident: list[Wave] = []
        started, last_state = 0, None
        with np.errstate(all="ignore"):
            while resident or started < total:
                if started < total and len(resident) < most:
                    resident.append(Wave(self, started, min(width, total - started)))
                    started += width
                elif any(wave.has_waiters for wave in resident):
                    state = self.progress, self.effects, [wave.fingerprint() for wave in resident]
                    if state == last_state:
                        for wave in resident:
                            wave.report_waiters()
                    last_state = state
                resident = [wave for wave in resident if not wave.advance()]
