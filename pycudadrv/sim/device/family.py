"""Finds races among a grid and the work that it and its descendants queue.

To the host's streams they are all one piece of work. Among themselves they are ordered by their own
streams and events, and a child sees of its parent only what the launching thread had seen.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from ..checks.findings import Findings
from ..checks.footprints import Comparison, Footprint, Footprints, Trace
from ..checks.history import History
from ..checks.records import THREAD, Kind
from ..checks.timeline import Line, Moment
from ..checks.traffic import Check, Traffic
from ..engine._loop import TIME_SHIFT
from ..ir.datatypes import Array
from ..memory.regions import Region
from .nested import Stream, Work

# Work is held against this many ancestors, and in each buffer against this many other rivals.
_NEAREST = 16
_RACE = (
    "race with work that a kernel queued; a child sees only what came before its launch, so put "
    "__syncthreads() before that, or use one stream, an event or cudaStreamTailLaunch"
)


class _Ancestor(NamedTuple):
    moment: Moment
    history: History
    #: The node of its knowledge that the launch passed on.
    published: int


@dataclass(eq=False)
class _Unpublished(Trace):
    """What an ancestor did to one buffer that nothing orders before its launch."""

    ancestor: _Ancestor = field(kw_only=True)

    def at(self, kind: Kind, offsets: Array, width: int) -> Array:
        (_, history, node), found = self.ancestor, np.zeros(len(offsets), np.int64)
        for slot in range(2):
            records, which = np.unique(self.records.at(kind, offsets, slot), return_inverse=True)
            seen = [
                record == 0
                or history.knowledge.covers(
                    node, record & THREAD, record >> TIME_SHIFT, read=not kind.writes
                )
                for record in records.tolist()
            ]
            found = np.maximum(found, np.where(seen, 0, records)[which])
        return found


class _Rivals(Footprints):
    #: Those of the work that is running.
    ancestors: Sequence[_Ancestor] = ()

    def unordered(self, region: Region, moment: Moment) -> list[Footprint]:
        return super().unordered(region, moment)[-_NEAREST:] + [
            _Unpublished(
                each.moment,
                records,
                each.history.describer,
                each.history.views,
                None,
                ancestor=each,
            )
            for each in self.ancestors
            if (records := each.history.records.get(region))
        ]


class _Reworded(Findings):
    """Passes races on with advice that a kernel can follow."""

    def __init__(self, findings: Findings) -> None:
        self._findings = findings

    def has(self, *places: str) -> bool:
        return self._findings.has(*places)

    def add(self, places: tuple[str, ...], *lines: str) -> None:
        self._findings.add(places, _RACE, *lines[1:])


class _BothComparisons(Comparison):
    """Holds work against its family, and as a part of the host's launch against other streams."""

    def __init__(self, rivals: _Rivals, moment: Moment, outer: Check) -> None:
        super().__init__(rivals, moment, _Reworded(outer.findings))
        self._outer = outer.comparison

    def before_write(self, region: Region, low: int = 0, high: int = 1 << 62) -> None:
        super().before_write(region, low, high)
        self._outer.before_write(region, low, high)

    def finish(self, work: Sequence[tuple[Region, Footprint]]) -> None:
        super().finish(work)
        moment = self._outer.moment
        self._outer.finish([(region, replace(each, moment=moment)) for region, each in work])


@dataclass(eq=False)
class _Member:
    line: Line
    #: Its start, and later its completion.
    moment: Moment
    ancestors: list[_Ancestor]
    #: The completions of the work that it queued.
    done: list[Moment] = field(default_factory=list)


class Family:
    def __init__(self, traffic: Traffic, outer: Check, root: Work) -> None:
        self._traffic, self._outer, self._rivals = traffic, outer, _Rivals()
        self._lines: WeakKeyDictionary[Stream, Line] = WeakKeyDictionary()
        self._members: WeakKeyDictionary[Work, _Member] = WeakKeyDictionary()
        line = Line(outer.moment.line.name)
        self._members[root] = _Member(line, line.advance([], outer.moment.call), [])

    def begin(self, work: Work) -> Check:
        assert work.parent
        parent, history = self._members[work.parent], work.parent.history
        if work.stream is None:
            line, after, ancestors = parent.line, parent.done, parent.ancestors
            parent.done, work.parent.history = [], None
        else:
            assert history
            for earlier in work.after:
                nodes = np.array([[work.published], [earlier.published]])
                work.published = history.knowledge.join(nodes[0], nodes[1], history.now).item()
            line = self._lines.setdefault(work.stream, Line(work.stream.name))
            after = [parent.moment, *(self._members[each].moment for each in work.after)]
            nearest = _Ancestor(parent.moment, history, work.published)
            ancestors = [nearest, *parent.ancestors[: _NEAREST - 1]]
        moment = line.advance(after, work.origin)
        self._members[work], self._rivals.ancestors = _Member(line, moment, ancestors), ancestors
        check = Check(self._traffic, moment)
        check.findings = self._outer.findings
        check.comparison = _BothComparisons(self._rivals, moment, self._outer)
        return check

    def complete(self, work: Work) -> None:
        member = self._members[work]
        member.moment = member.line.advance(member.done, work.origin)
        member.done, member.ancestors, work.history, work.after = [], [], None, []
        if work.parent:
            self._members[work.parent].done.append(member.moment)
