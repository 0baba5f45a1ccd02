"""New buffers and queued uploads take their data at once, and wait for no other work."""

import time

import numpy as np
import pytest
from cuda.bindings import driver

from pycudadrv import CudaBuffer, CudaGraph, CudaGrid, CudaKernel, CudaStream
from pycudadrv._memory.transfer import queued
from support import pinned, zeros

LAYOUTS = {
    "contiguous": lambda n: np.arange(n, dtype="i4"),
    "strided": lambda n: np.arange(n, dtype="i4").repeat(2)[::2],
    "byte-swapped": lambda n: np.arange(n, dtype=">i4"),
    "bytearray": lambda n: np.frombuffer(bytearray(np.arange(n, dtype="i4")), "i4"),
}
SIZES = [2, 1 << 14, 1 << 15, 3 << 20]


@pytest.mark.parametrize("count", SIZES)
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("is_busy", [False, True])
def test_a_queued_upload_has_taken_its_array(device, stream, block, layout, count, is_busy):
    whole, columns = zeros(device, count, np.int32), zeros(device, (count, 2), np.int32)[:, 0]
    columns.fill(0)  # Loading its kernel would wait for the device.
    columns.copy_from(whole)
    release, host = block(stream) if is_busy else int, LAYOUTS[layout](count)
    for target in (whole, columns):
        target.copy_from(host, stream=stream)
    fresh = CudaBuffer.from_array(device, host, stream)
    host[:] = 9
    release()
    for target in (whole, columns, fresh):
        assert np.array_equal(target.to_array(), np.arange(count))


def test_snapshots_are_bounded(gpu, monkeypatch):
    monkeypatch.setattr(queued, "SNAPSHOT_BYTES", 3 << 20)
    stream, buffer, host = CudaStream(gpu), CudaBuffer(gpu, 1 << 20), np.ones(1 << 20, "u1")
    finished = []
    stream.add_callback(lambda: time.sleep(0.5) or finished.append(True))
    waited = [buffer.copy_from(host, stream=stream) or bool(finished) for _ in range(4)]
    assert waited == [False, False, False, True]


@pytest.mark.parametrize("count", [2, 1 << 20])
def test_an_upload_follows_a_queued_download_to_its_array(device, stream, block, count):
    first = CudaBuffer.from_array(device, np.arange(count, dtype="i4"))
    second, host = zeros(device, count - 1, np.int32), np.zeros(count, "i4")
    release = block(stream)
    first.copy_to(host, stream=stream)
    second.copy_from(host[1:], stream=stream)
    release()
    assert np.array_equal(CudaBuffer.from_array(device, host).to_array(), np.arange(count))
    assert np.array_equal(second.to_array(), np.arange(1, count))


@pytest.mark.parametrize("key", np.s_[0, (..., 0)], ids=["rows", "columns"])
def test_a_download_to_another_part_of_an_array_changes_no_upload(device, stream, block, key):
    host, (first, second) = np.ones((2, 2), "i4"), (zeros(device, 2, np.int32) for _ in range(2))
    release, source = block(stream), host[1] if key == 0 else host[:, 1]
    first.copy_to(host[key], stream=stream)
    second.copy_from(source, stream=stream)
    source[:] = 9
    release()
    assert second.to_array().tolist() == [1, 1]


def test_a_graph_reads_at_each_replay_and_changes_no_other_upload(device, stream, block):
    data, other, host = zeros(device, 2, np.int32), zeros(device, 2, np.int32), np.ones(2, "i4")
    with CudaGraph.capture(stream) as graph:
        data.copy_from(host, stream=stream)
        data.copy_to(host, stream=stream)
    host[:] = 2
    graph.replay()
    stream.synchronize()
    release = block(stream)
    other.copy_from(host, stream=stream)
    host[:] = 9
    release()
    assert data.to_array().tolist() == other.to_array().tolist() == [2, 2]


@pytest.mark.parametrize("count", SIZES)
@pytest.mark.parametrize("flags", [0, 1])
def test_a_new_buffer_waits_for_no_stream(device, other, block, count, flags):
    values = {name: make(count) for name, make in LAYOUTS.items()}
    CudaBuffer.from_array(device, values["strided"]).close()  # This may pin memory, once.
    dropped = CudaBuffer.from_array(device, np.full(count, 7, "i4"))
    slow = CudaStream(device, flags)
    release = block(slow)
    dropped.fill(8, stream=slow)
    del dropped
    made = [CudaBuffer.from_array(device, each) for each in values.values()]
    empty = CudaBuffer.zeros(device, count, "i4")
    for each in values.values():
        each[:] = 9
    assert not slow.is_done()
    release()
    assert not empty.to_array(stream=other).any()
    device.synchronize()
    assert all(np.array_equal(each.to_array(), np.arange(count)) for each in made)
    assert not empty.to_array().any()


def test_a_pinned_source_is_read_after_the_work_that_writes_it(device, stream, block):
    host, sevens = pinned(device, 4, np.int32), CudaBuffer.from_array(device, np.full(4, 7, "i4"))
    stream.add_callback(lambda: time.sleep(0.05))
    sevens.copy_to(host, stream=stream)
    assert CudaBuffer.from_array(device, host).to_array().tolist() == [7] * 4


@pytest.mark.parametrize("use", ["launch", "copy", "replay", "address"])
def test_every_stream_finds_a_large_new_buffer_filled(gpu, gpu_features, use):

    add, stream, count = CudaKernel(gpu_features, "add"), CudaStream(gpu, 1), 15 << 20
    grid, out = CudaGrid(1, 1, stream), zeros(gpu, 1, np.int32)
    with CudaGraph.capture(stream) as graph:
        add.launch(grid, out, 1, 1)
    for _ in range(20):
        with CudaBuffer.empty(gpu, count, "i4") as dirty:
            dirty.fill(-5)
        last = CudaBuffer.zeros(gpu, count, "i4")[-1:]
        if use == "launch":
            add.launch(grid, last, 1, 1)
        elif use == "replay":
            graph.launches[0].set(0, last)
            graph.replay()
        elif use == "copy":
            out.copy_from(last, stream=stream)
        else:
            driver.cuMemcpyDtoDAsync(out.address, last.address, 4, stream.handle)
            stream.synchronize()
        adds = use in ("launch", "replay")
        assert (last if adds else out).item() == adds
