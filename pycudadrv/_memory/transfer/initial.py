"""Gives a new buffer its contents. No earlier work concerns it, so this waits for no stream."""

from __future__ import annotations

from ..._native import Region
from ..._runtime import callbacks
from ..._runtime.streams import Stream
from ..._runtime.work import Work
from .. import mapped
from ..host import UPLOAD, Array, Range, element_type
from . import blocking, queued, staging


def _setup(region: Region) -> Stream | None:
    """Return the stream that does it, or None on the simulator, where it is done at once."""
    context = region.memory.context
    callbacks.forbid()
    context.refuse_in_capture("filling a new buffer without stream=", theirs=True)
    return context.setup() if context.backend.native else None


def _finish(region: Region) -> None:
    if region.memory.context.readers:  # Another GPU's streams do not follow it.
        region.memory.context.finish_setup()


def zero(region: Region) -> None:
    memory, arguments = region.memory, (region.address, b"\0", region.length)
    if region.length and (setup := _setup(region)):
        setup.submit(Work(memory.backend.fill, arguments, [memory]))
        _finish(region)
    elif region.length:
        memory.backend.fill(*arguments, None)


def upload(region: Region, array: Array) -> bool:
    """Return False, with nothing done, if queued work may still be writing the array."""
    context, host = region.memory.context, Range(array, 0, array.size)
    backend, setup, size = context.backend, _setup(region), region.length
    if not size or mapped.any_registered() or queued.awaits_download(context, host):
        return False
    is_plain = array.flags.c_contiguous and array.dtype is region.dtype
    if backend.is_pinned(array) if is_plain else mapped.is_reached(array, context):
        return False
    if not setup:
        packed = array.astype(element_type(array.dtype), order="C", copy=False)
        backend.upload(region.address, packed.reshape(-1).view("u1"), None)
        return True
    if data := size >= blocking.PUMPED_BYTES and staging.bytes_of(host):
        context.finish_setup()  # It may still be filling the block for an earlier buffer.
        if staging.pump(UPLOAD, context, region.address, data, 1 + is_plain, is_new=True):
            return True
    queued.send_now(setup, region, host)
    _finish(region)
    return True
