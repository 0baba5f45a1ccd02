"""Streams and events."""

from __future__ import annotations

from ....errors import CudaError
from ..nested import Runtime, Stream
from .call import FIRE_AND_FORGET, Call, Refused, supplied

_NON_BLOCKING, _BLOCKING_SYNC, _DISABLE_TIMING = 1, 1, 2


@supplied("StreamCreateWithFlags", 8, 4)
def _create_stream(call: Call, result: int, flags: int) -> int:
    if flags & ~_NON_BLOCKING:
        raise Refused
    call.runtime.streams[handle := Runtime.new_handle()] = Stream("a stream of the kernel's own")
    return call.give(result, 8, handle)


@supplied("StreamDestroy", 8)
def _destroy_stream(call: Call, handle: int) -> int:
    if handle <= FIRE_AND_FORGET:
        raise Refused
    call.stream(handle)
    del call.runtime.streams[handle]
    return CudaError.Success


@supplied("EventCreateWithFlags", 8, 4)
def _create_event(call: Call, result: int, flags: int) -> int:
    if flags & ~_BLOCKING_SYNC != _DISABLE_TIMING:
        raise Refused
    call.runtime.events[handle := Runtime.new_handle()] = []
    return call.give(result, 8, handle)


@supplied("EventDestroy", 8)
def _destroy_event(call: Call, handle: int) -> int:
    call.event(handle)
    del call.runtime.events[handle]
    return CudaError.Success


@supplied("EventRecord", 8, 8)
@supplied("EventRecordWithFlags", 8, 8, 4)
def _record(call: Call, event: int, stream: int, flags: int = 0) -> int:
    call.event(event)[:] = call.stream(stream).after
    return CudaError.Success


@supplied("StreamWaitEvent", 8, 8, 4)
def _wait(call: Call, handle: int, event: int, flags: int) -> int:
    stream = call.stream(handle)
    stream.after = [*dict.fromkeys(stream.after + call.event(event))]
    return CudaError.Success
