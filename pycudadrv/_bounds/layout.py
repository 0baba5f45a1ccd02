"""What checked kernels and the host agree on: the hidden parameter, tags and reports."""

from __future__ import annotations

import struct
from typing import NamedTuple

import numpy as np

#: The hidden parameter starts with the address of the reports, and the kernel's part of their keys.
HEADER = struct.Struct("2Q")
#: A slot follows for each array: its address, length, tag and, for a table, the address of its
#: directory, which has a slot for each entry.
SLOT = struct.Struct("4Q")
#: The length of an array that is not known, and what is left of it in 32 bits.
UNBOUNDED, UNBOUNDED_IN_A_WINDOW = (1 << 62) - 1, (1 << 32) - 1
UNKNOWN_SLOT = SLOT.pack(0, UNBOUNDED, 0, 0)

# A tag says which array was meant. From the lowest bit: its number, how many tables led to it, its
# position in the last of them, and the size of its elements.
DEPTH_SHIFT, ENTRY_SHIFT, ITEM_SHIFT = 16, 20, 46
#: Numbers below this are slots, and those from here count the kernel's variables.
FIRST_VARIABLE = 1 << 12
NULL_POINTER = (1 << DEPTH_SHIFT) - 1

# A report's key is the number of the array, of the site and of the kernel.
SITE_SHIFT, KERNEL_SHIFT = 16, 40
#: A thread ends after this many bad accesses, since a loop that reads zeros may never end.
MOST_OF_A_THREAD = 1 << 16

#: All bad accesses with one key. It describes the one that was nearest to the array.
REPORT = np.dtype(
    [
        *((name, "u8") for name in ("key", "count", "nearness", "length", "tag")),
        ("offset", "i8"),
        *((name, "u4") for name in ("lock", "size")),
        *((name, "u4", 3) for name in ("block", "thread")),
    ]
)
REPORTS = np.dtype(
    [
        ("alarm", "u8"),  # The address of a word of host memory, which is set after a report.
        ("unlisted", "u8"),  # The accesses for which no report was left.
        ("ended", "u8"),  # Threads.
        ("reports", REPORT, 16),
    ]
)


class Checked(NamedTuple):
    """What the host must know of a rewritten kernel. It is plain data, for the cache."""

    #: The symbol of the kernel's checked twin, which has the hidden parameter.
    twin: str
    #: For each slot: the position of its argument, and the offset of its pointer in that.
    slots: list[tuple[int, int]]
    variables: list[str]
    #: The place, the verb and the size of an element, for each group of accesses.
    sites: list[tuple[str, str, int]]
    #: Counts of instructions: all accesses; those of unknown origin; those of a kind that has no
    #: check; and for each slot, those that only it bounds.
    accesses: int
    unknown: int
    unsupported: int
    by_slot: list[int]
    is_recursive: bool


CHECKED_AS_JSON = tuple[
    str,
    list[tuple[int, int]],
    list[str],
    list[tuple[str, str, int]],
    int,
    int,
    int,
    list[int],
    bool,
]


def hidden_size(slots: int) -> int:
    """Return the bytes up to the end of that many slots, which is where the next one starts."""
    return HEADER.size + slots * SLOT.size


def item_tag(item_size: int) -> int:
    return 0 if item_size >> 64 - ITEM_SHIFT else item_size << ITEM_SHIFT
