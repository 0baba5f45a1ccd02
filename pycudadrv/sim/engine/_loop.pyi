"""The compiled part of the engine. It reads the tables of `assemble.py` without checking them."""

import enum
from collections.abc import Sequence
from typing import Any, Protocol

from ..ir.datatypes import Array

#: A record is one int64: the time of the access, then the block, then the thread within it.
BLOCK_SHIFT: int
TIME_SHIFT: int
#: How many barriers a block has.
BARRIERS: int

# The names of what the tables hold.
Code: type[enum.IntEnum]
Format: type[enum.IntEnum]
Rounding: type[enum.IntEnum]
Option: type[enum.IntEnum]
Verb: type[enum.IntEnum]
Ending: type[enum.IntEnum]
Exchange: type[enum.IntEnum]
Fixed: type[enum.IntEnum]
Space: type[enum.IntEnum]
CostRule: type[enum.IntEnum]

def apply(primitive: bytes, d: Array, a: Array, b: Array, c: Array) -> None:
    """Run a primitive on arrays of uint64."""

def update(
    primitive: bytes,
    data: Array,
    size: int,
    offsets: Array,
    operands: Array,
    others: Array,
    found: Array,
    clock: Clock,
) -> None:
    """Change cells of `size` bytes in turn, and fill in what each thread `found`."""

class Clock:
    """What the waves of one launch count together."""

    #: Counts what could end another thread's wait; and all that is done outside registers.
    progress: int
    effects: int
    #: Once set, atomic accesses are shown to observers, since a flag may carry a release.
    flagged: bool
    @property
    def now(self) -> int:
        """The time of the last access. Any later one will have a later time."""

    def tick(self, site: int, stores: bool) -> int:
        """Return the time of a new access."""

    def site_at(self, time: int) -> int: ...

class Records:
    """Two records for each cell of a region and each kind of access. Odd kinds write.

    Cells are as wide as the narrowest access, and exist only in the pages that have been touched.
    """

    #: A bit for each kind that it has.
    kinds: int
    grain: int
    nbytes: int
    def __init__(self, size: int) -> None: ...
    def bounds(self) -> tuple[int, int]:
        """Return offsets between which all accesses lie."""

    def at(self, kind: int, offsets: Array, slot: int = 0, erase: bool = False) -> Array:
        """Return the records there, or 0. Slot 0 has the newest, and 1 the farthest from that."""

    def touched(self, kind: int, slot: int = 0) -> Array:
        """Return the offset of each cell that has such a record, in order."""

class Recorder:
    """Keeps a wave's records, and finds those that no barrier puts before an access."""

    first_block: int
    #: Each lane's thread, as records name it.
    threads: Array
    #: The time of the last barrier: by block, by warp, and by lane for its cluster's.
    block_synced: Array
    warp_synced: Array
    cluster_synced: Array
    #: How far each lane knows the others of its warp, once a barrier has had only some.
    mates: Array | None
    #: For each warp, its last named barrier with each warp of its block.
    partners: Array
    #: By lane: its last shuffle, vote or exit. That publishes no write, but its reads are over.
    met: Array
    #: By lane: its last warp barrier or exit; and its last access while any thread was waiting.
    any_synced: Array
    worked: Array
    #: By warp: its last atomic or volatile read.
    acquired: Array
    #: Once set, barriers and atomic accesses are shown to the observer, as they may carry more.
    fenced: bool
    #: Likewise for shuffles and votes, once a lane has acquired anything.
    learned: bool
    def __init__(
        self, clock: Clock, blocks: int, stride: int, cluster_size: int, first: int
    ) -> None: ...
    def sync_warps(self, lanes: Array, members: Array, living: Array) -> None:
        """Note a warp barrier. `members` has a mask for each lane, and `living` for each warp."""

    def add(
        self,
        records: Records,
        site: bytes,
        time: int,
        size: int,
        lanes: Array,
        offsets: Array,
        data: Array | None = None,
        stored: Array | None = None,
    ) -> Array | None:
        """Record an access, and return any collisions: a position, offset, kind and record each.

        With the bytes that are `stored`, it also writes them to `data`.
        """

    def synced(self, records: Array, lanes: Array, reads: bool) -> Array:
        """Flag the records that are each lane's own, or that a barrier puts before it."""

class Host(Protocol):
    """What the loop leaves to Python. Operations, steps and blocks are given by their numbers."""

    def bind(self, operation: int, address: int) -> tuple[Any, ...] | None:
        """Return the region there and its `Tracking`, if a transfer may reach it unaided."""

    def transfer(self, operation: int, lanes: Array) -> None: ...
    def run(self, operation: int, lanes: Array) -> None: ...
    def end(self, rank: int, lanes: Array) -> None:
        """Take over threads that must wait, or raise their fault."""

    def settle(self) -> None:
        """Send on the waiting threads that can go, since nothing else can run."""

    def stack_frame(self, rank: int, edge: int) -> int: ...
    def pause(self) -> None: ...
    def collide(self, region: Any, site: int, time: int, lanes: Array, rows: Array) -> None: ...
    def show_step(self, step: int, lanes: Array) -> None: ...
    def show_ending(self, rank: int, lanes: Array) -> None: ...
    def show_passage(self, rank: int, edge: int, lanes: Array) -> None: ...

class Machine:
    """A wave's registers, and where each of its threads is."""

    first_block: int
    #: A row of uint64 for each register.
    registers: Array
    alive: Array
    #: A flag for each register, by its number; and 0 unless any may be set.
    watched: Array
    watching: int
    #: Whether Python holds threads that wait.
    waiters: bool
    attends_exits: bool
    #: How often threads have been handed to Python; and how often loops have had a new turn.
    calls: int
    round: int
    most_depth: int
    most_stack: int
    def __init__(self, code: Any, blocks: int, stride: int, threads: int, clock: Clock) -> None: ...
    def observe(self, recorder: Recorder) -> None: ...
    def measure(self, meter: Any) -> None:
        """Count what runs into a `Meter`, which the waves of a launch share."""

    def number(self, first: int, end: int, rows: list[int], table: Array) -> None:
        """Begin with the blocks from `first`. `table` has those rows' values for each, to `end`."""

    def unbind(self) -> None: ...
    def advance(self, host: Host, goes_on: bool) -> bool:
        """Run until no thread can, and return True; or False if other waves may be needed.

        If it `goes_on`, it begins again with the next blocks for as long as Python is not called.
        """

    def send(self, lanes: Array, rank: int) -> None: ...
    def run_step(self, step: int) -> None:
        """Run a step that is being shown. Its accesses go through Python."""

    def meet(self, parts: Sequence[tuple[Array, int]]) -> None:
        """Carry out the meetings that end those blocks, all at once."""

    def count_votes(self, lanes: Array, voters: Array, rank: int) -> None:
        """Give threads the outcome of the barrier that ends a block. The votes are offers."""

    def queued(self) -> list[tuple[int, Array]]:
        """Return the rank of each block that has threads ready, with a flag for each lane."""

    def looping(self) -> list[tuple[int, Array]]:
        """Likewise for the latches where threads have given way."""
