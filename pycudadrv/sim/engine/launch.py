"""What all the threads of one launch share."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from ..._backend.models import Model
from ..._backend.protocol import Shape, View
from ...errors import GpuNotSupportedException
from ..ir.datatypes import Array
from ..memory.regions import (
    GLOBAL_WINDOW_BITS,
    SPACE_BASES,
    WINDOW_BITS,
    GlobalMemory,
    Region,
    slot_address,
)
from ..memory.texels import Image
from ._loop import Clock
from .clusters import Clusters
from .meter import Meter
from .program import Program

_WINDOWS = 1 << 32 - WINDOW_BITS


class Images(Protocol):
    """The device, as far as instructions need it."""

    def image(self, handle: int) -> Image | None: ...
    def was_closed(self, handle: int, kind: str) -> bool: ...


@dataclass(eq=False)
class Allocation:
    """The blocks of one size that one instruction gave to some threads of a wave."""

    wave: object
    address: int
    #: Those that still hold theirs, and their stack pointers before.
    lanes: Array
    starts: Array


class Launch:
    def __init__(
        self,
        program: Program,
        device: Images,
        memory: GlobalMemory,
        limits: Mapping[int, int],
        shape: Shape,
        arguments: bytes,
        views: Sequence[View],
        number: int,
    ) -> None:
        #: The buffers among the arguments, for reports. A kernel's own launches have none.
        self.views = views
        self.program: Program = program
        self.model: Model = program.kernel.model
        self.device, self.number = device, number
        self.memory, self.limits = memory, limits
        self.shape = shape = program.kernel.as_run(shape)
        self.grid, self.block = shape[:2]
        self.clusters: Clusters = Clusters(shape)
        self.dynamic_shared: int = shape.shared

        #: Where cooperative groups keep the grid's barrier; 0 unless the launch is cooperative.
        self.workspace: int = 0
        self.threads = math.prod(self.block)
        self.block_stride = -(-self.threads // 32) * 32
        #: The label and size of each slot, by space.
        self.variables = program.layout.slots(self.dynamic_shared)
        self.parameters: list[Region] = []
        for slot, (offset, size) in enumerate(program.kernel.layout):
            base = SPACE_BASES["param"] + slot_address(slot)
            region = Region(self.variables["param"][slot][0], "param", base, size)
            region.data[:size] = np.frombuffer(arguments, np.uint8, size, offset)
            self.parameters.append(region)
        self.clock = Clock()
        self.meter: Meter | None = None
        #: The blocks from alloca that threads hold.
        self.allocations: dict[Allocation, None] = {}

    @property
    def rank_stride(self) -> int:
        """How far one rank's shared addresses are from the next's."""
        size, slots = self.clusters.size, len(self.program.layout.shared_windows)
        if (size + 2) * slots >= _WINDOWS:
            raise GpuNotSupportedException(
                f"the simulator cannot address {slots} shared variables in each of {size} "
                "blocks of a cluster; gather them in a struct, or use a GPU"
            )
        return slots << WINDOW_BITS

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
