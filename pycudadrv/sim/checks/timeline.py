"""Happens-before among streams and the host, as vector clocks."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple


class Line:
    """A stream, or a branch of a graph."""

    def __init__(self, name: str) -> None:
        self.name = name
        #: How much work it has been given, and how much of that the host has waited for.
        self.count = self.waited = 0
        self._clock: dict[Line, int] = {}

    def advance(self, after: Iterable[Moment | None], call: str) -> Moment:
        """Return the moment of new work, which also follows `after`."""
        clock: dict[Line, int] = {}
        for earlier in (self._clock, *(moment.clock for moment in after if moment)):
            for line, count in earlier.items():
                if count > clock.get(line, line.waited):
                    clock[line] = count
        self.count = clock[self] = self.count + 1
        self._clock = clock
        return Moment(self, self.count, clock, call)


class Moment(NamedTuple):
    line: Line
    number: int
    #: How much of each line comes before, leaving out what the host had waited for.
    clock: dict[Line, int]
    #: The call that queued the work.
    call: str

    @property
    def is_waited_for(self) -> bool:
        return self.number <= self.line.waited

    def wait(self) -> None:
        """Note that the host knows this to be done, so that all later work follows it."""
        for line, count in self.clock.items():
            line.waited = max(line.waited, count)

    def is_ordered_with(self, other: Moment) -> bool:
        return (
            other.number <= self.clock.get(other.line, 0)
            or self.number <= other.clock.get(self.line, 0)
            or other.is_waited_for
        )

    def __str__(self) -> str:
        return f"{self.call}, on {self.line.name}"


ADVICE = "record an event on the first stream, and have the second wait_for it"
