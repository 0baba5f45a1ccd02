import numpy as np
import pytest

from pycudadrv import (
    CudaBuffer,
    CudaError,
    CudaEvent,
    CudaGrid,
    CudaKernel,
    CudaModule,
    CudaStream,
    IllegalArgumentException,
    InvalidHandleCudaException,
    NotReadyCudaException,
)
from support import CONTRACT_PTX, SLOW, zeros


@pytest.fixture
def pending(device, module, stream):
    """A buffer that a kernel on a non-blocking stream will set to 7, but not yet."""
    out = zeros(device, 1, np.int32)
    CudaKernel(module, "slow_store").launch(CudaGrid(1, 1, stream), out, 7, SLOW)
    return out


def test_flags_and_priority(device):
    greatest = device.get_greatest_stream_priority()
    stream = CudaStream(device, CudaStream.FLAG_NON_BLOCKING, greatest - 10)
    assert (stream.getFlags(), stream.getPriority()) == (1, greatest)
    assert CudaStream(device).get_flags() == 0
    with pytest.raises(IllegalArgumentException, match="FLAG_NON_BLOCKING"):
        CudaStream(device, 8)
    with pytest.raises(IllegalArgumentException, match="FLAG_DISABLE_TIMING"):
        CudaEvent(device, CudaEvent.FLAG_INTERPROCESS)


def test_query_is_a_code_without_a_truth_value(device, stream):
    for waitable in (stream, CudaEvent(device)):
        assert waitable.query() == CudaError.Success and waitable.is_done()
        with pytest.raises(IllegalArgumentException, match="is_done"):
            bool(waitable.query())


def test_download_waits_for_every_stream(pending):
    assert pending.item() == 7


def test_download_waits_for_a_closed_stream(pending, stream):
    stream.close()
    assert pending.item() == 7


def test_fill_comes_after_queued_work(pending):
    pending.fill_int(3, 1)
    pending.device.synchronize()
    assert pending.item() == 3


def test_upload_lands_before_the_next_launch(device, module, stream):
    data, out = CudaBuffer.empty(device, 1 << 18, np.float32), zeros(device, 1)
    saxpy = CudaKernel(module, "saxpy")
    for value in range(200):
        data.copy_from(np.full(1 << 18, value, np.float32))
        saxpy.launch(CudaGrid(1, 1, stream), 1, 1, data[-1:], out)
    assert out.item() == sum(range(200))


def test_stream_waits_for_an_event(device, module, stream, pending):
    other, event = CudaStream(device, CudaStream.FLAG_NON_BLOCKING), CudaEvent(device)
    event.record(stream)
    other.waitFor(event)
    CudaKernel(module, "slow_store").launch(CudaGrid(1, 1, other), pending, 8, 0)
    assert pending.item() == 8
    with pytest.raises(IllegalArgumentException, match="CudaEvent"):
        other.wait_for(stream)


def test_events_time_work(device, module):
    start, end = CudaEvent(device), CudaEvent(device, CudaEvent.FLAG_BLOCKING_SYNC)
    start.record(device)
    with pytest.raises(InvalidHandleCudaException, match="never recorded"):
        end.elapsed_time_since(start)
    CudaKernel(module, "slow_store").launch(CudaGrid(1, 1), zeros(device, 1, "i4"), 7, SLOW)
    end.record()
    end.synchronize()
    assert end.elapsedTimeSince(start) > 0 > start.elapsed_time_since(end)
    untimed = CudaEvent(device, CudaEvent.FLAG_DISABLE_TIMING)
    untimed.record()
    with pytest.raises(InvalidHandleCudaException, match="FLAG_DISABLE_TIMING"):
        untimed.elapsed_time_since(start)


def test_launches_and_closing_a_stream_do_not_wait(gpu):
    slow_store, out = CudaKernel(CudaModule(gpu, CONTRACT_PTX), "slow_store"), zeros(gpu, 1, "i4")
    stream, start, end = CudaStream(gpu), CudaEvent(gpu), CudaEvent(gpu)
    start.record(stream)
    slow_store.launch(CudaGrid(1, 1, stream), out, 7, 10 * SLOW)
    end.record(stream)
    assert stream.query() == CudaError.NotReady
    stream.close()
    assert not end.is_done()
    with pytest.raises(NotReadyCudaException, match="synchronize first"):
        end.elapsed_time_since(start)
    assert out.item() == 7


def test_a_new_event_is_done_whatever_became_of_the_last(device, stream, other, block):
    release = block(stream)
    for _ in range(3):
        CudaEvent(device).record(stream)
        event = CudaEvent(device)
        other.wait_for(event)
        for each in (event, other):
            each.synchronize(2)
        assert event.is_done() and not stream.is_done()
    if not device.is_simulated:
        assert event.handle and event.is_done()
    release()
