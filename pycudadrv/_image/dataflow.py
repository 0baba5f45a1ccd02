"""Values that only grow, and the work that is done again whenever one of them does."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from . import provenance
from .provenance import NOTHING, Rule, Value

Task = Callable[[], None]


class TooCostly(Exception):
    """The code takes more steps than it was allowed."""


class Node:
    """All that a register, or a word of memory, may ever hold."""

    __slots__ = ("readers", "value")

    def __init__(self, value: Value = NOTHING) -> None:
        self.value = value
        self.readers: list[Task] = []


class Dataflow:
    def __init__(self, allowance: int) -> None:
        #: The steps that are left, which keeps the time in proportion to the code.
        self.allowance = allowance
        self._queue = deque[Task]()
        self._queued = set[Task]()

    def spend(self, steps: int) -> None:
        self.allowance -= steps
        if self.allowance < 0:
            raise TooCostly

    def put(self, node: Node, value: Value) -> None:
        self.spend(1 + len(value))
        if value <= node.value:
            return
        grown = provenance.joined(node.value, value) if node.value else value
        self.spend(len(grown) + len(node.readers))
        if grown != node.value:
            node.value = grown
            for task in node.readers:
                if task not in self._queued:
                    self._queued.add(task)
                    self._queue.append(task)

    def watch(self, nodes: Iterable[Node], task: Task) -> None:
        """Run `task` now, and after each change to one of the nodes."""
        for node in nodes:
            node.readers.append(task)
        task()

    def derive(self, target: Node, rule: Rule, sources: Sequence[Node]) -> Node:
        def update() -> None:
            values = [each.value for each in sources]
            self.spend(sum(map(len, values)))
            self.put(target, rule(*values))

        self.watch(sources, update)
        return target

    def link(self, target: Node, source: Node, rule: Rule = frozenset) -> Node:
        """Let the target hold whatever the source does, or what `rule` makes of that."""
        source.readers.append(task := partial(self._hand_on, target, source, rule))
        if source.value:
            task()
        return target

    def _hand_on(self, target: Node, source: Node, rule: Rule) -> None:
        self.put(target, rule(source.value))

    def settle(self) -> None:
        while self._queue:
            task = self._queue.popleft()
            self._queued.remove(task)
            task()
