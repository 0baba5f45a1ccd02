"""The address map, and global memory.

Every buffer and variable lies alone in a wide window of addresses. An index that runs off one
therefore hits nothing, where on a GPU it would hit a neighbour, and an address names its owner.
"""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...errors import OutOfMemoryCudaException
from ..ir.datatypes import Array, DType

CAPACITY = 1 << 34
#: What fresh memory holds, so that a kernel cannot rely on zeros.
GARBAGE = 0xCD
#: The mark of a byte whose bits all hold a value.
SET = 0xFF

GLOBAL_BASE, GLOBAL_WINDOW_BITS = 1 << 46, 36
FUNCTION_BASE = 1 << 45
#: Where the other spaces start among generic addresses. Their own addresses fit in 32 bits.
SPACE_BASES = {"shared": 1 << 40, "param": 1 << 42, "local": 1 << 44}
WINDOW_BITS = 20
# Where Linux puts the host's memory, which a kernel may reach by its own address if it is pinned.
_HOST_WINDOWS = frozenset((*range(0x550, 0x800), *range(0xAAA, 0xAAC), 0xFFF))

_EAGER_BYTES = 1 << 30  # Beyond this, pages stay untouched until they are used.
_REMEMBERED_FREES = 4096


def slot_address(slot: int) -> int:
    """Return where a shared, local or parameter variable starts within its space."""
    return (slot + 1 << WINDOW_BITS) + (1 << WINDOW_BITS - 2)


def slot_at(address: int) -> int:
    return (address >> WINDOW_BITS) - 1


class Region:
    """A buffer or a variable. A shared one has a row per block, and a local one per thread."""

    #: The offset of its first valid byte. Only a CPU array may begin within a wide word.
    start = 0

    def __init__(
        self, label: str, space: str, base: int, size: int, rows: int = 1, tracked: bool = False
    ) -> None:
        self.label, self.space, self.base, self.size = label, space, base, size
        self.stride = -(-size // 16) * 16
        self.data: Array = np.empty(rows * self.stride, np.uint8)
        if self.data.size <= _EAGER_BYTES:
            self.data.fill(GARBAGE)
        #: Which bits hold a value; None where that is not checked.
        self.written: Array | None = np.zeros(self.data.size, np.uint8) if tracked else None
        self._views: dict[DType, Array] = {}

    def extent(self) -> tuple[str, int, int]:
        """Return its label, and the address and the number of its valid bytes."""
        return self.label, self.base + self.start, self.size - self.start

    def view(self, dtype: DType) -> Array:
        if dtype not in self._views:
            self._views[dtype] = self.data.view(dtype)
        return self._views[dtype]

    def overwrite(self, address: int, count: int) -> Array:
        """Return bytes for the host to fill, which from now on count as initialised."""
        span = slice(address - self.base, address - self.base + count)
        if self.written is not None:
            self.written[span] = SET
        return self.data[span]


class Part(NamedTuple):
    """The threads that reach one region, as positions in the frame, and their byte offsets."""

    region: Region
    chosen: slice | Array
    offsets: Array


class GlobalMemory:
    """A device's allocations. Addresses are never reused. No method takes a lock."""

    def __init__(self, strict: bool) -> None:
        self.strict = strict
        self.regions: dict[int, Region] = {}
        #: The label, address and size of what was freed last.
        self.freed: deque[tuple[str, int, int]] = deque(maxlen=_REMEMBERED_FREES)
        #: Tells the engine when to look its regions up again.
        self.frees = 0
        self._at_most_used = 0
        self._heap: dict[int, int] = {}
        self._heap_used = 0
        windows = itertools.count(GLOBAL_BASE >> GLOBAL_WINDOW_BITS)
        self._windows = itertools.filterfalse(_HOST_WINDOWS.__contains__, windows)
        self._newest = 0
        #: Replaces the host's addresses of pinned memory with the device's.
        self.translate: Callable[[Array], Array] = np.asarray

    @property
    def used(self) -> int:
        return sum(region.size for region in list(self.regions.values()))

    def _has_room(self, size: int) -> bool:
        # Only a sum stays right under threads and Ctrl-C, so the estimate spares most of them.
        self._at_most_used += size
        if self._at_most_used > CAPACITY:
            self._at_most_used = self.used + size
        return self._at_most_used <= CAPACITY

    def allocate(self, size: int, label: str = "the buffer", space: str = "global") -> Region:
        base = self.new_base()
        try:
            if not self._has_room(size):
                raise MemoryError
            region = Region(label, space, base, size, tracked=self.strict)
        except MemoryError:
            raise OutOfMemoryCudaException(
                f"the simulator has no room for {label} of {size} bytes; use less memory"
            ) from None
        self.place(region)
        return region

    def new_base(self) -> int:
        """Return the middle of a window that has never been used."""
        self._newest = window = next(self._windows)
        return (2 * window + 1) << GLOBAL_WINDOW_BITS - 1

    def place(self, region: Region) -> None:
        self.regions[region.base >> GLOBAL_WINDOW_BITS] = region

    def free(self, address: int) -> None:
        if region := self.regions.pop(address >> GLOBAL_WINDOW_BITS, None):
            self.freed.append(region.extent())
            self.frees += 1

    def malloc(self, size: int, heap_size: int) -> int:
        """Allocate for a kernel; returns 0 when the heap is full."""
        if self._heap_used + size > heap_size:
            return 0
        address = self.allocate(size, "the block from malloc()").base
        self._heap[address] = size
        self._heap_used += size
        return address

    def release(self, address: int) -> bool:
        """Free what `malloc` returned; returns False for any other address."""
        if address not in self._heap:
            return False
        self._heap_used -= self._heap.pop(address)
        self.free(address)
        return True

    def __getitem__(self, address: int) -> Region:
        """Return the allocation that an address from the host, already checked, lies in."""
        return self.regions[address >> GLOBAL_WINDOW_BITS]

    def find(self, address: int) -> Region | None:
        return self.regions.get(address >> GLOBAL_WINDOW_BITS)

    def was_freed(self, address: int) -> bool:
        window = address >> GLOBAL_WINDOW_BITS
        was_used = address >= GLOBAL_BASE and window <= self._newest and window not in _HOST_WINDOWS
        return was_used and window not in self.regions
