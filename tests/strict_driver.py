"""A stand-in that notices what a real driver would suffer: early frees and ruined captures.

No work finishes unless someone asks about it twice or waits for it, so a missing wait always shows.
Its rules for captures are those that driver 580 was seen to follow.
"""

import ctypes
import itertools
import threading

from stand_in import RELAXED_MODE, StandIn

DEFAULT = 1
_NO_HOST_ADDRESS = 1 << 56
CREATORS = {
    "cuMemAlloc": "memory",
    "cuMemAllocFromPoolAsync": "memory",
    "cuMemHostAlloc": "pinned",
    "cuModuleLoadDataEx": "module",
    "cuStreamCreateWithPriority": "stream",
    "cuStreamEndCapture": "graph",
    "cuGraphInstantiate": "executable",
}
DESTROYERS = {"cuMemFree", "cuMemFreeAsync", "cuMemFreeHost", "cuModuleUnload", "cuStreamDestroy"}
DESTROYERS |= {"cuGraphDestroy", "cuGraphExecDestroy"}
#: These ruin any capture in global mode, unless their thread is relaxed.
UNSAFE = {
    "cuMemAlloc",
    "cuMemHostAlloc",
    "cuMemAllocFromPoolAsync",
    "cuEventQuery",
    "cuStreamQuery",
}
UNSAFE |= {"cuMemFree", "cuMemFreeAsync", "cuMemFreeHost", "cuModuleUnload", "cuStreamSynchronize"}
#: Where each has its stream, and the memory that it uses.
WORK = {
    "cuMemsetD8Async": (3, [0]),
    "cuMemsetD32Async": (3, [0]),
    "cuMemcpyHtoDAsync": (3, [0, 1]),
    "cuMemcpyDtoHAsync": (3, [0, 1]),
    "cuMemcpyDtoDAsync": (3, [0, 1]),
    "cuLaunchHostFunc": (0, []),
}


