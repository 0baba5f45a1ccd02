"""Registers, and the operations that one instruction comes to."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..._bounds import wording
from .datatypes import Array, DType

#: Special registers that PTX lacks: a thread's number within its block; what its own block adds to
#: a shared address; and the bytes of a parameter from the register's constant on, where its
#: position follows the name.
THREAD_NUMBER, OWN_RANK, PARAMETER = "the thread's number", "the rank's windows", "the parameter "


@dataclass(slots=True, eq=False)
class Register:
    dtype: DType
    #: What it holds in all threads, if no instruction writes it.
    constant: int | None = None
    #: What it holds instead, as `engine/special.py` makes that from the launch and the constant.
    special: str = ""
    #: For one of the two words of a .b128 register: that, and the word's position.
    word_of: tuple[Register, int] | None = None


class Primitive(NamedTuple):
    """Something that the engine computes: its name there, and the types that it takes and gives."""

    name: str
    kind: str
    result: str
    rounding: str = "rn"
    options: tuple[str, ...] = ()


class Compute(NamedTuple):
    primitive: Primitive
    target: Register
    sources: tuple[Register, ...]


class Address(NamedTuple):
    """A generic address: a register plus an offset, cut to 32 bits if it `wraps`, plus a bias."""

    register: Register
    offset: int = 0
    wraps: bool = False
    bias: int = 0


class Atomic(NamedTuple):
    """Each takes an operand, the value in memory, and for a compare-and-swap the new value."""

    in_shared: Primitive
    elsewhere: Primitive


class MachineAccess(NamedTuple):
    """How a GPU makes an access, where a profile could not tell that from the access itself."""

    #: The bytes that each thread asks for, if they are others; 0 if it is not counted.
    size: int | None = None
    #: Whether it is a further part of the request before it.
    continues: bool = False
    #: Where a copy that bypasses the L1 cache goes.
    destination: Address | None = None
    #: Threads that have 0 here ask for nothing.
    length: Register | None = None


@dataclass(slots=True, eq=False)
class Access:
    """What one instruction does to memory. Its addresses are generic, and of dtype int64."""

    verb: str  # "read", "write", "exchange" or "atomic update"
    space: str
    dtype: DType
    count: int = 1
    order: str = "weak"  # PTX's word for it, or "mbarrier".
    scope: str = "device"  # Or "block" or "cluster".
    uncached: bool = False
    #: Or "small" for `cp.async`, "bulk", "tensor", "remote" for `st.async`, or "wgmma".
    asynchronous: str = ""
    #: What each element is loaded into or stored from, and the register's first byte that is.
    registers: Sequence[Register | None] = ()
    skip: int = 0
    #: What holds the value that a compare-and-swap expects.
    expected: Sequence[Register | None] = ()
    #: Whether its space is the whole cluster's shared memory.
    peers: bool = False
    request: MachineAccess = MachineAccess()  # noqa: RUF009

    @property
    def size(self) -> int:
        return self.dtype.itemsize * self.count

    @property
    def shift(self) -> int:
        """Turns a byte's offset into an element's index."""
        return self.dtype.itemsize.bit_length() - 1

    @property
    def strong(self) -> bool:
        """Whether it is volatile or atomic."""
        return self.order != "weak"

    @property
    def reaches_peers(self) -> bool:
        return self.peers or self.space == "generic"

    @property
    def acquires(self) -> bool:
        return self.order in ("acquire", "acq_rel")

    @property
    def releases(self) -> bool:
        return self.order in ("release", "acq_rel")

    def __str__(self) -> str:
        return wording.access(self.verb, self.size)


class Transfer(NamedTuple):
    """A load into `results`, a store of `sources`, or an atomic update with both."""

    access: Access
    address: Address
    sources: Sequence[Register] = ()
    results: Sequence[Register | None] = ()
    atomic: Atomic | None = None


class Callback(NamedTuple):
    """A function of a frame, for what is rare. One that `notifies` runs only for an observer."""

    run: Callable[[Any], None]
    notifies: bool = False
    #: What a profile counts it as.
    transfer: Transfer | None = None


Operation = Compute | Transfer | Callback


class Term(NamedTuple):
    """An operand of a matrix product, as observers see it."""

    registers: Sequence[Register | None]
    #: Of a register in bytes, and of an element in bits.
    size: int
    width: int
    #: Turns a row of elements for each thread into matrices.
    gather: Callable[[Array], Array]
