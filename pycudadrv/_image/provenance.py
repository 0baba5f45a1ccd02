"""What a value may point to, and what arithmetic makes of that.

PTX gives pointers and integers one type, so the base of a sum has to be told from its offset. A
value is the set of all that it may be, each with a rank, and in a sum the higher rank is the base.
"""

from __future__ import annotations

from collections.abc import Callable
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

#: The spaces whose addresses fit in 32 bits, and whose contents a kernel makes by itself.
WINDOWS = ("shared", "local", "param")
_MOST_OFFSETS = 4  # A pointer that steps through an array would gain them without end.
_remembered = lru_cache(1024)  # Unrolled code asks the same again and again.


class Origin(NamedTuple):
    """What an address was made from."""

    #: "argument"; one of `WINDOWS`, or "global", for a variable; "heap"; "foreign" for the
    #: result of a function whose code is missing; or "unknown".
    kind: str
    name: str = ""
    #: An argument's position. It also tells apart variables of one name.
    number: int = 0
    #: Where the 8-byte word lies in its argument. None stands for any of them.
    word: int | None = 0
    #: Whether the address was read from the memory that this leads to, in any number of steps.
    loaded: bool = False

    @property
    def is_one_value(self) -> bool:
        is_any = self.kind in ("heap", "foreign", "unknown")
        return not (self.loaded or is_any) and self.word is not None


class Rank(IntEnum):
    # The first two only record what went into the value, in case its base is taken away again.
    SUBTRACTED = 0
    ADDED = 1
    NUMBER = 2
    PIECE = 3  # Some of a pointer's bits, or a multiple of it.
    STORED_PIECE = 4  # In memory, where a wide load joins it to its neighbours.
    QUOTIENT = 5  # Multiplying it again is a way to align a pointer.
    POSSIBLE = 6  # A whole word, which may be a pointer or an integer.
    CERTAIN = 7


class Source(NamedTuple):
    rank: Rank
    origin: Origin
    #: From the start of a variable, if known. An argument has 0 until anything is done to it.
    offset: int | None = None


Value = frozenset[Source]
Rule = Callable[..., Value]

UNKNOWN, HEAP = Origin("unknown"), Origin("heap")
_PLAIN = Source(Rank.NUMBER, UNKNOWN)
NUMBER: Value = frozenset([_PLAIN])
#: Of a register that no value has reached yet.
NOTHING: Value = frozenset()


def pointer(origin: Origin, rank: Rank = Rank.CERTAIN, offset: int | None = None) -> Value:
    return frozenset([Source(rank, origin, offset)])


def bases(value: Value) -> set[Origin]:
    return {each.origin for each in value if each.rank >= Rank.POSSIBLE}


def joined(old: Value, new: Value) -> Value:
    """Return both, with so few offsets that a loop's values soon stop changing."""
    both = old | new
    if not (exact := [each for each in both if each.offset is not None]):
        return both
    if sum(each.origin.kind != "argument" for each in exact) > _MOST_OFFSETS:
        return mixed(both)
    return both - {each for each in exact if Source(each.rank, each.origin) in both}


def _reranked(ranks: dict[Rank, Rank], *, only_moves: bool = False) -> Callable[[Value], Value]:
    """With `only_moves`, bits are cut or joined, but not changed. An address in a window fits."""

    def changed(each: Source) -> Source:
        if each.rank not in ranks or (only_moves and each.origin.kind in WINDOWS):
            return each
        is_kept = only_moves and each.origin.kind == "argument"
        return Source(ranks[each.rank], each.origin, each.offset if is_kept else None)

    return _remembered(lambda value: frozenset(map(changed, value)))


def _whole(rank: Rank) -> dict[Rank, Rank]:
    return {Rank.POSSIBLE: rank, Rank.CERTAIN: rank}


def _partial(rank: Rank) -> dict[Rank, Rank]:
    return {Rank.PIECE: rank, Rank.QUOTIENT: rank}


