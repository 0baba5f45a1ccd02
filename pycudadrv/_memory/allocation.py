"""Where a buffer's memory comes from: the device, its pool, another library or another process."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from .._backend.protocol import Owned
from .._launch.elements import ANY as ANY_ELEMENT
from .._native import BlockCache, Region
from .._runtime.context import Context
from .._runtime.resources import Asset, Lease
from .._runtime.streams import Stream
from .._runtime.work import Work
from ..errors import IllegalArgumentException, IllegalStateException

BUFFER_CLOSED = "the buffer is closed, or is a view of one that is; allocate another"


class Memory(Asset):
    """What a region can lie in."""

    #: For another library's memory, the stream that it names.
    producer: int | None = None
    #: The handle of a stream on which its library orders its reuse, so that work need not keep it.
    trusted = 0

    def export(self) -> None:
        """Note that others may queue work on this that we never see."""
        self.exported, self.blocks, self.recyclable = True, True, False


class Plain(Memory):
    def release(self) -> None:
        if self.handle and self.backend.alive:
            self.backend.free(self.handle, wait=self.blocks)


class Ordered(Memory):
    """Memory that becomes ready in a stream's order. Only the streams that used it hold it up."""

    home: Stream
    streams: dict[Stream, None]

    def __init__(self, home: Stream, free: Callable[[int], None] | None) -> None:
        super().__init__(home.context, free, BUFFER_CLOSED)
        self.home, self.streams, self.recyclable = home, {home: None}, True

    def prepare_release(self) -> bool:
        trusted = self.context.adopted.records(self.trusted) if self.trusted else ()
        busy = [stream for stream in self.streams if stream.busy and stream not in trusted]
        if not (busy or self.blocks):
            return True
        if not self.blocks:
            lease = Lease()
            if all(stream.hold(lease) for stream in busy):
                self.release_after(lease)
                self.streams.clear()
                return False
        self.context.releases.after_work[self] = None
        return False


class Borrowed(Ordered):
    """Another library's memory, which releasing only lets go of."""

    shared = borrowed = True


class Pooled(Ordered):
    """Memory from the stream-ordered pool, to which it returns without a wait if it can."""

    outlives_work = False

    def __init__(self, home: Stream) -> None:
        super().__init__(home, home.backend.free)

    def prepare_release(self) -> bool:
        home = self.home
        try:
            with home.acquire() as stream:
                others = [each for each in self.streams if each is not home]
                captured = home.capture or self.backend.is_capturing(stream)
                if not (self.exported or captured) and all(map(home.follow, others)):
                    self.backend.free_on(self.handle, stream)
                    self.free = None
                    return True
        except IllegalStateException:  # The stream is closed.
            pass
        return super().prepare_release()


def region_of(memory: Memory, address: int, length: int, owner: object = None) -> Region:
    """Return an untyped region. Without an `owner` to keep alive, it owns `memory` itself."""
    region = Region()
    region.memory, region.address, region.length, region.owner = memory, address, length, owner
    region.dtype, region.shape, region.element, region.closed = None, None, ANY_ELEMENT, False
    if owner is None:
        memory.owned_by(region)
    return region


def open_memory(region: Region) -> Memory:
    if region.closed:
        raise IllegalStateException(BUFFER_CLOSED)
    memory: Memory = region.memory
    memory.check()
    return memory


def allocate(context: Context, length: int, stream: Stream | None) -> Region:
    """Return new memory, from the pool if `stream` can order that."""
    backend, action = context.backend, f"allocate {length} bytes"
    if stream:
        with stream.acquire():
            # In a graph, pooled memory would exist only during each replay.
            # A fleeting stream may be gone before it can take the memory back.
            if not (stream.graph() or stream.fleeting) and length and backend.has_pool():
                return _from_pool(stream, length, action)
    region = region_of(memory := Plain(context, None, BUFFER_CLOSED), 0, length)
    if length:  # The driver refuses 0 bytes, but empty arrays are ordinary data.
        context.collect_unasked()
        memory.handle = context.retrying(lambda: backend.allocate(length), action)
        region.address = int(memory.handle)
    return region


def _from_pool(stream: Stream, length: int, action: str) -> Region:
    context, backend = stream.context, stream.backend
    region = region_of(memory := Pooled(stream), 0, length)

    def take(handle: int) -> None:
        memory.handle = backend.allocate_on(length, handle)

    context.releases.poll(2)
    context.retrying(partial(stream.submit, Work(take, (), refusal=_just_captured)), action)
    region.address = int(memory.handle)
    if backend.native and not stream.cache:
        # Another library's stream may be gone by the time that spare blocks would be freed.
        spare_bytes = 0 if stream.borrowed else backend.spare_bytes
        cache = BlockCache(stream, spare_bytes, ANY_ELEMENT, partial(Pooled, stream), Owned)
        stream.cache = stream.cache or cache  # Another thread's may already have spare blocks.
    return region


def _just_captured() -> IllegalStateException:
    return IllegalStateException("another library has just begun to capture the stream; try again")


def export(region: Region) -> tuple[bytes, int]:
    """Return the IPC handle of the allocation that holds `region`, and the offset in it."""
    memory = open_memory(region)
    if isinstance(memory, Pooled) or not region.address:
        raise IllegalArgumentException(
            "an empty buffer, or one from a stream's pool, cannot be shared with another process; "
            "allocate at least a byte, without stream="
        )
    with memory.acquire():
        memory.context.wait(everyone=memory.shared)
        memory.blocks = True  # The driver frees such memory only in its waiting way.
        return memory.backend.export_memory(region.address)
