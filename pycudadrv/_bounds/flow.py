"""Where the branches in a list of statements lead."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from .code import NAME, Statement


class Flow:
    def __init__(self, statements: Sequence[Statement]) -> None:
        self._statements = statements
        self._places = {each.label: at for at, each in enumerate(statements) if each.label}
        #: The positions of the branches to each label, in order. A table counts as lying outside.
        self.sources = defaultdict[str, list[int]](list)
        for at, each in enumerate(statements):
            if each.is_branch:
                self.sources[each.operands].append(at)
            elif each.name.startswith(".branchtargets"):
                for label in NAME.findall(each.name):
                    self.sources[label].insert(0, -1)

    def is_entered_within(self, label: str, start: int, end: int) -> bool:
        """Return whether all branches to the label lie from `start` to `end`."""
        sources = self.sources[label]
        return not sources or (start <= sources[0] and sources[-1] <= end)

    def loop_end(self, label: str) -> int | None:
        """Return the last branch back to the label, if the code between has no other way in."""
        start, sources = self._places[label], self.sources[label]
        if not sources or sources[0] < 0 or (end := sources[-1]) < start:
            return None
        inside = (each.label for each in self._statements[start + 1 : end] if each.label)
        return end if all(self.is_entered_within(each, start, end) for each in inside) else None

    def innermost_loops(self) -> Iterator[tuple[int, int]]:
        """Yield the positions of the label, and of the only branch back, of each such loop."""
        last = -1
        for end, each in enumerate(self._statements):
            if each.is_branch and (start := self._places.get(each.operands, end)) < end:
                if start > last and self.loop_end(each.operands) == end:
                    yield start, end
                last = end