narrowed = _reranked(_whole(Rank.PIECE) | {Rank.STORED_PIECE: Rank.PIECE}, only_moves=True)
stored_narrow = _reranked(_whole(Rank.STORED_PIECE) | _partial(Rank.STORED_PIECE), only_moves=True)
loaded_wide = _reranked({Rank.STORED_PIECE: Rank.POSSIBLE}, only_moves=True)
packed = _reranked(_partial(Rank.POSSIBLE))
scaled = _reranked(_whole(Rank.PIECE) | {Rank.QUOTIENT: Rank.POSSIBLE})
#: By 32 bits or more, which puts a pointer's upper half in its place.
scaled_far = _reranked(_whole(Rank.PIECE) | _partial(Rank.POSSIBLE))
divided = _reranked(_whole(Rank.QUOTIENT))
#: Shifting left and then right is a way to strip a tag from a pointer.
shifted_right = _reranked(_whole(Rank.QUOTIENT) | {Rank.PIECE: Rank.POSSIBLE})


@_remembered
def as_address(value: Value) -> Value:
    return frozenset(
        each._replace(rank=Rank.CERTAIN) if each.rank is Rank.POSSIBLE else each for each in value
    )


def either(*values: Value) -> Value:
    return NOTHING.union(*values)


@_remembered
def mixed(*values: Value) -> Value:
    """Return what an operation on bits gives: any of the operands, at any offset."""
    return frozenset(Source(each.rank, each.origin) for each in either(*values))


def as_last_resort(value: Value) -> Value:
    """Return the bases of an address that has no whole pointer in it."""
    found = {Source(Rank.POSSIBLE, each.origin) for each in value if each.rank > Rank.NUMBER}
    return frozenset(found or {Source(Rank.POSSIBLE, each.origin) for each in value})


@_remembered
def moved(step: int, value: Value) -> Value:
    """Return the value plus a constant."""
    if not step:
        return value
    return frozenset(
        Source(rank, origin, None if offset is None or origin.kind == "argument" else offset + step)
        for rank, origin, offset in value
    )


@_remembered
def added(a: Value, b: Value) -> Value:
    return _share_of_sum(a, b) | _share_of_sum(b, a) if a and b else NOTHING


def _share_of_sum(own: Value, other: Value) -> Value:
    least = min((each.rank for each in other if each.rank >= Rank.NUMBER), default=Rank.NUMBER)
    # In p + (q - p), the base is q.
    cancels = not bases(other).isdisjoint(e.origin for e in own if e.rank is Rank.SUBTRACTED)
    found = set()
    for rank, origin, _ in own:
        if rank < Rank.NUMBER or rank >= least or (cancels and rank is Rank.POSSIBLE):
            found.add(Source(rank, origin))
        elif rank is Rank.POSSIBLE:
            found.add(Source(Rank.ADDED, origin))
    return frozenset(found)


@_remembered
def subtracted(a: Value, b: Value) -> Value:
    if not (a and b):
        return NOTHING
    taken = {each.origin for each in b if each.rank >= Rank.NUMBER}
    ranks = {each.rank for each in b if each.rank >= Rank.NUMBER}
    found = {Source(Rank.SUBTRACTED, origin) for origin in bases(b)}
    for rank, origin, _ in a:
        # Of 32-bit halves too, since a difference that is cut to an int is computed from those.
        alike = {Rank.POSSIBLE, Rank.CERTAIN} if rank >= Rank.POSSIBLE else {rank}
        if rank > Rank.NUMBER and taken == {origin} and origin.is_one_value and ranks <= alike:
            found.add(_PLAIN)
        elif rank is Rank.CERTAIN and ranks == {Rank.CERTAIN}:
            found.add(Source(Rank.POSSIBLE, origin))  # A distance, which another pointer outranks.
        else:
            found.add(Source(rank, origin))
    if bases(a) & bases(b):  # In (p + q) - p and p - (p - q), the base is q.
        hidden = [e for e in a if e.rank is Rank.ADDED] + [
            e for e in b if e.rank is Rank.SUBTRACTED
        ]
        found |= {Source(Rank.POSSIBLE, each.origin) for each in hidden}
    return frozenset(found)
