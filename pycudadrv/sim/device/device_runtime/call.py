"""One thread's call of the runtime, and the table of its functions."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Protocol, cast

from ...._backend.protocol import Block, Shape
from ....errors import CudaError, InvalidHandleCudaException
from ...checks.monitor import Monitor
from ...engine.faults import Fault
from ...engine.kernel import Kernel
from ...isa.table import Decoder
from ...memory.module import Module
from ..caller import Caller, each_thread
from ..nested import Runtime, Stream, Work
from ..streams import Action

_NULL_STREAMS, _PER_THREAD, _TAIL, FIRE_AND_FORGET = (0, 1), 2, 3, 4
_PENDING_LAUNCHES = 4
RAISE_LIMIT = "launch fewer grids, or raise CudaDevice.Limit.DEV_RUNTIME_PENDING_LAUNCH_COUNT"

_Function = Callable[..., int]
#: The decoders, by symbol.
CALLS: dict[str, Decoder] = {}


class Device(Protocol):
    """The backend, as far as a kernel's calls need it."""

    work: Work | None

    @property
    def runtime(self) -> Runtime: ...
    def attribute(self, attribute: int) -> int: ...
    def cache_config(self) -> int: ...
    def shared_mem_config(self) -> int: ...
    def kernel_in(self, module: Module, symbol: str) -> tuple[int, Kernel]: ...
    def grid(self, function: int, shape: Shape, arguments: bytes) -> Action: ...
    def copying(self, target: int, source: int, block: Block) -> Action: ...
    def zeroing(self, address: int, block: Block) -> Action: ...


class Refused(Exception):
    """Ends a call with an error, which also becomes the thread's last."""

    def __init__(self, code: CudaError = CudaError.InvalidValue) -> None:
        self.code = code


class Call:
    """One thread's call."""

    def __init__(self, thread: Caller, per_thread: bool) -> None:
        self.thread, self.launch, self._per_thread = thread, thread.wave.launch, per_thread
        self.device = cast(Device, self.launch.device)
        assert self.device.work
        self.work, self.runtime = self.device.work, self.device.runtime
        #: The thread's number within the grid.
        self.number = thread.wave.first_block * thread.wave.block_stride + thread.lane

    @property
    def place(self) -> str:
        return self.launch.program.module.place(self.thread.instruction)

    def __str__(self) -> str:
        wave, lane = self.thread.wave, self.thread.lane
        return f"block {wave.block_index(lane)}, thread {wave.thread_index(lane)}, at {self.place}"

    def give(self, address: int, size: int, value: int) -> int:
        self.thread.write(address, size, value)
        return CudaError.Success

    def bad_handle(self, handle: int, kind: str) -> Fault:
        what = f"{handle:#x} is no {kind} of this grid"
        advice = f"create the {kind} in the grid that uses it, and destroy it last"
        return Fault(InvalidHandleCudaException, self.thread.lane, what, advice)

    def stream(self, handle: int) -> Stream:
        """Return one that keeps an order, and so can have events."""
        streams, wave = self.runtime.streams, self.thread.wave
        key: Hashable = handle
        if handle == _PER_THREAD or (handle == 0 and self._per_thread):
            key, name = ("thread", self.number), "its thread's stream"
        elif handle in _NULL_STREAMS:
            key, name = ("block", self.number // wave.block_stride), "its block's stream"
        elif handle in (_TAIL, FIRE_AND_FORGET):
            raise Refused
        elif handle in streams:
            return streams[handle]
        else:
            raise self.bad_handle(handle, "stream")
        return streams.setdefault(key, Stream(name))

    def event(self, handle: int) -> list[Work]:
        if not handle:
            raise Refused
        if handle not in self.runtime.events:
            raise self.bad_handle(handle, "event")
        return self.runtime.events[handle]

    def kernel(self, address: int) -> tuple[int, Kernel]:
        module = self.launch.program.module
        for name in module.entries:
            if module.function_addresses[name] == address:
                return self.device.kernel_in(module, name)
        what, advice = f"{address:#x} is no kernel of this module", "pass a __global__ function"
        raise Fault(InvalidHandleCudaException, self.thread.lane, what, advice)

    def queue(self, action: Action, handle: int) -> int:
        """Only launches that cannot have finished use the limit up. Others may, on a GPU."""
        parent, name = self.work, self.launch.program.name
        limit = self.launch.limits[_PENDING_LAUNCHES]
        if parent.held + len(parent.tails) >= limit:
            raise Refused(CudaError.LaunchPendingCountExceeded)
        work = Work(action, parent, f"a launch by {name}, {self}")
        if handle == _TAIL:
            parent.tails.append(work)
            return CudaError.Success
        alone = handle == FIRE_AND_FORGET
        stream = Stream("cudaStreamFireAndForget") if alone else self.stream(handle)
        work.stream, work.after, stream.after = stream, stream.after, [work]
        if isinstance(monitor := self.thread.wave.observer, Monitor) and parent.history:
            work.published = monitor.order.snapshot(self.thread.lanes).item()
            if parent.waiting + len(parent.children) + len(parent.tails) >= limit:
                parent.history.findings.add(
                    (self.place, "pending launches"),
                    f"{name}: over {limit} launches may be pending at once, and on a GPU the rest "
                    f"then fail; {RAISE_LIMIT}",
                    str(self),
                )
        parent.children.append(work)
        return CudaError.Success


def supplied(name: str, *sizes: int) -> Callable[[_Function], _Function]:
    """Register a function whose arguments have those sizes, under each of its symbols."""

    def register(function: _Function) -> _Function:
        for suffix in ("", "_ptsz"):

            def run(thread: Caller, *arguments: int, per_thread: bool = bool(suffix)) -> int:
                call = Call(thread, per_thread)
                try:
                    return function(call, *arguments)
                except Refused as refusal:
                    call.runtime.errors[call.number] = refusal.code
                    return refusal.code

            for prefix in ("__cudaCDP2", "cuda"):
                CALLS[prefix + name + suffix] = each_thread(sizes, run)
        return function

    return register


def fields(struct: int, bits: int, count: int) -> list[int]:
    return [struct >> bits * at & (1 << bits) - 1 for at in range(count)]
