"""Where a buffer's memory comes from: the device, its pool, or another process."""

from __future__ import annotations

from collections.abc import Callable

from ._backend.protocol import DEFAULT_STREAM
from ._context import Context
from ._host import NUMBERS
from ._launch.bases import Shelf
from ._launch.types import ANY_ELEMENT, element_of
from ._queue import Queue
from ._resources import BUFFER_CLOSED, Memory, Pooled, Resource
from .errors import IllegalArgumentException, IllegalStateException


def allocate(context: Context, length: int, queue: Queue | None, owner: object) -> Memory:
    """Return memory that is released with `owner`, from the pool if `queue` can order that."""
    backend = context.backend
    if queue:
        queue.check()
        if queue.handle == DEFAULT_STREAM:
            context.refuse_default_stream("allocating on the default stream")
        if queue.others_capture():
            raise IllegalStateException(
                "another library is capturing the stream; allocate before its capture begins"
            )
    if not length:  # The driver refuses 0 bytes, but empty arrays are ordinary data.
        return adopt(context, 0, None, owner)
    action = f"allocate {length} bytes"
    # In a graph, pooled memory would exist only during each replay.
    if queue and not queue.capture and (take := context.allocate_on):
        with queue as stream:
            if context.holds:
                context.holds.reap(thorough=False)
            memory = Pooled(queue, context.retrying(lambda: take(length, stream), action))
            queue.queued += 1
            if not (queue.shelf or queue.borrowed):
                shelf = _shelf(context)
                # Another thread may have been quicker, and its shelf must stay: Cython 3.2 frees
                # an attribute's old value, which may switch threads, before it stores the new one.
                queue.shelf = queue.shelf or shelf
        return memory
    return adopt(
        context, context.acquire(lambda: backend.allocate(length), action), backend.free, owner
    )


def _shelf(context: Context) -> Shelf:
    nothing = Memory(context, 0, None, BUFFER_CLOSED)
    nothing.closed = True
    numbers = {dtype: (dtype, dtype.itemsize, element_of(dtype)) for dtype in NUMBERS}
    return Shelf(context, Pooled, ANY_ELEMENT, numbers, nothing)


def adopt(
    context: Context, address: int, free: Callable[[int], None] | None, owner: object
) -> Memory:
    memory = Memory(context, address, free, BUFFER_CLOSED)
    memory.owned_by(owner)
    return memory


def export(memory: Resource, address: int) -> tuple[bytes, int]:
    """Return the IPC handle of the allocation that holds `address`, and the offset in it."""
    if isinstance(memory, Pooled) or not address:
        raise IllegalArgumentException(
            "an empty buffer, or one from a stream's pool, cannot be shared with another process; "
            "allocate at least a byte, without stream="
        )
    with memory:
        memory.context.wait(everyone=memory.shared)
        return memory.context.backend.export_memory(address)
