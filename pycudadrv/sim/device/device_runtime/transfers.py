"""Allocation, copies and fills."""

from __future__ import annotations

from ...._backend.protocol import Block
from ....errors import CudaError, IllegalAddressCudaException
from ...engine.faults import Fault, whereabouts
from ..heap import free, malloc
from .call import Call, Refused, fields, supplied

_DEVICE_COPIES = (3, 4)  # cudaMemcpyDeviceToDevice and cudaMemcpyDefault.


@supplied("Malloc", 8, 8)
def _malloc(call: Call, result: int, size: int) -> int:
    if not size:
        raise Refused
    if not (address := malloc(call.thread, size)):
        raise Refused(CudaError.MemoryAllocation)
    return call.give(result, 8, address)


@supplied("Free", 8)
def _free(call: Call, address: int) -> int:
    return free(call.thread, address)


def _queue_rows(
    call: Call,
    extent: list[int],
    target: list[int],
    source: list[int] | int,
    stream: int,
) -> int:
    """Queue a copy, or a fill with a byte. A side is its address, pitch and slice's rows."""
    width, height, depth = extent
    if not (width and height and depth):
        return CudaError.Success
    sides = [target, target if isinstance(source, int) else source]
    for address, pitch, rows in sides:
        size = (depth - 1) * rows * pitch + (height - 1) * pitch + width
        region = call.launch.memory.find(address)
        if not (
            region
            and region.space == "global"
            and region.start <= address - region.base <= region.size - size
        ):
            what = f"a queued copy or fill of {size} bytes leaves its buffer in global memory"
            detail = whereabouts(call.thread.wave, call.thread.lane, address, size)
            advice = "check the pointer and the size"
            raise Fault(IllegalAddressCudaException, call.thread.lane, what, advice, detail)
    (to, to_pitch, to_rows), (start, pitch, rows) = sides
    axes = (height, to_pitch, pitch), (depth, to_pitch * to_rows, pitch * rows)
    block = Block(width, tuple(axis for axis in axes if axis[0] > 1))
    if isinstance(source, int):
        # The fills in libcudadevrt.a of CUDA 13.0 and 13.5 never read their value.
        if source & 0xFF and call.work.history:
            call.work.history.findings.add(
                (call.place, "fill"),
                f"{call.launch.program.name}: in a kernel, the CUDA runtime fills with zeros "
                "whatever the value; write other values with a loop or a child kernel",
                str(call),
            )
        return call.queue(call.device.zeroing(to, block), stream)
    return call.queue(call.device.copying(to, start, block), stream)


def _copy_rows(
    call: Call, extent: list[int], target: list[int], source: list[int], kind: int, stream: int
) -> int:
    if kind not in _DEVICE_COPIES:
        raise Refused(CudaError.InvalidMemcpyDirection)
    if extent[0] > min(target[1], source[1]):
        raise Refused(CudaError.InvalidPitchValue)
    return _queue_rows(call, extent, target, source, stream)


@supplied("MemcpyAsync", 8, 8, 8, 4, 8)
def _copy(call: Call, to: int, start: int, size: int, *rest: int) -> int:
    return _copy_2d(call, to, size, start, size, size, 1, *rest)


@supplied("Memcpy2DAsync", 8, 8, 8, 8, 8, 8, 4, 8)
def _copy_2d(call: Call, to: int, to_pitch: int, start: int, pitch: int, *rest: int) -> int:
    width, height, kind, stream = rest
    target, source = [to, to_pitch, height], [start, pitch, height]
    return _copy_rows(call, [width, height, 1], target, source, kind, stream)


@supplied("Memcpy3DAsync", 8, 8)
def _copy_3d(call: Call, parameters: int, stream: int) -> int:
    words = [call.thread.read(parameters + 8 * at, 8) for at in range(19)]
    sides = []
    for array, x, y, z, address, pitch, _, rows in (words[8:16], words[:8]):
        if array:
            raise Refused
        sides.append([address + (z * rows + y) * pitch + x, pitch, rows])
    kind = call.thread.read(parameters + 8 * len(words), 4)
    return _copy_rows(call, words[16:], sides[0], sides[1], kind, stream)


@supplied("MemsetAsync", 8, 4, 8, 8)
def _fill(call: Call, address: int, byte: int, size: int, stream: int) -> int:
    return _fill_2d(call, address, size, byte, size, 1, stream)


@supplied("Memset2DAsync", 8, 8, 4, 8, 8, 8)
def _fill_2d(call: Call, address: int, pitch: int, byte: int, *rest: int) -> int:
    width, height, stream = rest
    if width > pitch:
        raise Refused
    return _queue_rows(call, [width, height, 1], [address, pitch, height], byte, stream)


@supplied("Memset3DAsync", 32, 4, 24, 8)
def _fill_3d(call: Call, pointer: int, byte: int, sizes: int, stream: int) -> int:
    (address, pitch, _, rows), extent = fields(pointer, 64, 4), fields(sizes, 64, 3)
    if extent[0] > pitch:
        raise Refused
    return _queue_rows(call, extent, [address, pitch, rows], byte, stream)
