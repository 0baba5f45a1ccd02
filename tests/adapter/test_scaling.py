"""The bookkeeping takes linear time, counted in lines run; and waits end with their context."""

import sys

import pytest

from pycudadrv import Cuda, CudaBuffer, CudaDevice, CudaStream, IllegalAddressCudaException


def lines_run(call):
    count = 0

    def trace(*_):
        nonlocal count
        count += 1
        return trace

    sys.settrace(trace)
    try:
        call()
    finally:
        sys.settrace(None)
    return count


def queue_behind_a_slow_stream(cu, count):
    buffer, stream = CudaBuffer(CudaDevice(0), 4), CudaStream(CudaDevice(0))
    cu.script["cuEventQuery"] = [(600,)] * 9 * count
    return lambda: [buffer.copy_from(b"1234", stream=stream) for _ in range(count)]


def copy_beside_busy_streams(cu, count):
    buffer, streams = CudaBuffer(CudaDevice(0), 4), []
    CudaDevice(0)._context.backend.recent_launches.append("k")
    for _ in range(count):
        streams.append(CudaStream(CudaDevice(0)))
        buffer.fill_int(1, 1, stream=streams[-1])
    return lambda: (buffer.to_array(), streams)


def drop_busy_streams(cu, count):
    buffer = CudaBuffer(CudaDevice(0), 4, CudaStream(CudaDevice(0)))
    cu.script["cuEventQuery"] = [(600,)] * 9 * count
    return lambda: [buffer.fill_int(1, 1, stream=CudaStream(buffer.device)) for _ in range(count)]


def drop_pinned_memory(cu, count):
    return [Cuda.allocate_pinned_host_buffer(4) for _ in range(count)].clear


def drop_lent_buffers(cu, count):
    return [CudaBuffer(CudaDevice(0), 4).__dlpack__(stream=77) for _ in range(count)].clear


def drop_buffers_behind_a_slow_stream(cu, count):
    buffers = [CudaBuffer(CudaDevice(0), 1 << 27) for _ in range(count)]
    buffers[0].fill_byte(0, 1, stream=CudaStream.default(CudaDevice(0)))
    cu.script["cuEventQuery"] = [(600,)] * 19 * count
    return buffers.clear


def copy_beside_idle_streams(cu, count):
    buffer, streams = (
        CudaBuffer(CudaDevice(0), 4),
        [CudaStream(CudaDevice(0)) for _ in range(count)],
    )
    for stream in streams:
        buffer.fill_int(1, 1, stream=stream)
    buffer.to_array()
    return lambda: [buffer.to_array() for _ in streams]


CASES = [queue_behind_a_slow_stream, copy_beside_busy_streams, drop_busy_streams]
CASES += [drop_pinned_memory, drop_lent_buffers, drop_buffers_behind_a_slow_stream]


@pytest.mark.parametrize("case", [*CASES, copy_beside_idle_streams])
def test_the_cost_is_linear(cu, case):
    def cost(count):
        lines = lines_run(case(cu, count))
        cu.script["cuEventQuery"] = []
        CudaDevice(0).synchronize()
        return lines

    cost(400)  # Later runs reuse its events.
    assert cost(400) < 5 * cost(100)


def test_a_wait_ends_with_its_context(cu):
    """After a fault, the driver was seen to call one event "not ready" for good."""
    stream, stuck = CudaStream(CudaDevice(0)), []

    def query(event):
        stuck[:] = stuck or [event]
        return (600 if event == stuck[0] else 700,)

    cu._answer = lambda name, args, usual=cu._answer: (
        query(*args) if name == "cuEventQuery" else usual(name, args)
    )
    with pytest.raises(IllegalAddressCudaException):
        stream.synchronize(timeout=20)
