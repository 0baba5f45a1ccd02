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

from ..errors import IllegalStateException


class Work(NamedTuple):
    action: Callable[[], object]
    is_callback: bool = False


class Task:
    def __init__(self, work: Work, after: Iterable[Task | None]) -> None:
        self.work: Work | None = work
        self.done = False
        self.after: list[Task] = [task for task in after if task and not task.done]
        self.time = 0.0
        # Not an Event: a finalizer could set that while its own thread holds the Event's lock.
        self._unfinished = threading.Lock()
        self._unfinished.acquire()

    def is_ready(self) -> bool:
        return all(task.done for task in self.after)

    def finish(self) -> None:
        self.work, self.after, self.time, self.done = None, [], time.perf_counter(), True
        self._unfinished.release()

    def wait(self, seconds: float) -> bool:
        if not self.done and self._unfinished.acquire(timeout=seconds):
            self._unfinished.release()
        return self.done


class Tasks:
    """No method takes a lock, because finalizers call them."""

    def __init__(self) -> None:
        self._waiting: dict[Task, bool] = {}
        #: Of work that its caller had left behind, for the next wait to raise.
        self.errors: deque[BaseException] = deque()
        #: Whether a fork has left work without the threads that would finish it.
        self.stranded = False

    def check(self) -> None:
        if self.stranded:
            raise IllegalStateException(
                "the simulator was busy when this process was forked, and does not work in the "
                "child; start workers with multiprocessing's 'spawn' method"
            )

    def start(self, task: Task) -> None:
        """Run a task here and let it raise, if it is ready; or else leave it for later."""
        assert task.work
        self.check()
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
            task.finish()

    def _advance(self) -> None:
        moved = True
        while moved:
            moved = False
            for task in tuple(self._waiting):
                work = task.work
                if not (work and task.is_ready() and self._waiting.pop(task, False)):
                    continue
                if work.is_callback:
                    try:
                        threading.Thread(target=self._call, args=[task], daemon=True).start()
                    except RuntimeError:  # From Python 3.12, no thread starts during the exit.
                        self._run(task)
                        moved = True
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
        self.check()
        end = time.monotonic() + timeout
        if not all(task.wait(max(0, end - time.monotonic())) for task in tasks if task):
            return False
        if self.errors:
            raise self.errors.popleft()
        return True
