"""The one interface through which a run is watched. An observer changes nothing in it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

from ..ir.code import Block, Edge, Step
from ..ir.datatypes import Array
from ..ir.operations import Access, Register, Term
from ..memory.regions import Part, Region
from ..memory.texels import Image
from ._loop import Records

Registers = Sequence[Register | None]


class Tracking(NamedTuple):
    """On what terms the loop may carry out one access to one region by itself."""

    #: The offsets that it must keep between.
    low: int
    high: int
    records: Records | None = None
    #: The site that it is recorded as; and a second, for a compare-and-swap that fails.
    sites: Sequence[bytes] = ()
    #: Takes the address that each lane reaches, and its record.
    polls: Array | None = None


class Arrival(NamedTuple):
    """What an arrival at an mbarrier stands for: the "thread", its "copies", or one "copy"."""

    of: str
    #: For one copy: the time before it, and the threads whose copy goes to another block.
    since: int = 0
    remote: Array | None = None


class Observer:
    """Watches one wave, and by default ignores all.

    Threads are given as rising lanes, and `wave.step` is the instruction. Where the loop has
    been given `Tracking`, it reports only collisions. It shows the steps and endings that name a
    register which the wave has been told to `watch`.
    """

    def track(self, step: Step, access: Access, region: Region) -> Tracking | None:
        """Return None to be told of each such access."""
        return Tracking(region.start, region.size)

    def collide(self, region: Region, site: int, time: int, lanes: Array, rows: Array) -> None:
        """A tracked access has met records that no barrier puts before it."""

    def step(self, lanes: Array, step: Step, run: Callable[[], None]) -> None:
        run()

    def ending(self, lanes: Array, block: Block) -> None: ...

    # Accesses that are not tracked. `part.chosen` picks among the lanes.

    def load(self, lanes: Array, access: Access, part: Part) -> None: ...

    def store(self, lanes: Array, access: Access, part: Part, values: Sequence[Array]) -> None:
        """Memory has not changed yet."""

    def before_update(self, lanes: Array, access: Access, part: Part) -> None: ...

    def after_update(
        self, lanes: Array, access: Access, part: Part, found: Array, values: Sequence[Array]
    ) -> None: ...

    def carrying(self, count: int) -> AbstractContextManager[None]:
        """Surround the accesses of so many pieces, each with registers of its own."""
        return nullcontext()

    def sample(
        self, lanes: Array, image: Image, offsets: Array, targets: Sequence[Registers]
    ) -> None:
        """A texture is read: a row of offsets or -1 for each texel, and each channel's targets."""

    def renew(self, lanes: Array, region: Region) -> None:
        """A function's local variable starts afresh."""

    def undefined(self, lane: int, what: str, advice: str) -> None:
        """The instruction does something that PTX leaves undefined."""

    # Where values go.

    def cross(self, lanes: Array, edge: Edge) -> None:
        """A call or a return is about to happen."""

    def permute(
        self, lanes: Array, origin: Registers, to: Registers, size: int, order: Array
    ) -> None:
        """Within each warp, the bytes of the registers `to` are those of `origin` in that order."""

    def multiply(
        self,
        lanes: Array,
        terms: Sequence[Term],
        keeps: Array | bool,
        result: Term,
        scatter: Callable[[Array], Array],
    ) -> None:
        """A matrix product of the first two terms, which adds the third where it `keeps` that."""

    # Synchronisation.

    def exit(self, lanes: Array) -> None: ...

    def meet(self, parts: Sequence[tuple[Array, Block]]) -> None:
        """Threads have been through the warp's instructions that end those blocks."""

    def sync_warps(self, lanes: Array) -> None:
        """Those of each warp have waited for one another."""

    def pass_barrier(self, lanes: Array) -> None:
        """Whole blocks have come to a barrier together."""

    def arrive(self, lanes: Array, block: Block, number: int) -> None:
        """Some threads have come to the barrier that ends a block."""

    def open_barrier(self, number: int, freed: Array, waiting: Array, counted: Array) -> None:
        """The first two flag lanes, and the last the blocks in which it counts its threads."""

    def arrive_in_cluster(self, lanes: Array, releases: bool) -> None: ...

    def end_cluster_phase(self, lanes: Array) -> None:
        """`lanes` are all those of whole clusters."""

    def pass_cluster_barrier(self, lanes: Array) -> None: ...

    def fence(self, lanes: Array, order: str, scope: str) -> None: ...

    def fence_proxy(self, lanes: Array, orders_copies: bool, maps: Array | None) -> None:
        """`maps` are the addresses of the tensor maps that it acquires."""

    def use_map(self, lanes: Array, access: Access, addresses: Array) -> None:
        """The copy engine has read these pieces of tensor maps."""

    def await_previous_kernel(self) -> None: ...

    # Asynchronous work, of the families that `Access.asynchronous` names.

    def commit(self, lanes: Array, family: str) -> None: ...

    def wait(self, lanes: Array, family: str, pending: int, sources_only: bool = False) -> None: ...

    def arrive_at_mbarrier(
        self,
        lanes: Array,
        access: Access,
        addresses: Array,
        arrival: Arrival,
        ended: Mapping[Region, Sequence[int]],
    ) -> None:
        """`ended` has the index of each mbarrier whose phase is now over."""

    def pass_mbarrier(self, lanes: Array, access: Access, addresses: Array) -> None: ...
