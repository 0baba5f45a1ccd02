"""Steps, the blocks that they make up, and the ways in which a block ends."""

from __future__ import annotations

from collections.abc import Sequence, Set
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..._image.ptx import Function
from ..._image.ptx_body import Instruction, Scope
from .operations import Access, Operation, Primitive, Register
from .refusals import Invalid


@dataclass(slots=True, eq=False)
class Step:
    """One instruction, or something that a function does as it starts."""

    operations: list[Operation]
    instruction: Instruction | None
    reads: set[Register]
    writes: set[Register]
    #: What only its own operations use.
    temporaries: Sequence[Register] = ()
    #: What it does to memory, and the registers that say where.
    accesses: Sequence[Access] = ()
    addresses: Set[Register] = frozenset()
    #: Whether it tells observers by itself where its operands' bits go.
    reports_moves: bool = False
    #: The registers that a `wgmma` is still filling afterwards.
    sums: Set[Register] = frozenset()
    #: Those of `reads` and `writes` that nothing needs afterwards.
    dead: tuple[Register, ...] = ()


@dataclass(frozen=True, slots=True)
class Jump:
    """Goes to the only successor."""


@dataclass(frozen=True, slots=True)
class Branch:
    """Goes to the first successor if the predicate holds, and else to the second."""

    predicate: Register


@dataclass(frozen=True, slots=True)
class Latch:
    """Goes round a loop, to the only successor."""


@dataclass(frozen=True, slots=True)
class Exit:
    """Ends the thread."""


@dataclass(frozen=True, slots=True)
class Trap:
    """Ends the launch."""


class Edge(NamedTuple):
    key: int
    target: Block
    #: Each target with its source. All are read before any is written.
    moves: Sequence[tuple[Register, Register]] = ()
    #: 1 for a recursive call, which keeps `saved`; -1 for its return, which restores them.
    depth: int = 0
    saved: Sequence[Register] = ()
    #: The most bytes of stack that a recursive call may take.
    frame: int = 0


@dataclass(frozen=True, slots=True)
class Switch:
    """Takes the edge that has the key: of a "table", a "call" or a "return". Keys rise."""

    kind: str
    key: Register
    edges: list[Edge]


@dataclass(frozen=True, slots=True)
class Barrier:
    """One instruction's use of a block's barrier."""

    #: Each warpgroup has a negative one of its own, for `wgmma.wait_group`.
    number: Register
    count: Register | None = None
    waits: bool = True
    #: Whether all threads of the block must reach this very instruction.
    aligned: bool = False
    #: How votes are counted ("popc", "and" or "or"), each thread's vote, and what takes the result.
    tally: tuple[str, Register, Register | None] | None = None


@dataclass(frozen=True, slots=True)
class ClusterBarrier:
    waits: bool
    releases: bool


@dataclass(frozen=True, slots=True)
class Meeting:
    """A warp's instruction. Threads meet if `kind` and mask agree, even in different places."""

    exchange: str  # The engine's name for what they do.
    kind: tuple[str, ...]
    mask: Register
    offer: Register | None = None
    #: A shuffle's distance and bounds.
    choosers: Sequence[Register] = ()
    result: Register | None = None
    flag: Register | None = None
    reduction: Primitive | None = None


Ending = Jump | Branch | Latch | Exit | Trap | Switch | Barrier | ClusterBarrier | Meeting


@dataclass(slots=True, eq=False)
class Block:
    steps: list[Step] = field(default_factory=list)
    ending: Ending = field(default_factory=Jump)
    successors: list[Block] = field(default_factory=list)
    # These four describe the ending.
    instruction: Instruction | None = None
    reads: set[Register] = field(default_factory=set)
    writes: set[Register] = field(default_factory=set)
    #: The registers that choose where the threads go, or whom they meet.
    decides: set[Register] = field(default_factory=set)
    #: Whether it reads memory that another thread may be expected to change.
    polls: bool = False
    #: The block of lowest rank that has threads runs first, so that laggards catch up.
    rank: int = 0
    live: set[Register] = field(default_factory=set)


class Routine:
    """One function. It exists before it is decoded, so that calls can refer to it."""

    def __init__(self, function: Function, body: list[Instruction]) -> None:
        self.function, self.body = function, body
        self.start = Block()
        self.blocks = [self.start]
        #: By the position in `body` of the label.
        self.labelled: dict[int, Block] = {}
        self.callees: dict[Routine, None] = {}
        #: Which of the program's calls to return to.
        self.link = Register(np.dtype(np.uint32))
        self.carry = Register(np.dtype(bool))
        #: How far apart its local variables are from one depth of recursion to the next.
        self.frame_stride = Register(np.dtype(np.uint64), 0)

    def block_at(self, scope: Scope, label: str) -> Block:
        for outer in scope.chain():
            if label in outer.labels:
                return self.labelled[outer.labels[label]]
        raise Invalid(f"there is no label {label}")


@dataclass(slots=True, eq=False)
class Call:
    instruction: Instruction
    caller: Routine
    #: By address.
    callees: dict[int, Routine]
    switch: Switch
    after: Block
    #: The words that are passed, and those that take the results.
    arguments: list[Register]
    targets: list[Register]
    #: The callees that may enter the caller again.
    recursive: set[Routine] = field(default_factory=set)