class StrictDriver(StandIn):
    free_waits = True

    def __init__(self):
        super().__init__()
        self._handles = itertools.count(_NO_HOST_ADDRESS, 0x10000)
        self.faults, self.live = [], {}
        self.pending = {}  # What each unfinished piece of work uses.
        #: The work that each stream and event follows. An event in a capture has its number.
        self.follows = {DEFAULT: frozenset()}
        self.graph_uses, self.foreign, self.streams_of = {}, set(), {}
        self._numbers, self._asked, self._modules, self._ready = itertools.count(), set(), {}, {}

    def begin_foreign_capture(self, stream):
        self.captures[stream] = graph = next(self._handles)
        self.foreign.add(graph)
        return graph

    def end_foreign_capture(self, stream):
        super()._answer("cuStreamEndCapture", [stream])

    def destroy_foreign_graph(self, graph):
        self.foreign.remove(graph)
        super()._answer("cuGraphDestroy", [graph])

    def in_foreign_graphs(self):
        return set().union(*(self.graph_uses.get(graph, ()) for graph in self.foreign))

    def _require(self, condition, fault):
        if not condition:
            self.faults.append(fault)

    def _finish(self, work):
        for each in tuple(work):
            self.pending.pop(each, None)

    def _outside_captures(self, name, stream):
        implied = stream == DEFAULT and self._blocking.intersection(self.captures)
        self._require(stream not in self.captures and not implied, f"{name} ruins a capture")

    def _before(self, stream):
        self._require(stream == DEFAULT or stream in self.live, "a destroyed stream is used")
        linked = self._blocking if stream == DEFAULT else [DEFAULT] * (stream in self._blocking)
        work = frozenset().union(*(self.follows.get(each, ()) for each in (stream, *linked)))
        return work.intersection(self.pending)

    def _queue(self, stream, uses):
        for each in uses:
            self._require(each in self.live, "work uses what has been released")
        if stream in self.captures:
            self.graph_uses.setdefault(self.captures[stream], set()).update(uses)
            return None
        self._outside_captures("work", stream)
        before = self._before(stream)
        for ready in filter(self.pending.__contains__, map(self._ready.get, uses)):
            self._require(ready in before, "pooled memory is used before it is ready")
        self.pending[work := next(self._numbers)] = set(uses)
        self.follows[stream], self.streams_of[work] = before | {work}, stream
        return work

    def _allocations(self, addresses):
        """Return what the addresses lie in, leaving out ordinary host memory."""
        found = {address & ~0xFFFF for address in addresses if address >= _NO_HOST_ADDRESS}
        return found | {address for address in addresses if self.live.get(address) == "pinned"}

    def _launch_from_c(self, config, function, pointers, extra):
        self._function = function
        return super()._launch_from_c(config, function, pointers, extra)

    def _record(self, path, dims, shared, stream, extra, attributes):
        super()._record(path, dims, shared, stream, extra, attributes)
        words = [int.from_bytes(each, "little") for each in self.launches[-1].arguments]
        self._queue(stream, {self._modules[self._function], *self._allocations(words[:1])})

    def _answer(self, name, args):
        if name in UNSAFE and self.foreign.intersection(self.captures.values()):
            self._require(self.mode == RELAXED_MODE, f"{name} ruins a capture")
        if name in DESTROYERS:
            self._destroy(name, *args)
        if name == "cuLaunchKernel":
            self._function = args[0]
        result = self._order(name, args) or super()._answer(name, args)
        if name in CREATORS:
            self.live[result[1]] = CREATORS[name]
        match name:
            case "cuMemAllocFromPoolAsync":
                self._outside_captures(name, args[2])
                self._ready[result[1]] = self._queue(args[2], [result[1]])
            case "cuModuleGetFunction":
                self._modules[result[1]] = args[0]
            case "cuGraphInstantiate":
                self.graph_uses[result[1]] = self.graph_uses.get(args[0], set())
        return result

    def _destroy(self, name, handle, stream=None):
        self._require(self.live.pop(handle, None), f"{name} of what is not there")
        self._require(handle not in self.in_foreign_graphs(), f"{name} under a foreign graph")
        users = {work for work, uses in tuple(self.pending.items()) if handle in uses}
        if stream:
            self._outside_captures(name, stream)
            users -= self._before(stream)
        users.intersection_update(self.pending)  # A finalizer may just have seen some finish.
        self._require(not users, f"{name} of what is in use")
        if name == "cuStreamDestroy":
            self._outside_captures(name, handle)
        elif name == "cuMemFree" and handle not in self._ready and self.free_waits:
            self._finish(self.pending)

    def _order(self, name, args):
        match name, args:
            case _ if name in WORK:
                stream, places = WORK[name]
                self._queue(args[stream], self._allocations([args[each] for each in places]))
            case "cuGraphLaunch", [graph, stream]:
                self._queue(stream, {graph, *self.graph_uses[graph]})
            case "cuEventRecord", [event, stream]:
                if stream not in self.captures:
                    self._outside_captures(name, stream)
                self.follows[event] = self.captures.get(stream) or self._before(stream)
                self._asked.discard(event)
            case "cuCtxRecordEvent", [_, event]:
                self._require(not self.captures, f"{name} ruins a capture")
                self.follows[event] = frozenset(self.pending)
            case "cuStreamWaitEvent", [stream, event, _]:
                work = self.follows.get(event, frozenset())
                if isinstance(work, int):
                    self.captures[stream] = work
                else:
                    self._outside_captures(name, stream)
                    self.follows[stream] = self._before(stream) | work
            case "cuEventQuery" | "cuEventSynchronize", [event]:
                work = self.follows.get(event, frozenset())
                if isinstance(work, int):
                    self.faults.append(f"{name} ruins a capture")
                elif name == "cuEventSynchronize" or event in self._asked:
                    self._finish(work)
                elif work.intersection(self.pending):
                    self._asked.add(event)
                    return (600,)
            case "cuStreamSynchronize" | "cuStreamQuery" | "cuStreamGetFlags", [stream]:
                self._outside_captures(name, stream)
                if name == "cuStreamSynchronize":
                    self._finish(self._before(stream))
            case "cuStreamGetCtx" | "cuStreamIsCapturing", [stream]:
                self._before(stream)
            case "cuPointerGetAttributes", [1, _, address]:
                starts = [each for each, kind in self.live.items() if kind == "pinned"]
                return 0, [max((each for each in starts if 0 <= address - each < 64), default=0)]
        return None


class MovingDriver(StrictDriver):
    """Its copies also move their bytes, but only as they finish. It has room for one buffer."""

    def __init__(self, size):
        super().__init__()
        self.memory, self._moves = ctypes.create_string_buffer(size), {}
        self._lock = threading.RLock()

    def _allocations(self, addresses):
        return {address for address in addresses if self.live.get(address) == "pinned"}

    def _finish(self, work):
        for each in sorted(self._moves.keys() & work):
            ctypes.memmove(*self._moves.pop(each))
        super()._finish(work)

    def _answer(self, name, args):
        with self._lock:
            if name == "cuMemAlloc":
                self.live[ctypes.addressof(self.memory)] = "memory"
                return 0, ctypes.addressof(self.memory)
            if name == "cuPointerGetAttributes":
                places = [(ctypes.addressof(each), len(each)) for each in self._pinned]
                return 0, [sum(at for at, size in places if 0 <= args[2] - at < size)]
            result = super()._answer(name, args)
            if name in ("cuMemcpyHtoDAsync", "cuMemcpyDtoHAsync"):
                self._moves[max(self.pending)] = args[:3]
            return result
