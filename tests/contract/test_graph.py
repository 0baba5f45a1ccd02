import gc
import pickle

import numpy as np
import pytest

from pycudadrv import (
    CudaBuffer,
    CudaEvent,
    CudaGraph,
    CudaGrid,
    CudaKernel,
    CudaModule,
    IllegalArgumentException,
    IllegalStateException,
)
from support import CONTRACT_PTX, finish_releases, pinned, zeros


def test_capture_runs_nothing_and_each_replay_runs_all(device, stream, other, add):
    data = zeros(device, 4, np.int32)
    with CudaGraph.capture(stream) as graph:
        for amount in (1, 10):
            add.launch(CudaGrid(1, 4, stream), data, 4, amount)
    assert not data.to_array().any()
    graph.replay()
    assert data.to_array().tolist() == [11] * 4
    graph.replay(other)
    assert data.to_array().tolist() == [22] * 4


@pytest.mark.parametrize("kind", ["pinned", "ordinary", "strided"])
def test_each_replay_copies_the_host_arrays_as_they_are_then(device, stream, add, kind):
    make = {
        "pinned": lambda: pinned(device, 4, np.int32),
        "ordinary": lambda: np.zeros(4, np.int32),
        "strided": lambda: np.zeros(8, np.int32)[::2],
    }[kind]
    source, target, calls = make(), make(), []
    with CudaGraph.capture(stream) as graph:
        data = CudaBuffer.from_array(device, source, stream)
        add.launch(CudaGrid(1, 4, stream), data, 4, 1)
        data[3:].fill_int(-1, 1, stream=stream)
        data.copy_to(target, stream=stream)
        stream.add_callback(lambda: calls.append(target.tolist()))
    del data
    for value in (5, 7):
        source[:] = value
        graph.replay()
        stream.synchronize()
    assert calls == [[6, 6, 6, -1], [8, 8, 8, -1]]


def test_it_keeps_alive_what_it_uses(device, stream, live_handles):
    out = zeros(device, 1)
    with CudaGraph.capture(stream) as graph:
        saxpy = CudaKernel(CudaModule(device, CONTRACT_PTX), "saxpy")
        x = CudaBuffer.empty(device, 1, np.float32)
        x.fill_float(3, 1, stream=stream)
        saxpy.launch(CudaGrid(1, 1, stream), 1, 2.0, x, out)
    del saxpy, x
    gc.collect()
    graph.replay()
    assert (out.item(), live_handles()) == (6, 4)
    graph.close()
    finish_releases(device)
    assert live_handles() == 1
    with pytest.raises(IllegalStateException, match="graph is closed"):
        graph.replay()


def test_a_closed_buffer_stops_the_replay(device, stream, add):
    with zeros(device, 1, np.int32) as data, CudaGraph.capture(stream) as graph:
        add.launch(CudaGrid(1, 1, stream), data, 1, 1)
    with pytest.raises(IllegalStateException, match="capture it again.*buffer is closed"):
        graph.replay()


def test_a_stream_that_waits_for_an_event_joins_the_graph(device, stream, other, add):
    data, event = zeros(device, 2, np.int32), CudaEvent(device)
    with CudaGraph.capture(stream) as graph:
        data.fill_int(1, 2, stream=stream)
        event.record(stream)
        other.wait_for(event)
        add.launch(CudaGrid(1, 1, stream), data[:1], 1, 10)
        add.launch(CudaGrid(1, 1, other), data[1:], 1, 20)
    assert not data.to_array().any()
    graph.replay()
    assert data.to_array().tolist() == [11, 21]
    with pytest.raises(IllegalStateException, match="recorded into a graph"):
        event.synchronize()


def test_what_cannot_be_captured_is_refused_and_the_capture_goes_on(device, stream, add):
    data, earlier = zeros(device, 1, np.int32), CudaEvent(device)
    earlier.record(stream)
    with CudaGraph.capture(stream) as graph:
        for misuse in (
            data.to_array,
            lambda: data.to_array(stream=stream),
            lambda: data.fill_int(9, 1),
            lambda: add.launch(CudaGrid(1, 1), data, 1, 1),
            lambda: stream.wait_for(earlier),
            stream.synchronize,
            stream.query,
            device.synchronize,
            earlier.record,
            graph.replay,
            CudaGraph.capture(stream).__enter__,
        ):
            with pytest.raises(IllegalStateException, match="graph|captured"):
                misuse()
        CudaBuffer(device, 4).close()
        add.launch(CudaGrid(1, 1, stream), data, 1, 5)
    graph.replay()
    assert data.item() == 5


def test_an_error_in_the_block_leaves_the_stream_usable(device, stream, add, live_handles):
    data = zeros(device, 1, np.int32)
    with pytest.raises(ZeroDivisionError), CudaGraph.capture(stream) as graph:
        add.launch(CudaGrid(1, 1, stream), data, 1, 5)
        add.launch(CudaGrid(1, 1, stream), data, 1, 1 // 0)
    add.launch(CudaGrid(1, 1, stream), data, 1, 1)
    assert (data.item(), live_handles()) == (1, 1)
    with pytest.raises(IllegalStateException, match="has not been captured"):
        graph.replay()


def test_an_empty_graph_and_misuse(stream):
    with CudaGraph.capture(stream) as graph:
        pass
    graph.replay()
    stream.synchronize()
    for misuse in (CudaGraph, lambda: CudaGraph.capture(None), lambda: pickle.dumps(graph)):
        with pytest.raises(IllegalArgumentException):
            misuse()
