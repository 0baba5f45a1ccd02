"""Driver handles, and the leases that keep them valid."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

from .._backend.protocol import Backend
from .._native import Handle
from ..errors import IllegalStateException
from . import callbacks


class Lease:
    """While anyone holds this, its resource is not released, even if it is closed.

    Python's reference count does the counting, so that no thread or interrupt can upset it.
    """

    handle = 0
    #: For another library's memory, the array that owns it.
    kept: Any = None

    def __enter__(self) -> int:
        return self.handle

    def __exit__(self, *_: object) -> None:
        """The `with` statement itself has held the lease."""


class Resource(Handle):
    """A handle that queued work does not need, such as an event.

    It is made empty, and `owned_by` something, before its `handle` is created and stored. So there
    is no moment at which Ctrl-C could leave a handle that nothing will release.
    """

    #: Its own hold on itself, which closing drops.
    lease: Lease | None
    #: Whether it must outlive all work that has been queued on its device.
    outlives_work = False
    #: Whether releasing it may wait, so that no finalizer does it.
    blocks = False
    #: Whether others may have queued work on it, on streams that we do not know.
    exported = False
    #: Whether `release` has begun, so that the handle may be gone.
    releasing = False
    #: For memory that becomes ready in a stream's order: that stream. `streams` then has all that
    #: have been ordered after it.
    home: Any = None
    #: What must live until the release, such as the lease of a texture's memory.
    kept: Any = None
    #: What work on this uses through it, such as a texture's memory.
    also_uses: tuple[Resource, ...] = ()

    def __init__(self, context: Any, free: Callable[[int], None] | None, gone: str) -> None:
        self.context, self.free, self.gone = context, free, gone
        self.backend: Backend = context.backend
        self.handle, self.lease = 0, Lease()

    @property
    def closed(self) -> bool:
        return self.lease is None

    def owned_by(self, owner: object) -> None:
        """Close this when `owner` is collected."""
        releases = self.context.releases
        # The later callback runs first. It is a C function, so it cannot be interrupted.
        releases.watched[self] = (
            weakref.ref(owner, releases.finalize),
            weakref.ref(owner, partial(releases.dropped.__setitem__, self)),
        )

    def acquire(self) -> Lease:
        """Return the lease. `with resource.acquire() as handle` holds it for a block."""
        if callbacks.RUNNING:
            callbacks.forbid()
        lease = self.lease
        if lease is None or self.locate:
            self.check()
        assert lease
        lease.handle = self.handle
        return lease

    def check(self) -> None:
        if self.lease is None:
            raise IllegalStateException(self.gone)

    def release_after(self, lease: Lease) -> None:
        """Join the queue of releases when the last holder drops `lease`."""
        releases = self.context.releases
        releases.watched[self] = weakref.ref(lease, partial(releases.unused.__setitem__, self))

    def retire(self) -> None:
        """Refuse all later use."""
        releases, lease = self.context.releases, self.lease
        try:
            if lease:  # Inlined from release_after, whose frame a traceback could keep too.
                arrive = partial(releases.unused.__setitem__, self)
                releases.watched[self] = weakref.ref(lease, arrive)
                self.fast, self.lease = False, None
        finally:
            del lease  # A traceback would otherwise hold it.

    def close(self) -> None:
        """Retire this, and release it now unless it is in use. Failures are raised."""
        blocks = self.blocks
        try:
            self.blocks |= self.outlives_work  # This caller may be made to wait.
            self.retire()
            self.context.releases.settle(self)
        finally:
            self.blocks = blocks or self.exported

    def prepare_release(self) -> bool:
        """Once no lease is left, return whether the handle can go. If not, arrange for later."""
        if self.outlives_work:
            self.context.releases.defer(self)
        return not self.outlives_work

    def release(self) -> None:
        """Destroy the handle. This is called again if Ctrl-C interrupts it."""
        if self.free and self.handle and self.backend.alive:
            self.free(self.handle)
        if self.kept is not None:
            self.backend.let_go(self, "kept")


class Asset(Resource):
    """Anything that queued work may be using: memory, a module, a texture or a graph."""

    outlives_work = True
