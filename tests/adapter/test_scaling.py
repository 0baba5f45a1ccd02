"""The bookkeeping takes linear time, counted in lines run; and waits end with their context."""

import sys

import pytest

from pycudadrv import CudaBuffer, CudaDevice, CudaStream, IllegalAddressCudaException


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


@pytest.mark.parametrize(
    "case", [queue_behind_a_slow_stream, copy_beside_busy_streams, drop_busy_streams]
)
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
