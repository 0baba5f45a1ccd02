"""Handles, and when each kind may be released."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, ClassVar, NoReturn

from . import _callbacks
from ._callbacks import CAUTION
from ._launch.bases import Pinnable, return_pooled
from .errors import IllegalArgumentException, IllegalStateException

if TYPE_CHECKING:
    from ._context import Context
    from ._queue import Queue

BUFFER_CLOSED = "the buffer is closed, or is a view of one that is; allocate another"


class Resource(Pinnable):
    """A handle. `with resource as handle` keeps it valid against a close in another thread.

    There are no locks, so that a finalizer can run anywhere: the counters change between the
    points where the interpreter switches threads.
    """

    #: Whether queued work must finish before the handle is released.
    waits = False
    #: Whether releasing it never blocks, so that any call may do so in passing.
    prompt = False
    #: Whether other libraries or processes may be using it, and whether we gave it to them.
    shared = exported = False
    read_only = False
    #: For another library's memory, the stream that it names.
    producer: int | None = None
    # Not weakref.finalize, whose exit handler fails if a daemon thread is creating more.
    _owners: ClassVar[dict[Resource, weakref.ref[object]]] = {}

    def __init__(
        self, context: Context, handle: int, free: Callable[[int], None] | None, gone: str
    ) -> None:
        self.context, self.handle, self.gone = context, handle, gone
        self._free = [free] if free else []  # Whoever pops it releases the handle.

    def owned_by(self, owner: object) -> None:
        """Release the handle when `owner` is collected, but not at exit."""
        if self._free:
            self._owners[self] = weakref.ref(owner, self._orphaned)

    def _orphaned(self, _: object, exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        if not exiting():
            self._owners.pop(self, None)
            self.release_later()

    def __enter__(self) -> int:
        if CAUTION.count:
            _callbacks.forbid()
        self.users += 1
        if self.closed:
            self.__exit__()
            raise IllegalStateException(self.gone)
        return self.handle

    def __exit__(self, *_: object) -> None:
        self.users -= 1
        if self.closed and not self.users:
            self.release_later()

    def check(self) -> None:
        if self.closed:
            raise IllegalStateException(self.gone)

    def close(self) -> None:
        self.closed = True
        if self.users or not self._free:
            return
        if CAUTION.count and self.context.is_restricted():
            self.release_later()
            return
        if self.waits and self.context.backend.alive:
            try:
                self.context.wait(everyone=self.exported)
            except IllegalStateException:  # Another thread has just begun a capture.
                self.release_later()
                return
        self.release()

    def release_later(self) -> None:
        self.closed = True
        if self._free and not self.users:
            self.context.discard(self)

    def release(self) -> None:
        try:
            free = self._free.pop()
        except IndexError:
            return
        self._owners.pop(self, None)
        self._retire()
        if self.context.backend.alive:
            free(self.handle)

    def _retire(self) -> None:
        """Called once, while the handle is still valid."""


class Memory(Resource):
    """An allocation, a module or anything else that queued work may be using."""

    waits = True

    def release(self) -> None:
        # The driver may wait for the whole device, and a capture may just have begun.
        context = self.context
        context.elsewhere.users += 1
        try:
            if context.captures and context.backend.alive:
                context.postpone(self)
            else:
                super().release()
        finally:
            context.elsewhere.users -= 1


class Borrowed(Memory):
    """Another library's memory, which releasing only lets go of."""

    prompt = shared = True


class Pooled(Memory):
    """Memory from the stream-ordered pool, to which it returns without a wait if it can.

    Allocating is a hot path, so this finalizes itself rather than through `owned_by`.
    """

    prompt, gone = True, BUFFER_CLOSED
    queues: tuple[Queue, ...]

    def __init__(self, queue: Queue, handle: int) -> None:
        self.context = context = queue.context
        self.handle, self.queues, self._free = handle, (queue,), [context.backend.free]

    def close(self) -> None:
        self.closed = True
        if return_pooled(self) or self.users or not self._free:
            return
        home, context = self.queues[0], self.context
        home.users += 1
        try:
            in_order = not (
                home.closed
                or self.exported
                or not context.backend.alive
                or context.is_restricted()
                or home.others_capture()
            ) and all(map(home.follow, self.queues[1:]))
            if in_order and self._free:
                del self._free[0]
                context.free_on(self.handle, home.handle)
        finally:
            home.__exit__()
        if not in_order:
            super().release_later()

    def release_later(self) -> None:
        if _callbacks.may_be_running():
            super().release_later()
        else:
            self.context.quietly(self.close)

    def __del__(self, exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        if self._free and not exiting():
            self.release_later()


def keeping(thing: object, free: Callable[[int], None] | None = None) -> Callable[[int], None]:
    """Return a resource's `free`, such that `thing` lives until the resource is released."""

    def release(handle: int, _kept: object = thing) -> None:
        if free:
            free(handle)

    return release


class Pin:
    """While this lives, a resource is not released, even if it is closed."""

    _resource: Resource | None = None

    def __init__(self, resource: Resource, owner: object) -> None:
        resource.__enter__()
        self._resource, self._owner = resource, owner

    def __del__(self, exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        if self._resource and not exiting():
            self._resource.__exit__()


class Unique:
    """Refuses copying and pickling, which would leave two owners of one handle."""

    __slots__ = ()

    def __reduce__(self) -> NoReturn:
        raise IllegalArgumentException(
            f"a {type(self).__name__} cannot be copied or pickled; create another"
        )
