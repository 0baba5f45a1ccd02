"""What the strict checks know of one launch, across its waves."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence

from ..._backend.protocol import View
from ..._image.places import shortened
from ..._image.ptx_body import Instruction
from ..engine._loop import BLOCK_SHIFT, TIME_SHIFT, Records
from ..engine.faults import within
from ..engine.launch import Launch
from ..ir.datatypes import unravel
from ..memory.regions import GLOBAL_WINDOW_BITS, Region
from .findings import Findings
from .influence import Influence
from .knowledge import Knowledge
from .records import THREAD
from .sites import Site, Sites

#: The node that each flag in a region carries.
Flags = defaultdict[Region, dict[int, int]]


class Describer:
    """Turns records back into words. It outlives the launch, so it holds no memory of it."""

    def __init__(self, launch: Launch) -> None:
        program, self._clusters, self._extents = launch.program, launch.clusters, launch.block
        self.name, self._module = program.name, program.module
        self._clock, self._sites = launch.clock, program.derived(Sites).all
        #: When a thread last published its writes to the whole device; and by the address of each
        #: buffer, when one first made an atomic access there.
        self.released = 0
        self.first_atomic: dict[int, int] = {}

    def place(self, instruction: Instruction | None) -> str:
        return self._module.place(instruction)

    def site(self, record: int) -> Site:
        return self._sites[self._clock.site_at(record >> TIME_SHIFT)]

    def block(self, record: int) -> str:
        return f"block {self._clusters.block_index((record & THREAD) >> BLOCK_SHIFT)}"

    def thread(self, record: int) -> str:
        return f"{self.block(record)}, thread {unravel(record % (1 << BLOCK_SHIFT), self._extents)}"

    def where(self, instruction: Instruction | None) -> str:
        if not instruction:
            return "the start of a function"
        source = shortened(self._module.source(instruction))
        return source or f"PTX line {instruction.line}: {self._module.line(instruction.line)}"

    def describe(self, record: int) -> str:
        _, step, access, *_ = self.site(record)
        manner = "volatile " if access.order == "volatile" else ""
        if access.asynchronous:
            manner = "asynchronous "
        elif access.strong and not manner and not access.verb.startswith("atomic"):
            manner = "atomic "
        return f"{manner}{access} by {self.thread(record)}, at {self.where(step.instruction)}"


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
        self, launch: Launch, findings: Findings, before_write: Callable[[Region], None]
    ) -> None:
        self.describer, self.influence = Describer(launch), launch.program.derived(Influence)
        self.sites, self.clock = launch.program.derived(Sites), launch.clock
        self.views, self.findings, self.before_write = launch.views, findings, before_write
        self.dependent = launch.shape.dependent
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
        #: When each copy began, by the time at which its thread waited for it.
        self.begun: dict[int, int] = {}

    @property
    def now(self) -> int:
        """The time of the last access. A barrier at this time orders it."""
        return self.clock.now

    def tick(self, site: Site) -> int:
        """Return the time of a new access."""
        return self.clock.tick(site.number, site.access.verb == "write")

    def views_of(self, region: Region) -> list[View]:
        window = region.base >> GLOBAL_WINDOW_BITS
        return [view for view in self.views if view.address >> GLOBAL_WINDOW_BITS == window]

    def element(self, region: Region, offset: int) -> str:
        return element(region, offset % region.stride, self.views)
