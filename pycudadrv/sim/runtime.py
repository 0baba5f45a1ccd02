"""The functions that the driver supplies to kernels: printf, assert, malloc and free."""

from __future__ import annotations

import sys
from collections.abc import Callable

import numpy as np

from ..errors import AssertCudaException, IllegalAddressCudaException, OutOfMemoryCudaException
from . import access, calls, printf
from .datatypes import spread
from .faults import Fault, Invalid, whereabouts
from .frame import Action, Frame
from .limits import MALLOC_HEAP_SIZE
from .op import Op

_BYTE = access.Access("read", "generic", np.dtype(np.uint8))


class _Thread:
    """One thread's view of memory."""

    def __init__(self, frame: Frame, position: int) -> None:
        self.wave, self.lane = frame.wave, frame.lanes.item(position)
        self._frame = Frame(frame.wave, frame.lanes[position : position + 1])

    def read(self, address: int, size: int) -> int:
        how = access.Access("read", "generic", np.dtype(f"u{size}"))
        wrapped = np.array([address % (1 << 64)], np.uint64).view(np.int64)
        (value,) = access.load(self._frame, how, wrapped)
        return int(value.item())

    def string(self, address: int, most: int | None = None) -> bytes:
        """Read up to a NUL, or `most` bytes. Running off the end is a fault like any other."""
        if most == 0:
            return b""
        region, start = access.bytes_at(self._frame, _BYTE, address)
        room = region.base + region.size - address
        text = bytes(region.data[start : start + min(room, most or room, printf.LONGEST)])
        text, nul, _ = text.partition(b"\0")
        if not nul and len(text) == room and room != most:
            self.read(address + room, 1)
        return text


def _each_thread(count: int, function: Callable[..., int]) -> Callable[[Op], Action]:
    """Decode a call of `function(thread, *arguments)`."""

    def decode(op: Op) -> Action:
        op.flag("uni")
        results, name, arguments = calls.parts(op)
        readers = [read for argument in arguments for read in calls.readers(op, argument)]
        writers = [write for result in results for write in calls.writers(op, result)]
        if calls.widths(op, arguments) != [1] * count or calls.widths(op, results) not in ([], [1]):
            raise Invalid(f"{name.name} takes {count} arguments, and each has at most 64 bits")

        def run(frame: Frame) -> None:
            columns = [spread(read(frame), len(frame.lanes)).tolist() for read in readers]
            returned = [
                function(_Thread(frame, position), *values)
                for position, values in enumerate(zip(*columns, strict=True))
            ]
            frame.wave.launch.effects += 1
            for write in writers:
                write(frame, np.array(returned, np.int64))

        return run

    return decode


def _vprintf(thread: _Thread, template: int, arguments: int) -> int:
    if not template:
        return -1
    text, count = printf.render(thread.string(template), arguments, thread.read, thread.string)
    print(text.decode(errors="replace"), end="", flush=True)
    return count


def _assert_fail(thread: _Thread, test: int, file: int, line: int, function: int, _: int) -> int:
    test_text, file_name, function_name = (
        thread.string(address).decode(errors="replace") for address in (test, file, function)
    )
    block, index = (
        ",".join(map(str, place(thread.lane)))
        for place in (thread.wave.block_index, thread.wave.thread_index)
    )
    place = f"{file_name}:{line & 0xFFFFFFFF}"
    print(
        f"{place}: {function_name}: block: [{block}], thread: [{index}] "
        f"Assertion `{test_text}` failed.",
        file=sys.stderr,
    )
    what = f"the assertion `{test_text}` at {place} failed"
    raise Fault(AssertCudaException, thread.lane, what, "check the kernel's input")


def _malloc(thread: _Thread, size: int) -> int:
    launch = thread.wave.launch
    try:
        return launch.memory.malloc(size, launch.limits[MALLOC_HEAP_SIZE])
    except OutOfMemoryCudaException:
        return 0


def _free(thread: _Thread, address: int) -> int:
    if address and not thread.wave.launch.memory.release(address):
        raise Fault(
            IllegalAddressCudaException,
            thread.lane,
            "free() of an address that malloc() did not return, or that is already freed",
            "free each allocation once",
            whereabouts(thread.wave, thread.lane, address, 0),
        )
    return 0


BUILT_IN = {
    "vprintf": _each_thread(2, _vprintf),
    "__assertfail": _each_thread(5, _assert_fail),
    "malloc": _each_thread(1, _malloc),
    "free": _each_thread(1, _free),
}
