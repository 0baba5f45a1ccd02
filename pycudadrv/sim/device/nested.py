"""The work that kernels queue."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Hashable
from dataclasses import dataclass, field

from ..checks.history import History
from .streams import Action

_HANDLES = itertools.count(0xD0 << 48, 16)


@dataclass(eq=False)
class Stream:
    """One that a kernel uses."""

    name: str
    #: What its next work follows.
    after: list[Work] = field(default_factory=list)


@dataclass(eq=False)
class Runtime:
    """What is kept for a grid's threads while it runs."""

    #: By handle; and those that a block or a thread has without asking.
    streams: dict[Hashable, Stream] = field(default_factory=dict)
    events: dict[int, list[Work]] = field(default_factory=dict)
    #: What each parameter buffer was asked for, by its address.
    buffers: dict[int, tuple[int, ...]] = field(default_factory=dict)
    #: By thread: its last error; and the report of a failed launch that it has not asked about.
    errors: dict[int, int] = field(default_factory=dict)
    unheeded: dict[int, tuple[str, ...]] = field(default_factory=dict)

    @staticmethod
    def new_handle() -> int:
        return next(_HANDLES)


@dataclass(eq=False)
class Work:
    """A grid, a copy or a fill. The host's launch is the one without a parent."""

    action: Action
    parent: Work | None = None
    #: Who queued it, and where. A tail launch has no stream.
    origin: str = ""
    stream: Stream | None = None
    after: list[Work] = field(default_factory=list)
    #: For strict mode: what the thread that queued it knew, and the record of its own run.
    published: int = 0
    history: History | None = None
    children: deque[Work] = field(default_factory=deque)
    tails: deque[Work] = field(default_factory=deque)
    #: How many launches cannot have finished when it starts, and how many need not have.
    held: int = 0
    waiting: int = 0
    runtime: Runtime | None = None
