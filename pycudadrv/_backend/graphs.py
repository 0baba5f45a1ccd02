"""The driver's calls on captures and graphs."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from ..errors import GpuNotSupportedException, NotSupportedCudaException
from . import ptx
from .kernels import Kernels
from .protocol import Condition, Shape

_ONE_THREAD = Shape((1, 1, 1), (1, 1, 1), 0)


class _ConditionalBody(NamedTuple):
    """A conditional node whose body is being captured."""

    parent: Any  # The graph that has the node.
    node: Any
    handle: int
    condition: Condition


class Graphs(Kernels):
    def __init__(self, ordinal: int) -> None:
        super().__init__(ordinal)
        #: By stream, the outermost first.
        self._bodies: dict[int, list[_ConditionalBody]] = {}

    def begin_capture(self, stream: int) -> None:
        # Any other mode would let an allocation in any thread or library ruin the capture.
        self._call("starting a capture", self._cu.cuStreamBeginCapture, stream, self._relaxed)

    def _capture(self, stream: int) -> Any:
        return self._call("examining a capture", self._cu.cuStreamGetCaptureInfo, stream)

    def capture_id(self, stream: int) -> int:
        return int(self._capture(stream)[1])

    def last_node(self, stream: int) -> int:
        return int(self._capture(stream)[3][0])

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

    def begin_conditional(self, condition: Condition, stream: int) -> None:
        """A stream captures into one graph at a time, so its capture ends and begins again."""
        cu, action, parent = self._cu, "adding a condition to a graph", self._capture(stream)[2]
        try:
            create = cu.cuGraphConditionalHandleCreate
            handle = self._call(action, create, parent, self._context(), 0, 0)
        except NotSupportedCudaException:
            raise GpuNotSupportedException(
                "the driver has no conditional graph nodes for this GPU; they need a driver for "
                "CUDA 12.4 or later, outside MPS, so upgrade it or test the flag on the host"
            ) from None
        self._test(int(handle), condition, stream)
        after = [cu.CUgraphNode(self.last_node(stream))]
        bodies = self._bodies.setdefault(stream, [])
        bodies.append(_ConditionalBody(parent, None, int(handle), condition))
        self._call(action, cu.cuStreamEndCapture, stream)
        given, kinds = cu.CUgraphNodeParams(), cu.CUgraphConditionalNodeType
        given.type = cu.CUgraphNodeType.CU_GRAPH_NODE_TYPE_CONDITIONAL
        given.conditional.handle, given.conditional.size = handle, 1
        given.conditional.ctx = cu.CUcontext(self._context())
        kind = kinds.CU_GRAPH_COND_TYPE_WHILE if condition.repeats else kinds.CU_GRAPH_COND_TYPE_IF
        given.conditional.type = kind
        edges = (None,) * (cu.CUDA_VERSION >= 13000)  # An argument that CUDA 12 lacks.
        node = self._call(action, cu.cuGraphAddNode, parent, after, *edges, 1, given)
        bodies[-1] = bodies[-1]._replace(node=node)
        self._resume(stream, given.conditional.phGraph_out[0], [])

    def end_conditional(self, stream: int) -> None:
        body = self._bodies[stream][-1]
        if body.condition.repeats:
            self._test(body.handle, body.condition, stream)
        self._call("ending a conditional block", self._cu.cuStreamEndCapture, stream)
        self._resume(stream, body.parent, [body.node])
        self._bodies[stream].pop()

    def _test(self, handle: int, condition: Condition, stream: int) -> None:
        arguments = ptx.TEST.pack(handle, condition.address, condition.size)
        self.launch(self._own(ptx.CONDITION, "test"), _ONE_THREAD, arguments, stream)

    def _resume(self, stream: int, graph: Any, after: list[Any]) -> None:
        begin, edges = self._cu.cuStreamBeginCaptureToGraph, (after or None, None, len(after))
        self._call("continuing a capture", begin, stream, graph, *edges, self._relaxed)

    def _end(self, stream: int) -> int:
        cu = self._cu
        self._bodies.pop(stream, None)
        return self._create("ending a capture", cu.cuGraphDestroy, cu.cuStreamEndCapture, stream)

    def cancel_capture(self, stream: int) -> None:
        cu, action = self._cu, "discarding a graph"
        if not (bodies := self._bodies.get(stream)):
            if self.is_capturing(stream):
                self._destroy(action, cu.cuGraphDestroy, self._end(stream))
            return
        # After a ruined capture it is not known what the driver has destroyed, so all is left.
        ruined = self.is_capturing(stream) and self._unchecked(cu.cuStreamEndCapture, stream)[0]
        del self._bodies[stream]
        if not ruined:
            self._call(action, cu.cuGraphDestroy, bodies[0].parent)

    def end_capture(self, stream: int, by_priority: bool) -> int:
        cu, action, ready = self._cu, "building a graph", 0
        flags = cu.CUgraphInstantiate_flags.CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY
        build, flags = cu.cuGraphInstantiate, int(flags) * by_priority
        graph = self._end(stream)
        try:
            ready = self._create(action, cu.cuGraphExecDestroy, build, graph, flags)
            ready.source = graph  # type: ignore[attr-defined]  # Its nodes name the launches.
            return ready
        except BaseException:
            self._destroy(action, cu.cuGraphDestroy, graph)
            self._destroy(action, cu.cuGraphExecDestroy, ready)
            raise

    def update_launch(
        self, graph: int, node: int, function: int, shape: Shape, arguments: bytes, views: object
    ) -> None:
        cu, passed = self._cu, self._passed(function, arguments, shape.cooperative)
        given = cu.CUDA_KERNEL_NODE_PARAMS()
        given.func, given.sharedMemBytes = function, shape.shared
        given.gridDimX, given.gridDimY, given.gridDimZ = shape.grid
        given.blockDimX, given.blockDimY, given.blockDimZ = shape.block
        given.kernelParams, given.extra = passed[:2]
        self._call(
            "changing a graph's launch", cu.cuGraphExecKernelNodeSetParams, graph, node, given
        )

    def enable_launch(self, graph: int, node: int, enabled: bool) -> None:
        enable = self._cu.cuGraphNodeSetEnabled
        self._call("changing a graph's launch", enable, graph, node, int(enabled))

    def replay(self, graph: int, stream: int) -> None:
        self._call("replaying a graph", self._cu.cuGraphLaunch, graph, stream)

    def destroy_graph(self, graph: Any) -> None:
        self._destroy("closing a graph", self._cu.cuGraphExecDestroy, graph)
        self._destroy("closing a graph", self._cu.cuGraphDestroy, graph.source)
