"""What one stream is waiting for holds up no other, and is never overlooked."""

import threading
import weakref

import numpy as np
import pytest

from pycudadrv import CudaEvent, CudaGraph, CudaStream, IllegalStateException
from support import pinned, zeros


def test_a_stream_that_only_waits_counts_as_busy(device, stream, other):
    event = CudaEvent(device)
    event.record(other)
    device.synchronize()
    stream.wait_for(event)
    assert device._context.busy() == [stream._resource]


def test_the_default_stream_is_left_alone_in_a_capture(device, stream):
    default, earlier, data = CudaStream.default(device), CudaEvent(device), zeros(device, 1, "i4")
    earlier.record(stream)
    with CudaGraph.capture(stream) as graph:
        for misuse in (default.query, default.is_done, lambda: default.wait_for(earlier)):
            with pytest.raises(IllegalStateException, match="cannot be part of a graph"):
                misuse()
        data.fill_int(3, 1, stream=stream)
    graph.replay()
    assert data.item() == 3


def test_a_slow_stream_keeps_only_its_own_arguments(device, stream, other, block):
    data, done, sources = zeros(device, 4, "i4"), CudaEvent(device), []
    arrays = [pinned(device, 4, np.int32) for _ in range(20)]
    resume = block(other)
    while arrays:
        data.copy_from(arrays[-1], stream=stream)
        sources.append(weakref.ref(arrays.pop()))
        done.record(stream)
        while not done.is_done():  # Unlike a wait, this releases nothing itself.
            pass
    assert sum(source() is not None for source in sources) <= 1
    resume()


def test_reading_on_a_stream_passes_another_streams_callback(device, stream, other):
    """The callback waits for that very copy."""
    data, started, copied, seen = zeros(device, 4, "i4"), threading.Event(), threading.Event(), []
    data.fill_int(7, 4, stream=stream)
    other.add_callback(lambda: seen.append(started.set() or copied.wait(5)))
    assert started.wait(5)
    assert data.to_array(stream=stream).tolist() == [7] * 4
    copied.set()
    other.synchronize()
    assert seen == [True]
