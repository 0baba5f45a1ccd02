"""Work that runs as soon as what it follows is done.

That is at once, on the caller's thread, unless a callback is in the way. A callback gets a thread
of its own, which then runs whatever was waiting for it.
"""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple


class Work(NamedTuple):
    action: Callable[[], object]
    is_callback: bool = False


class Task:
    def __init__(self, work: Work, after: Iterable[Task | None]) -> None:
        self.work: Work | None = work
        self.done: threading.Event = threading.Event()
        self.after = [task for task in after if task and not task.done.is_set()]
        self.time = 0.0

    def is_ready(self) -> bool:
        return all(task.done.is_set() for task in self.after)


class Tasks:
    """No method takes a lock, because finalizers call them."""

    def __init__(self) -> None:
        self._waiting: dict[Task, bool] = {}
        #: Of work that its caller had left behind, for the next wait to raise.
        self.errors: deque[BaseException] = deque()

    def start(self, task: Task) -> None:
        """Run a task here and let it raise, if it is ready; or else leave it for later."""
        assert task.work
        if task.after or task.work.is_callback:
            self._waiting[task] = True
            if task.is_ready():
                self._advance()
            return
        try:
            self._run(task)
        finally:
            if self._waiting:
                self._advance()

    def _run(self, task: Task) -> None:
        assert task.work
        try:
            task.work.action()
        finally:
            task.work, task.after, task.time = None, [], time.perf_counter()
            task.done.set()

    def _advance(self) -> None:
        moved = True
        while moved:
            moved = False
            for task in tuple(self._waiting):
                work = task.work
                if not (work and task.is_ready() and self._waiting.pop(task, False)):
                    continue
                if work.is_callback:
                    threading.Thread(target=self._call, args=[task], daemon=True).start()
                else:
                    task.work = Work(partial(self._catch, work.action))
                    self._run(task)
                    moved = True

    def _catch(self, action: Callable[[], object]) -> None:
        try:
            action()
        except Exception as error:
            self.errors.append(error)

    def _call(self, task: Task) -> None:
        self._run(task)
        self._advance()

    def wait(self, tasks: Iterable[Task | None], timeout: float) -> bool:
        end = time.monotonic() + timeout
        if not all(task.done.wait(max(0, end - time.monotonic())) for task in tasks if task):
            return False
        if self.errors:
            raise self.errors.popleft()
        return True
