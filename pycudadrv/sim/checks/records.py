"""The kinds of access that the engine's records tell apart, and which of them conflict."""

from __future__ import annotations

import enum

import numpy as np

from ..engine._loop import TIME_SHIFT, Records
from ..ir.datatypes import Array

THREAD = (1 << TIME_SHIFT) - 1


class Strength(enum.Enum):
    PLAIN = enum.auto()
    #: An asynchronous copy that its thread has not waited for.
    IN_FLIGHT = enum.auto()
    #: The same, of an asynchronous reduction, which is atomic.
    REDUCING = enum.auto()
    #: Volatile, and not known to be a flag.
    VOLATILE = enum.auto()
    #: Atomic within a block, within a cluster, and among all threads.
    BLOCK = enum.auto()
    CLUSTER = enum.auto()
    DEVICE = enum.auto()

    @property
    def is_asynchronous(self) -> bool:
        return self is Strength.IN_FLIGHT or self is Strength.REDUCING


class Kind(int):
    """The number by which the engine knows it."""

    writes: bool
    strength: Strength

    def __new__(cls, writes: bool, strength: Strength) -> Kind:
        kind = super().__new__(cls, 2 * strength.value + writes)
        kind.writes, kind.strength = writes, strength
        return kind


KINDS = [Kind(writes, strength) for strength in Strength for writes in (False, True)]
WRITE, READ = Kind(True, Strength.PLAIN), Kind(False, Strength.PLAIN)


class Conflict(enum.Enum):
    """Between which threads two kinds of access must be ordered."""

    NEVER = enum.auto()
    ACROSS_BLOCKS = enum.auto()
    ACROSS_CLUSTERS = enum.auto()
    ALWAYS = enum.auto()


def conflict(one: Kind, other: Kind) -> Conflict:
    strengths = one.strength, other.strength
    if not (one.writes or other.writes):
        return Conflict.NEVER
    if Strength.PLAIN in strengths or Strength.IN_FLIGHT in strengths:
        return Conflict.ALWAYS
    if Strength.BLOCK in strengths:
        return Conflict.ACROSS_BLOCKS
    if Strength.CLUSTER in strengths:
        return Conflict.ACROSS_CLUSTERS
    atomic = Strength.DEVICE in strengths or Strength.REDUCING in strengths
    return Conflict.NEVER if atomic else Conflict.ALWAYS


def kinds_in(records: Records) -> list[Kind]:
    return [kind for kind in KINDS if records.kinds >> kind & 1]


def last_write(records: Records, offsets: Array) -> Array:
    """Return the newest record of any kind of write, or 0."""
    last = np.zeros_like(offsets)
    for kind in kinds_in(records):
        if kind.writes:
            np.maximum(last, records.at(kind, offsets), out=last)
    return last
