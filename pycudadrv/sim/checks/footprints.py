"""Finds work on two streams that touches the same bytes, with nothing to order it."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from ..._backend.protocol import View
from ..engine._loop import TIME_SHIFT, Records
from ..ir.datatypes import Array
from ..memory.regions import Region
from .findings import Findings
from .history import Describer, element
from .records import Conflict, Kind, Strength, conflict, kinds_in
from .timeline import ADVICE, Moment

# For each buffer, of work that nobody has waited for. Beyond these the oldest is forgotten.
_MOST_FOOTPRINTS, _MOST_BYTES = 256, 1 << 26
_ATOMIC = (Strength.VOLATILE, Strength.DEVICE)
_EARLY = (
    "a dependent launch may start before the previous kernel ends; put "
    "cudaGridDependencySynchronize() or griddepcontrol.wait before this access"
)


@dataclass(eq=False)
class Span:
    """What a copy or a fill does to one buffer."""

    moment: Moment
    kind: Kind
    low: int
    high: int
    #: For a strided block, which bytes from `low` to `high` it has.
    mask: Array | None = None
    views: Sequence[View] = ()

    @property
    def nbytes(self) -> int:
        return 0 if self.mask is None else self.mask.nbytes

    @property
    def kinds(self) -> Collection[Kind]:
        return (self.kind,)

    @property
    def key(self) -> Hashable:
        return self.kind, self.low, self.high, self.mask is None or hash(self.mask.tobytes())

    def at(self, kind: Kind, offsets: Array, width: int) -> Array:
        touched = (offsets + width > self.low) & (offsets < self.high)
        if self.mask is not None:
            cells = offsets[:, None] - self.low + np.arange(width)
            touched &= self.mask.take(cells, mode="clip").any(axis=1)
        return touched.astype(np.int64)

    def place(self, record: int) -> str:
        return self.moment.call

    def describe(self, record: int) -> str:
        return f"{'write' if self.kind.writes else 'read'} by {self.moment}"


@dataclass(eq=False)
class Trace:
    """What a launch does to one buffer."""

    moment: Moment
    records: Records
    describer: Describer
    views: Sequence[View]
    #: Equal for launches that presumably touch the same bytes.
    key: Hashable

    def __post_init__(self) -> None:
        (self.low, self.high), self.nbytes = self.records.bounds(), self.records.nbytes

    @property
    def kinds(self) -> Collection[Kind]:
        return kinds_in(self.records)

    def at(self, kind: Kind, offsets: Array, width: int) -> Array:
        return self.records.at(kind, offsets)

    def place(self, record: int) -> str:
        return self.describer.site(record).place

    def describe(self, record: int) -> str:
        return f"{self.describer.describe(record)}, in {self.describer.name} from {self.moment}"


Footprint = Span | Trace


def _overlap(old: Footprint, theirs: Kind, new: Footprint, mine: Kind) -> tuple[Array, int]:
    """Return the offsets of the cells that both touch, and the cells' width."""
    low, high = max(old.low, new.low), min(old.high, new.high)
    traces = [(f, kind) for f, kind in ((old, theirs), (new, mine)) if isinstance(f, Trace)]
    if low >= high:
        return np.zeros(0, np.int64), 0
    if not traces:
        spans = [each for each in (old, new) if isinstance(each, Span)]
        masks = [s.mask[low - s.low : high - s.low] for s in spans if s.mask is not None]
        if masks:
            return low + np.flatnonzero(masks[0] & masks[-1]), 1
        return np.array([low]), high - low
    finer, kind = min(traces, key=lambda pair: pair[0].records.grain)
    offsets, width = finer.records.touched(kind), finer.records.grain
    return offsets[
        (old.at(theirs, offsets, width) != 0) & (new.at(mine, offsets, width) != 0)
    ], width


class Footprints:
    """A device's. Finalizers call it too, so it takes no lock, and loops run over copies."""

    def __init__(self) -> None:
        self._pending: dict[Region, dict[Hashable, Footprint]] = {}

    def unordered(self, region: Region, moment: Moment) -> list[Footprint]:
        pending = list(self._pending.get(region, {}).values())
        return [each for each in pending if not moment.is_ordered_with(each.moment)]

    def just_before(self, region: Region, moment: Moment) -> list[Trace]:
        """Return what the stream's previous work has done, if that was a launch."""
        return [
            each
            for each in list(self._pending.get(region, {}).values())
            if isinstance(each, Trace) and each.moment[:2] == (moment.line, moment.number - 1)
        ]

    def add(self, region: Region, new: Footprint) -> None:
        pending, line = self._pending.setdefault(region, {}), new.moment.line
        pending.pop((line, new.key), None)
        pending[line, new.key] = new
        while len(kept := list(pending.items())) > _MOST_FOOTPRINTS or (
            sum(each.nbytes for _, each in kept) > max(_MOST_BYTES, 3 * new.nbytes)
        ):
            own = [key for key, each in kept[:-1] if each.moment.line is line]
            pending.pop(own[0] if own else kept[0][0], None)

    def forget(self, region: Region) -> None:
        self._pending.pop(region, None)

    def forget_waited(self) -> None:
        for region, pending in list(self._pending.items()):
            for key, each in list(pending.items()):
                if each.moment.is_waited_for:
                    pending.pop(key, None)
            if not pending:
                self.forget(region)


