"""The driver's calls on captures and graphs."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any

from .calls import Calls

_SEMAPHORE_BYTES = 32  # sizeof(sem_t)


class Graphs(Calls):
    def begin_capture(self, stream: int) -> None:
        # Any other mode would let an allocation in any thread or library ruin the capture.
        self._call("starting a capture", self._cu.cuStreamBeginCapture, stream, *self._relaxed)

    def _capture(self, stream: int) -> Any:
        return self._call("examining a capture", self._cu.cuStreamGetCaptureInfo, stream)

    def capture_id(self, stream: int) -> int:
        return int(self._capture(stream)[1])

    def watch_capture(self, stream: int) -> Callable[[], bool]:
        """The graph gets an object whose destructor posts a semaphore, and so needs no GIL."""
        cu, action, libc = self._cu, "attaching memory to a graph", ctypes.CDLL(None)
        libc.malloc.restype = ctypes.c_void_p
        # Never freed, because the graph may outlive the interpreter.
        semaphore = ctypes.c_void_p(libc.malloc(_SEMAPHORE_BYTES))
        libc.sem_init(semaphore, 0, 0)
        post = ctypes.cast(libc.sem_post, ctypes.c_void_p).value
        unordered = int(cu.CUuserObject_flags.CU_USER_OBJECT_NO_DESTRUCTOR_SYNC)
        attached = self._call(action, cu.cuUserObjectCreate, semaphore.value, post, 1, unordered)
        move = int(cu.CUuserObjectRetain_flags.CU_GRAPH_USER_OBJECT_MOVE)
        self._call(action, cu.cuGraphRetainUserObject, self._capture(stream)[2], attached, 1, move)

        def is_gone() -> bool:
            libc.sem_getvalue(semaphore, ctypes.byref(posts := ctypes.c_int()))
            return bool(posts.value)

        return is_gone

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
