"""Writes the loops: the part of a segment that each sees, and the threads that take it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from ._mappings import Axes, Dealing
from ._source import SourceWriter
from ._tree import TreeNode

#: Up to here a counted loop has constant bounds, so that the arrays it indexes stay in registers.
_MOST_UNROLLED = 32

Term = str | int


@dataclass(frozen=True)
class SegmentWindow:
    """The current tile of a segment, or all of it. An `int` is known to the compiler."""

    segment: str
    count: Term
    start: Term = 0
    most: int | None = None
    #: The thread axes along which `count` differs.
    varies: Axes = frozenset()
    #: The position in it, once a statement has bound the index.
    at: str | None = None

    def bound(self, waits: Axes) -> Term:
        """Return a count that is the same in all threads that wait for each other."""
        return self.most if self.most and self.varies & waits else self.count


@dataclass(frozen=True)
class Scope:
    """What the generated code has at one point."""

    windows: Mapping[str, SegmentWindow] = field(default_factory=dict)
    #: The flag of the threads that have work, where the others go along for a barrier's sake.
    active: str | None = None

    def with_window(self, index: str, window: SegmentWindow) -> Scope:
        return replace(self, windows={**self.windows, index: window})


class Loops:
    def __init__(self, source: SourceWriter, offset: str, fixed: Mapping[str, int]) -> None:
        self._source, self._offset, self._fixed = source, offset, fixed

    @contextlib.contextmanager
    def loop(self, node: TreeNode, place: Scope) -> Iterator[tuple[Scope, str]]:
        """Open a For or a Tile. Gives the place inside, and the number of the iteration."""
        assert node.index
        source, dealing, window = self._source, node.dealing, place.windows[node.index]
        size, waits = node.size or 1, node.waits
        count = _tiles(window.count, size)
        at = source.fresh(f"{node.index}_{'tile' if node.size else 'at'}")
        if node.size and isinstance(count, str):
            count = self._define(f"{node.index}_tiles", count)
        position, stride, tests = self._deal(dealing)
        most = _tiles(window.most, size) if window.most else None
        masked = bool(waits & (window.varies | dealing.axes))
        bound = most if most and window.varies & waits else count
        passes = None
        if isinstance(most, int) and isinstance(stride, int):
            passes = -(-most // stride)
            if node.counter and not waits and passes <= _MOST_UNROLLED:
                bound = most
        exact = isinstance(count, int) and isinstance(stride, int) and count % stride == 0
        with contextlib.ExitStack() as scopes:
            if tests and not masked:
                scopes.enter_context(source.scope(f"if ({' && '.join(tests)})"))
                tests = []
            head = f"for ({self._offset} {{0}} = {{1}}; {{0}} < {bound}; {{0}} += {stride})"
            if dealing.direct or (passes == 1 and dealing.axes):
                source.add(f"const {self._offset} {at} = {position};")
            elif dealing.axes and (masked or (passes and isinstance(bound, int))):
                base = source.fresh(f"{node.index}_base")
                scopes.enter_context(source.scope(head.format(base, 0)))
                source.add(f"const {self._offset} {at} = {base} + {position};")
            else:
                scopes.enter_context(source.scope(head.format(at, position)))
                exact = bound == count
            tests += [] if exact else [f"{at} < {count}"]
            place = scopes.enter_context(self.only(tests, place, masked))
            if node.size:
                inside = f"{at} < {count}" if masked and not exact else None
                window = self._narrow(node, window, at, inside)
            else:
                window = self._bind(node.index, window, at, place)
            yield place.with_window(node.index, window), at

    @contextlib.contextmanager
    def hyperplane(self, node: TreeNode, place: Scope) -> Iterator[Scope]:
        assert node.index
        window, others = place.windows[node.index], [place.windows[i] for i in node.operands]
        steps = " + ".join(str(each.bound(node.waits)) for each in (window, *others))
        plane = self._source.fresh("plane")
        head = f"for ({self._offset} {plane} = 0; {plane} < {steps} - {len(others)}; {plane} += 1)"
        with self._source.scope(head):
            at = self._define(f"{node.index}_at", " - ".join([plane, *(str(w.at) for w in others)]))
            with self.only([f"0 <= {at}", f"{at} < {window.count}"], place, node.waits) as place:
                yield place.with_window(node.index, self._bind(node.index, window, at, place))

    @contextlib.contextmanager
    def only(
        self, tests: list[str], place: Scope, masked: object, origin: str | None = None
    ) -> Iterator[Scope]:
        """Leave out the threads that fail a test: by a branch, or if `masked` by the flag."""
        if not tests:
            yield place
        elif masked:
            active, tests = self._source.fresh("active"), [*filter(None, [place.active]), *tests]
            self._source.add(f"const bool {active} = {' && '.join(tests)};", origin)
            yield replace(place, active=active)
        else:
            with self._source.scope(f"if ({' && '.join(tests)})", origin=origin):
                yield place

    def _deal(self, dealing: Dealing) -> tuple[str, Term, list[str]]:
        """Return a thread's first iteration, the stride, and the tests that it takes part."""
        parts: list[tuple[str, Term]] = []
        tests = []
        for axis, size, dimension in (
            (dealing.block, dealing.blocks, "gridDim"),
            (dealing.thread, dealing.threads, "blockDim"),
        ):
            if axis:
                extent = self._fixed.get(axis, dimension + axis[-2:])
                parts.append((axis, size or extent))
                tests += [f"{axis} < {size}"] if size and size != extent else []
        if len(parts) < 2:
            position, extent = parts[0] if parts else ("0", 1)
            return position, extent, tests
        (block, blocks), (thread, threads) = parts
        stride: Term = f"{self._offset}({blocks}) * {threads}"
        if isinstance(blocks, int) and isinstance(threads, int):
            stride = blocks * threads
        return f"{self._offset}({block}) * {threads} + {thread}", stride, tests

    def _narrow(
        self, node: TreeNode, window: SegmentWindow, tile: str, inside: str | None
    ) -> SegmentWindow:
        """Return the window of one tile. A thread that is not `inside` gets the first."""
        assert node.size
        size = node.size
        skipped = f"{tile} * {size}" if inside is None else f"({inside} ? {tile} * {size} : 0)"
        start = self._define(f"{node.index}_start", _sum(window.start, skipped))
        if isinstance(window.count, int) and window.count % size == 0:
            return SegmentWindow(window.segment, size, start, size)
        left = f"{window.count} - {skipped}"
        count = self._define(f"{node.index}_count", f"::min({self._offset}({size}), {left})")
        varies = window.varies | {axis for axis in [node.dealing.thread] if axis}
        return SegmentWindow(window.segment, count, start, min(size, window.most or size), varies)

    def _bind(self, index: str, window: SegmentWindow, at: str, place: Scope) -> SegmentWindow:
        value = f"{window.segment}[{_sum(window.start, at)}]"
        value = f"{place.active} ? {value} : 0" if place.active else value
        self._source.add(f"const long long {index} = {value};")
        return replace(window, at=at)

    def _define(self, stem: str, value: Term) -> str:
        name = self._source.fresh(stem)
        self._source.add(f"const {self._offset} {name} = {value};")
        return name


def _tiles(count: Term, size: int) -> Term:
    if isinstance(count, int):
        return -(-count // size)
    return count if size == 1 else f"({count} + {size - 1}) / {size}"


def _sum(start: Term, rest: str) -> str:
    return f"{start} + {rest}" if start else rest
