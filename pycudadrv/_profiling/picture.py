"""Lays out a picture of one warp's access: its lanes, and the sectors or banks that they reach."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from ..sim.engine.meter import SPACES, addresses_of
from ..sim.ir.datatypes import Array

_SECTOR, _WORD, _BANKS = 32, 4, 32


class Picture(NamedTuple):
    """Columns are banks, or the sectors that are touched, in the order of their addresses."""

    is_shared: bool
    size: int
    actual: int
    least: int
    #: Each lane that takes part, with its column and where in that it starts, from 0 to 1.
    lanes: list[tuple[int, int, float]]
    #: A bank's words; or the first of each run of `size` bytes that is used of a sector.
    columns: list[list[int]]
    #: The columns before which some sectors are left out.
    gaps: list[int]


def picture(sample: Array, size: int) -> Picture:
    addresses = addresses_of(sample)
    _, actual, least = sample["cost"].item()
    contents: defaultdict[int, set[int]] = defaultdict(set)
    if SPACES[sample["space"]] == "shared":
        for at in addresses.values():
            for word in range(at // _WORD, -(-(at + size) // _WORD)):
                contents[word % _BANKS].add(word)
        lanes = [(lane, at // _WORD % _BANKS, 0.5) for lane, at in addresses.items()]
        banks = [sorted(contents[bank]) for bank in range(_BANKS)]
        return Picture(True, size, actual, least, lanes, banks, [])
    for at in addresses.values():
        contents[at // _SECTOR].add(at % _SECTOR)
    sectors = sorted(contents)
    lanes = [
        (lane, sectors.index(at // _SECTOR), (at % _SECTOR + size / 2) / _SECTOR)
        for lane, at in addresses.items()
    ]
    gaps = [i for i in range(1, len(sectors)) if sectors[i] != sectors[i - 1] + 1]
    return Picture(False, size, actual, least, lanes, [sorted(contents[s]) for s in sectors], gaps)
