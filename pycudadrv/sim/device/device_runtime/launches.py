"""Parameter buffers, and the launches that take them."""

from __future__ import annotations

from ...._backend.protocol import Dims, Shape
from ....errors import CudaError, CudaException, IllegalAddressCudaException
from ...engine.faults import Fault, whereabouts
from ...engine.kernel import Kernel
from ...memory import limits
from ...memory.regions import SPACE_BASES
from .call import RAISE_LIMIT, Call, Refused, fields, supplied


def _dims(struct: int) -> Dims:
    x, y, z = fields(struct, 32, 3)
    return x, y, z


@supplied("GetParameterBuffer", 8, 8)
def _buffer(call: Call, alignment: int, size: int) -> int:
    if size > limits.MAX_PARAMETERS:
        return 0
    address = call.launch.memory.allocate(size, "the parameter buffer").base
    call.runtime.buffers[address] = ()
    return address


@supplied("GetParameterBufferV2", 8, 12, 12, 4)
def _buffer_for(call: Call, function: int, *shape: int) -> int:
    address = _buffer(call, 0, _parameter_bytes(call.kernel(function)[1]))
    call.runtime.buffers[address] = function, *shape
    return address


def _parameter_bytes(kernel: Kernel) -> int:
    return max(map(sum, kernel.layout), default=0)


def _arguments(call: Call, kernel: Kernel, buffer: int) -> bytes:
    """Take them out of the buffer, which is then gone."""
    wave, lane, size = call.thread.wave, call.thread.lane, _parameter_bytes(kernel)
    known = call.runtime.buffers.pop(buffer, None) is not None
    data = b""
    if known and (region := call.launch.memory.find(buffer)):
        data = region.data[: region.size].tobytes()
        call.launch.memory.free(buffer)
    if len(data) < size:
        what = f"{buffer:#x} is no parameter buffer with the {size} bytes that {kernel.name} takes"
        raise Fault(IllegalAddressCudaException, lane, what, "get a new one for each launch")
    for position, (offset, width) in enumerate(kernel.layout, 1):
        address = int.from_bytes(data[offset : offset + 8], "little")
        region = wave.region(address) if width == 8 else None
        if region and region.space in SPACE_BASES and 0 <= address - region.base < region.size:
            what = f"argument {position} of {kernel.name} points to {region.space} memory"
            advice = "a child cannot reach that, so pass the value, or use global memory"
            detail = whereabouts(wave, lane, address, 0)
            raise Fault(IllegalAddressCudaException, lane, what, advice, detail)
    return data


@supplied("LaunchDevice", 8, 8, 12, 12, 4, 8)
def _launch(
    call: Call, function: int, buffer: int, grid: int, block: int, shared: int, stream: int
) -> int:
    handle, kernel = call.kernel(function)
    arguments = _arguments(call, kernel, buffer)
    try:
        action = call.device.grid(handle, Shape(_dims(grid), _dims(block), shared), arguments)
    except CudaException:
        raise Refused(CudaError.InvalidConfiguration) from None
    return call.queue(action, stream)


@supplied("LaunchDeviceV2", 8, 8)
def _launch_as_asked(call: Call, buffer: int, stream: int) -> int:
    """This is `<<<...>>>`, which drops the error that is returned."""
    if not (asked := call.runtime.buffers.get(buffer)):
        raise call.bad_handle(buffer, "parameter buffer")
    function, grid, block, shared = asked
    try:
        return _launch(call, function, buffer, grid, block, shared, stream)
    except Refused as refusal:
        if call.work.history:
            advice = RAISE_LIMIT
            if refusal.code == CudaError.InvalidConfiguration:
                advice = f"check its grid {_dims(grid)}, block {_dims(block)} and shared memory"
            call.runtime.unheeded[call.number] = (
                call.place,
                f"{call.launch.program.name}: a launch of {call.kernel(function)[1].name} failed "
                f"with cudaError{refusal.code.name}, and nothing calls cudaGetLastError; {advice}",
                str(call),
            )
        raise
