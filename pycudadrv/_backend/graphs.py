"""The driver's calls on captures and graphs."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from functools import partial
from typing import Any

from .calls import Calls


class Graphs(Calls):
    def begin_capture(self, stream: int) -> None:
        # Any other mode would let an allocation in any thread or library ruin the capture.
        self._call("starting a capture", self._cu.cuStreamBeginCapture, stream, *self._relaxed)

    def _capture(self, stream: int) -> Any:
        return self._call("examining a capture", self._cu.cuStreamGetCaptureInfo, stream)

    def capture_id(self, stream: int) -> int:
        return int(self._capture(stream)[1])

    def watch_capture(self, stream: int) -> Callable[[], bool]:
        """The graph gets an object whose destructor is C's `time`, which stores a number.

        A Python function would need the GIL on the driver's thread, perhaps after the exit.
        """
        cu, action, libc = self._cu, "attaching memory to a graph", ctypes.CDLL(None)
        libc.calloc.restype = ctypes.c_void_p
        place = libc.calloc(1, 8)  # Never freed, because the graph may outlive the interpreter.
        stamp = ctypes.cast(libc.time, ctypes.c_void_p).value
        unordered = int(cu.CUuserObject_flags.CU_USER_OBJECT_NO_DESTRUCTOR_SYNC)
        attached = self._call(action, cu.cuUserObjectCreate, place, stamp, 1, unordered)
        move = int(cu.CUuserObjectRetain_flags.CU_GRAPH_USER_OBJECT_MOVE)
        self._call(action, cu.cuGraphRetainUserObject, self._capture(stream)[2], attached, 1, move)
        return partial(bool, ctypes.c_int64.from_address(place))

    def _end(self, stream: int) -> int:
        cu = self._cu
        return self._create("ending a capture", cu.cuGraphDestroy, cu.cuStreamEndCapture, stream)

    def cancel_capture(self, stream: int) -> None:
        self._destroy("discarding a graph", self._cu.cuGraphDestroy, self._end(stream))

    def end_capture(self, stream: int) -> int:
        cu, action, ready = self._cu, "building a graph", 0
        graph = self._end(stream)
        try:
            ready = self._create(action, cu.cuGraphExecDestroy, cu.cuGraphInstantiate, graph, 0)
            self._destroy(action, cu.cuGraphDestroy, graph)
            return ready
        except BaseException:
            self._destroy(action, cu.cuGraphDestroy, graph)
            self._destroy(action, cu.cuGraphExecDestroy, ready)
            raise

    def replay(self, graph: int, stream: int) -> None:
        self._call("replaying a graph", self._cu.cuGraphLaunch, graph, stream)

    def destroy_graph(self, graph: int) -> None:
        self._destroy("closing a graph", self._cu.cuGraphExecDestroy, graph)
