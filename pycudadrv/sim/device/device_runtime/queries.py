"""What a kernel may ask of the device and of kernels; and the calls for graphs."""

from __future__ import annotations

from collections.abc import Callable

from ...._backend.attributes import FunctionAttributes as Attribute
from ....errors import CudaError, InvalidHandleCudaException
from ...engine.faults import Fault
from .call import Call, Refused, supplied

_SYNC_DEPTH = 3
_LAST_ATTRIBUTE, _VERSION = 255, 6000
#: The members of cudaFuncAttributes that are filled in, with their sizes.
_FUNCTION_ATTRIBUTES = (
    (Attribute.ATTRIBUTE_SHARED_SIZE_BYTES, 8),
    (Attribute.ATTRIBUTE_CONST_SIZE_BYTES, 8),
    (Attribute.ATTRIBUTE_LOCAL_SIZE_BYTES, 8),
    (Attribute.ATTRIBUTE_MAX_THREADS_PER_BLOCK, 4),
    (Attribute.ATTRIBUTE_NUM_REGS, 4),
    (Attribute.ATTRIBUTE_PTX_VERSION, 4),
    (Attribute.ATTRIBUTE_BINARY_VERSION, 4),
)


@supplied("DeviceGetAttribute", 8, 4, 4)
def _attribute(call: Call, result: int, attribute: int, device: int) -> int:
    if attribute > _LAST_ATTRIBUTE:
        raise Refused
    return call.give(result, 4, call.device.attribute(attribute))


@supplied("DeviceGetLimit", 8, 4)
def _limit(call: Call, result: int, limit: int) -> int:
    if limit == _SYNC_DEPTH:  # Kernels can no longer wait for their children.
        call.give(result, 8, -1)
        return CudaError.UnsupportedLimit
    return call.give(result, 8, call.launch.limits.get(limit, 0))


@supplied("FuncGetAttributes", 8, 8)
def _function_attributes(call: Call, result: int, function: int) -> int:
    kernel = call.kernel(function)[1]
    for attribute, size in _FUNCTION_ATTRIBUTES:
        call.give(result, size, kernel.attribute(attribute))
        result += size
    return CudaError.Success


@supplied("OccupancyMaxActiveBlocksPerMultiprocessor", 8, 8, 4, 8)
@supplied("OccupancyMaxActiveBlocksPerMultiprocessorWithFlags", 8, 8, 4, 8, 4)
def _occupancy(call: Call, result: int, function: int, threads: int, shared: int, *_: int) -> int:
    call.give(result, 4, threads and call.kernel(function)[1].active_blocks(threads, shared))
    return CudaError.Success if threads else CudaError.InvalidValue


_ANSWERS: dict[str, Callable[[Call], int]] = {
    "GetDevice": lambda call: 0,
    "GetDeviceCount": lambda call: 1,
    "RuntimeGetVersion": lambda call: _VERSION,
    "DeviceGetCacheConfig": lambda call: call.device.cache_config(),
    "DeviceGetSharedMemConfig": lambda call: call.device.shared_mem_config(),
}
for _name, _answer in _ANSWERS.items():
    supplied(_name, 8)(lambda call, result, answer=_answer: call.give(result, 4, answer(call)))


@supplied("GraphSetConditional", 8, 4)
@supplied("GraphLaunch", 8, 8)
@supplied("GraphKernelNodeSetParam", 8, 8, 8, 8)
@supplied("GraphKernelNodeSetEnabled", 8, 1)
@supplied("GraphKernelNodeSetGridDim", 8, 12)
@supplied("GraphKernelNodeUpdatesApply", 8, 8)
def _graph(call: Call, handle: int, *_: int) -> int:
    """Only the driver's own calls give a kernel such handles, so none can be right."""
    what = f"{handle:#x} is no handle of a graph or its nodes, which the simulator never hands out"
    advice = "write a flag for CudaGraph.repeat_while or only_if, or run this kernel on a GPU"
    raise Fault(InvalidHandleCudaException, call.thread.lane, what, advice)