class Comparison:
    """Holds one piece of work against what is pending on other streams."""

    def __init__(self, footprints: Footprints, moment: Moment, findings: Findings) -> None:
        self._footprints, self.moment, self._findings = footprints, moment, findings
        #: The offset and the old bytes of what others have written too.
        self._before: dict[Region, tuple[int, Array]] = {}

    def before_write(self, region: Region, low: int = 0, high: int = 1 << 62) -> None:
        if region.space in ("global", "const") and region not in self._before:
            pending = self._footprints.unordered(region, self.moment)
            writers = [each for each in pending if any(kind.writes for kind in each.kinds)]
            low = max(low, min((each.low for each in writers), default=0))
            high = min(high, max((each.high for each in writers), default=0))
            self._before[region] = low, region.data[low:high].copy()

    def overtake(self, work: Sequence[tuple[Region, Trace]], until: int) -> None:
        """Hold what a dependent launch has done `until` its wait against the launch before it."""
        for region, new in work:
            for old in self._footprints.just_before(region, self.moment):
                for theirs, mine in product(old.kinds, new.kinds):
                    if conflict(theirs, mine) is not Conflict.NEVER:
                        offsets, width = _overlap(old, theirs, new, mine)
                        first, second = old.at(theirs, offsets, width), new.at(mine, offsets, width)
                        # Some kernels hand their data over by a flag instead.
                        at = (second >> TIME_SHIFT <= until) & (
                            first >> TIME_SHIFT > old.describer.released
                        )
                        self._report(region, old, new, offsets[at], first[at], second[at], _EARLY)

    def finish(self, work: Sequence[tuple[Region, Footprint]]) -> None:
        """Report and remember what the work has done."""
        rivals = [
            (r, old, new) for r, new in work for old in self._footprints.unordered(r, self.moment)
        ]
        handed = _handed_over(rivals)
        for region, old, new in rivals:
            for theirs, mine in product(old.kinds, new.kinds):
                if conflict(theirs, mine) is not Conflict.NEVER:
                    self._compare(region, old, theirs, new, mine, handed)
        for region, new in work:
            self._footprints.add(region, new)

    def _compare(
        self,
        region: Region,
        old: Footprint,
        theirs: Kind,
        new: Footprint,
        mine: Kind,
        handed: Mapping[Describer, int],
    ) -> None:
        offsets, width = _overlap(old, theirs, new, mine)
        if len(offsets) and theirs.writes and mine.writes and _only_stores(theirs, mine):
            offsets, width = self._changed(region, offsets, width), 1
        first, second = old.at(theirs, offsets, width), new.at(mine, offsets, width)
        racing = np.ones(len(offsets), bool)
        if isinstance(old, Trace) and old.describer in handed:
            racing = (first >> TIME_SHIFT > old.describer.released) | (
                second >> TIME_SHIFT < handed[old.describer]
            )
        what = f"race between streams; {ADVICE}"
        self._report(region, old, new, offsets[racing], first[racing], second[racing], what)

    def _report(
        self,
        region: Region,
        old: Footprint,
        new: Footprint,
        offsets: Array,
        first: Array,
        second: Array,
        what: str,
    ) -> None:
        """`first` and `second` are the two sides' records at those offsets."""
        pairs = first >> TIME_SHIFT << 32 | second >> TIME_SHIFT
        for position in np.unique(pairs, return_index=True)[1].tolist():
            earlier, later = first.item(position), second.item(position)
            if not self._findings.has(*(places := (old.place(earlier), new.place(later)))):
                offset = max(offsets.item(position), old.low, new.low)
                self._findings.add(
                    places,
                    what,
                    element(region, offset, new.views or old.views),
                    new.describe(later),
                    f"is not ordered with the {old.describe(earlier)}",
                )

    def _changed(self, region: Region, offsets: Array, width: int) -> Array:
        """Return a changed byte of each cell that has one. The same value twice is harmless."""
        start, before = self._before.get(region, (0, region.data[:0]))
        changed = start + np.flatnonzero(before != region.data[start : start + len(before)])
        following = np.append(changed, 1 << 62)[np.searchsorted(changed, offsets)]
        return following[following < offsets + width]


def _only_stores(*kinds: Kind) -> bool:
    return all(
        kind.strength in (Strength.PLAIN, Strength.IN_FLIGHT, Strength.VOLATILE) for kind in kinds
    )


def _handed_over(rivals: list[tuple[Region, Footprint, Footprint]]) -> dict[Describer, int]:
    """Return the earlier launches whose flag or lock the new one has read, and when it began to."""
    handed: dict[Describer, int] = {}
    for region, old, new in rivals:
        if not (isinstance(old, Trace) and isinstance(new, Trace) and old.describer.released):
            continue
        for theirs, mine in product(old.kinds, new.kinds):
            flag = theirs.writes and theirs.strength in _ATOMIC and mine.strength is Strength.DEVICE
            if flag and len(_overlap(old, theirs, new, mine)[0]):
                time = new.describer.first_atomic[region.base]
                handed[old.describer] = min(time, handed.get(old.describer, time))
    return handed
