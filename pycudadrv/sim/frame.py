"""Threads that are at the same instruction, and their registers."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from .datatypes import Array, DType

if TYPE_CHECKING:
    from .wave import Wave


@dataclass(slots=True, eq=False)
class Register:
    dtype: DType
    #: Computes a special register's value for a whole wave.
    initial: Callable[[Wave], Array] | None = None


class Frame(dict[Register, Array]):
    """A cache of the wave's registers for `lanes`, the sorted numbers of some of its threads.

    A value has one element per lane, or a single one for all. Values are never changed in
    place, so they may be shared. Only what is `dirty` when threads part goes back to the wave.
    """

    __slots__ = ("dirty", "lanes", "wave", "where")

    def __init__(self, wave: Wave, lanes: Array) -> None:
        self.wave, self.lanes = wave, lanes
        self.dirty: set[Register] = set()
        first, last = lanes.item(0), lanes.item(-1)
        self.where = slice(first, last + 1) if last - first + 1 == len(lanes) else lanes

    def __missing__(self, register: Register) -> Array:
        home = self.wave.home(register)
        value = self[register] = home if len(home) == 1 else home.take(self.lanes)
        return value

    def flush(self) -> None:
        for register in self.dirty:
            if register in self:
                self.wave.home(register)[self.where] = self[register]
        self.dirty.clear()

    def select(self, chosen: Array) -> Frame:
        """Return a frame of some of the threads, given by a mask."""
        self.flush()
        part = Frame(self.wave, self.lanes[chosen])
        part.update({register: value for register, value in self.items() if len(value) == 1})
        return part

    def partition(self, keys: Array) -> Iterator[tuple[int, Frame]]:
        """Yield each distinct key with the threads that have it."""
        if len(keys) == 1 or keys.min() == keys.max():
            yield keys.item(0), self
        else:
            for key in np.unique(keys).tolist():
                yield key, self.select(keys == key)


def merge(frames: list[Frame]) -> Frame:
    first = frames[0]
    if len(frames) == 1:
        return first
    for frame in frames:
        frame.flush()
    lanes = np.concatenate([frame.lanes for frame in frames])
    lanes.sort(kind="stable")  # Quick on sorted runs.
    merged = Frame(first.wave, lanes)
    for register, value in first.items():
        if len(value) == 1 and all(frame.get(register) is value for frame in frames):
            merged[register] = value
    return merged


Reader = Callable[[Frame], Array]
Writer = Callable[[Frame, Array], None]
Action = Callable[[Frame], None]
