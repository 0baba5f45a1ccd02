"""Work that runs as soon as what it follows is done.

That is at once, on the caller's thread, unless a callback is in the way. Such work goes to a thread
that serves its stream until the stream has caught up.
"""

from __future__ import annotations

import _thread
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from typing import NamedTuple

from ..._backend.locks import locked
from ..._backend.protocol import FOREVER
from ...errors import IllegalStateException
from ..checks.timeline import Moment

_RECHECK_SECONDS = 0.1


class Work(NamedTuple):
    action: Callable[[Moment | None], object]
    is_callback: bool = False


class Task:
    #: Its place in the order of work, where the strict checks follow that.
    moment: Moment | None = None

    def __init__(self) -> None:
        self.done, self.time = False, time.perf_counter()
        # Not an Event, whose methods Ctrl-C or a finalizer can leave with its inner lock held.
        self.unfinished = threading.Lock()
        self.unfinished.acquire()

    def wait(self, end: float) -> bool:
        # In steps, because a waiter that Ctrl-C stops here does not let the others in.
        while not self.done and (left := end - time.monotonic()) > 0:
            if self.unfinished.acquire(timeout=min(left, _RECHECK_SECONDS)):
                self.unfinished.release()
        return self.done


class Chain:
    """One stream's tasks."""

    def __init__(self) -> None:
        self.last: Task | None = None
        #: What could not run at once, each with its work and the tasks that it follows.
        self.backlog: deque[tuple[Task, Work, list[Task]]] = deque()
        self.serving = threading.RLock()

    def is_busy(self) -> bool:
        return bool(self.last and not self.last.done)


class Tasks:
    def __init__(self) -> None:
        #: Of work that its caller had left behind, for the next wait to raise.
        self.errors: deque[BaseException] = deque()
        #: Whether a fork has left work without the threads that would finish it.
        self.stranded = False
        # Reentrant, because a finalizer may add work. Nobody waits for work while holding it.
        self._adding = threading.RLock()

    def after_fork(self) -> None:
        self._adding = threading.RLock()

    def check(self) -> None:
        if self.stranded:
            raise IllegalStateException(
                "the simulator was busy when this process was forked, and does not work in the "
                "child; start workers with multiprocessing's 'spawn' method"
            )

    def add(
        self,
        chain: Chain,
        work: Work,
        before: Callable[[], list[Task | None]],
        stamp: Callable[[list[Task | None]], Moment] | None,
    ) -> Task:
        """Run the work here and let it raise, if what comes `before` is done; or else later."""
        self.check()
        task, runs_here, served = Task(), False, True

        def enter() -> None:
            nonlocal runs_here, served
            while True:
                last = chain.last
                earlier = before()
                task.moment = stamp(earlier) if stamp else None
                after = [each for each in earlier if each and not each.done]
                entry, deferred = (task, work, after), bool(after or work.is_callback)
                if deferred and not chain.backlog:
                    served = self._start_serving(chain)
                if chain.last is last:  # No finalizer came between.
                    break
            # No call comes before the task has someone to finish it, so neither can Ctrl-C.
            chain.last, runs_here = task, not deferred
            if deferred:
                chain.backlog.append(entry)

        try:
            locked(self._adding, enter)
            if runs_here:
                work.action(task.moment)
                task.time = time.perf_counter()
        finally:
            if runs_here:
                task.done = True
                task.unfinished.release()
        if not served:
            self._serve(chain)
        return task

    def _start_serving(self, chain: Chain) -> bool:
        try:
            _thread.start_new_thread(self._serve, (chain,))  # `Thread.start` takes locks.
        except RuntimeError:  # From Python 3.12, no thread starts during the exit.
            return False
        return True

    def _serve(self, chain: Chain) -> None:
        with chain.serving:
            with self._adding:
                more = bool(chain.backlog)
            while more:
                task = self._run(*chain.backlog[0])
                with self._adding:
                    chain.backlog.popleft()
                    more = bool(chain.backlog)
                    task.time, task.done = time.perf_counter(), True
                task.unfinished.release()

    def _run(self, task: Task, work: Work, after: list[Task]) -> Task:
        for each in after:
            each.wait(FOREVER)
        try:
            work.action(task.moment)
        except Exception as error:
            self.errors.append(error)
        return task

    def wait(self, tasks: Iterable[Task | None], timeout: float) -> bool:
        self.check()
        end = time.monotonic() + timeout
        if not all(task.wait(end) for task in tasks if task):
            return False
        if self.errors:
            raise self.errors.popleft()
        return True
