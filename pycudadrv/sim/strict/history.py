"""What the strict checks know of one launch, across its waves."""

from __future__ import annotations

import contextlib
import os
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from ..._backend.protocol import Shape, View
from ..._image.ptx_body import Instruction
from ..clusters import Clusters
from ..datatypes import unravel
from ..flow import Step
from ..memory import GLOBAL_WINDOW_BITS, Region
from .findings import Findings
from .knowledge import Knowledge
from .records import BLOCK_SHIFT, THREAD, TIME_SHIFT, Kind, Records

if TYPE_CHECKING:
    from ..access import Access
    from ..program import Program
    from .order import Flags


class Site(NamedTuple):
    """One access of one instruction."""

    step: Step
    access: Access
    kind: Kind
    #: Its line in the source, or else in the PTX.
    place: str


class Cast:
    """Turns records back into words. It outlives the launch, so it holds no memory of it."""

    def __init__(self, program: Program, shape: Shape) -> None:
        self.name, self._module, shape = program.name, program.module, program.kernel.as_run(shape)
        self._clusters, self._extents = Clusters(shape), shape.block
        #: What was done at each time, from time 1.
        self.sites: list[Site] = []
        #: When a thread last published its writes to the whole device; and by the address of each
        #: buffer, when one first made an atomic access there.
        self.released = 0
        self.first_atomic: dict[int, int] = {}

    def place(self, instruction: Instruction | None) -> str:
        line = instruction.line if instruction else 0
        return (instruction and self._module.source(instruction)) or f"PTX line {line}"

    def site(self, record: int) -> Site:
        return self.sites[(record >> TIME_SHIFT) - 1]

    def block(self, record: int) -> str:
        return f"block {self._clusters.block_index((record & THREAD) >> BLOCK_SHIFT)}"

    def thread(self, record: int) -> str:
        return f"{self.block(record)}, thread {unravel(record % (1 << BLOCK_SHIFT), self._extents)}"

    def where(self, instruction: Instruction | None) -> str:
        if not instruction:
            return "the start of a function"
        source = self._module.source(instruction)
        with contextlib.suppress(OSError):  # NVRTC puts the working directory before every name.
            source = re.sub(f"(^| ){re.escape(os.getcwd())}/", r"\1", source)
        return source or f"PTX line {instruction.line}: {self._module.line(instruction.line)}"

    def describe(self, record: int) -> str:
        step, access, *_ = self.site(record)
        manner = "volatile " if access.order == "volatile" else ""
        if access.asynchronous:
            manner = "asynchronous "
        elif access.strong and not manner and not access.verb.startswith("atomic"):
            manner = "atomic "
        return f"{manner}{access} by {self.thread(record)}, at {self.where(step.instruction)}"


def within(view: View, start: int) -> str:
    unit = "byte" if view.dtype is None else "element"
    size = 1 if view.dtype is None else view.dtype.itemsize
    return f"{unit} {start // size} of {view.label()}, which has {view.length // size}"


def element(region: Region, offset: int, views: Sequence[View]) -> str:
    """Name a byte of a region, by the argument that holds it if there is one."""
    address, (label, first, size) = region.base + offset, region.extent()
    offset, owner = address - first, f"{label} of {size} bytes"
    for view in views:
        if 0 <= (start := address - view.address) < view.length:
            return f"{within(view, start)}: byte {offset} of {owner}"
    return f"byte {offset} of {owner}"


class History:
    def __init__(
        self,
        program: Program,
        shape: Shape,
        views: Sequence[View],
        findings: Findings,
        before_write: Callable[[Region], None],
    ) -> None:
        self.cast, self.influence = Cast(program, shape), program.influence
        self.views, self.findings, self.before_write = views, findings, before_write
        self.dependent = shape.dependent
        #: When a thread first waited for the kernel before, if one has.
        self.awaited: int | None = None
        self.knowledge = Knowledge()
        self.flags: Flags = defaultdict(dict)
        #: The name that `knowledge` has for each record of a copy that signals an mbarrier.
        self.signalling: dict[int, int] = {}
        #: A number for the address of each such mbarrier.
        self.mbarriers: dict[int, int] = {}
        #: Of global and constant memory.
        self.records: dict[Region, Records] = {}
        self.sites: dict[tuple[Step, Access, str, bool], Site] = {}

    @property
    def now(self) -> int:
        """The time of the last access. A barrier at this time orders it."""
        return len(self.cast.sites)

    def tick(self, site: Site) -> int:
        """Return the part that the records of a new access share."""
        self.cast.sites.append(site)
        return self.now % (1 << 63 - TIME_SHIFT) << TIME_SHIFT

    def views_of(self, region: Region) -> list[View]:
        window = region.base >> GLOBAL_WINDOW_BITS
        return [view for view in self.views if view.address >> GLOBAL_WINDOW_BITS == window]

    def element(self, region: Region, offset: int) -> str:
        return element(region, offset % region.stride, self.views)
