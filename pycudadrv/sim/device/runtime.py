"""The functions that the driver supplies to kernels: printf, assert, malloc and the runtime."""

from __future__ import annotations

import sys

from ...errors import AssertCudaException
from ..engine.faults import Fault
from . import device_runtime, heap, printf
from .caller import Caller, each_thread


def _vprintf(thread: Caller, template: int, arguments: int) -> int:
    if not template:
        return -1
    text, count = printf.render(thread.string(template), arguments, thread.read, thread.string)
    print(text.decode(errors="replace"), end="", flush=True)
    return count


def _assert_fail(thread: Caller, test: int, file: int, line: int, function: int, _: int) -> int:
    test_text, file_name, function_name = (
        thread.string(address).decode(errors="replace") for address in (test, file, function)
    )
    block, index = (
        ",".join(map(str, place(thread.lane)))
        for place in (thread.wave.block_index, thread.wave.thread_index)
    )
    place = f"{file_name}:{line}"
    print(
        f"{place}: {function_name}: block: [{block}], thread: [{index}] "
        f"Assertion `{test_text}` failed.",
        file=sys.stderr,
    )
    what = f"the assertion `{test_text}` at {place} failed"
    raise Fault(AssertCudaException, thread.lane, what, "check the kernel's input")


BUILT_IN = {
    "vprintf": each_thread((8, 8), _vprintf),
    "__assertfail": each_thread((8, 8, 4, 8, 8), _assert_fail),
    "malloc": each_thread((8,), heap.malloc),
    "__cuda_syscall_aligned_malloc": each_thread((8, 8), heap.aligned_malloc),
    "free": each_thread((8,), heap.free),
    **device_runtime.CALLS,
}
