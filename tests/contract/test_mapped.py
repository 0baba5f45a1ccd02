"""Pinned and registered host arrays as arguments, and tables of buffers."""

import gc
import threading
import weakref

import numpy as np
import pytest

from pycudadrv import (
    Cuda,
    CudaBuffer,
    CudaDevice,
    CudaGraph,
    CudaGrid,
    IllegalArgumentException,
    IllegalStateException,
    Parameters,
)
from support import pinned, zeros


def test_a_kernel_reaches_a_pinned_array_in_place(device, stream, add):
    array, grid = pinned(device, 6, np.int32), CudaGrid(1, 4, stream)
    add.launch(grid, array, 4, 1)
    add.launch(grid, array[2:], 4, 10)
    add.launch(grid, Parameters(array[5:], 1, 100))
    add.launch(grid, memoryview(array).cast("B"), 1, 1000)
    add.launch(grid, np.uint64(array.ctypes.data + 4), 2, 10_000)
    add.launch(grid, array[6:], 0, 1)
    add.launch(grid, pinned(device, 0, np.int32), 0, 1)
    stream.synchronize()
    assert array.tolist() == [1001, 10_001, 10_011, 11, 10, 110]


def test_a_pinned_array_is_checked(device, add, changes):
    array = pinned(device, 8, np.int32)
    for given, message in [
        (array.view("f4"), r"argument 1\) is int32\* but got a pinned float32 array"),
        (array.view("u1")[1:5].view("i4"), "not aligned"),
        (array.view(">i4"), "byte-swapped"),
        (array[::2], r"strided=\[0\]"),
        (array.copy(), "host array"),
        (memoryview(bytes(8)).cast("P"), "memoryview"),
    ]:
        with pytest.raises(IllegalArgumentException, match=message):
            add.launch(CudaGrid(1, 1), given, 1, 1)
    changes("add_column", strided=True).launch(CudaGrid(1, 4), array[::-2], -2, 5)
    device.synchronize()
    assert array.tolist() == [0, 5] * 4


def test_queued_work_and_graphs_keep_a_pinned_array(device, stream, changes, block):
    out, mix = zeros(device, 1), changes("sum_firsts")
    rows = pinned(device, 1, np.uint64)
    (value := pinned(device, 1, np.float32)).fill(3)
    rows[0] = value.ctypes.data
    with CudaGraph.capture(stream) as graph:
        mix.launch(CudaGrid(1, 1, stream), rows, 1, out)
    release = block(stream)
    del rows
    gc.collect()
    graph.replay()
    del graph
    gc.collect()
    release()
    assert out.item() == 3


def test_registered_memory_is_an_argument_inside_its_block(device, stream, add):
    array, grid = np.zeros((3, 2), np.int32), CudaGrid(1, 6, stream)
    for _ in range(2):
        with Cuda.register_host_memory(array, device) as same:
            add.launch(grid, array, 6, 1)
            add.launch(grid, array[2], 2, 10)
            add.launch(grid, np.uint64(array.ctypes.data), 1, 100)
    assert same is array and array.tolist() == [[202, 2], [2, 2], [22, 22]]
    with pytest.raises(IllegalArgumentException, match="host array"):
        add.launch(grid, array, 6, 1)


def test_unregistering_waits_for_the_work(device, stream, add, block):
    array = np.zeros(1 << 12, np.int32)
    with Cuda.register_host_memory(array, device):
        release = block(stream)
        add.launch(CudaGrid(1, 1, stream), array, 1, 7)
        threading.Timer(0.05, release).start()
        assert array[0] == 0
    assert array[0] == 7


@pytest.mark.parametrize("use", ["launch", "copy", "set"])
def test_a_graph_refuses_memory_that_is_no_longer_registered(device, stream, add, use):
    array, data = np.zeros(4, np.int32), zeros(device, 4, np.int32)
    with Cuda.register_host_memory(array, device):
        with CudaGraph.capture(stream) as graph:
            add.launch(CudaGrid(1, 4, stream), array if use == "launch" else data, 4, 7)
            if use == "copy":
                data.copy_to(array, stream=stream)
        if use == "set":
            graph.launches[0].set(0, array)
        graph.replay()
    assert array.tolist() == [7] * 4
    with pytest.raises(IllegalStateException, match="no longer registered"):
        graph.replay()


def test_what_cannot_be_registered(device, add):
    array = np.zeros(1 << 12, np.int32)
    for bad in (array[::2], b"1234", [1, 2], np.array([None]), np.int32(1)):
        with pytest.raises(IllegalArgumentException):
            Cuda.register_host_memory(bad, device)
    with (
        Cuda.register_host_memory(array[:2048], device),
        Cuda.register_host_memory(array[:0], device),
    ):
        for again in (array, array[5:9], array[2047:], pinned(device, 1, np.int32)):
            with pytest.raises(IllegalArgumentException, match="already"):
                Cuda.register_host_memory(again, device)
        with pytest.raises(IllegalArgumentException, match="host array"):
            add.launch(CudaGrid(1, 1), array, 1, 1)
        add.launch(CudaGrid(1, 1), array[:9], 1, 1)
    assert array[0] == 1


def test_neighbours_are_registered_apart(device, add):
    array = np.zeros(8, np.int32)
    with Cuda.register_host_memory(array[:4], device):
        with Cuda.register_host_memory(array[4:], device):
            add.launch(CudaGrid(1, 4), array[4:], 4, 2)
        add.launch(CudaGrid(1, 4), array[:4], 4, 1)
    assert array.tolist() == [1] * 4 + [2] * 4


@pytest.mark.parametrize("queued", [False, True])
@pytest.mark.parametrize("part", [slice(0, 2000), slice(2000, None), slice(2000, 3000)], ids=str)
def test_an_array_that_is_partly_registered_copies(device, stream, part, queued):
    array, on = np.arange(5000), stream if queued else None
    with Cuda.register_host_memory(array[part], device):
        buffer = CudaBuffer.from_array(device, array, on)
        buffer[:1].fill(-1, stream=on)
        buffer.copy_to(array, stream=on)
        wide = zeros(device, (50, 101), array.dtype)
        wide[:, 1:].copy_from(array, stream=on)
        assert wide[:, 1:].to_array().tobytes() == array.tobytes()
    assert array.tolist() == [-1, *range(1, 5000)]


def test_a_dropped_registration_ends(device):
    array = np.zeros(4)
    Cuda.register_host_memory(array, device)
    device.synchronize()
    gone = weakref.ref(array)
    del array
    assert gone() is None


def floats(device, *values):
    return [CudaBuffer.from_array(device, np.float32([value])) for value in values]


def test_a_table_keeps_its_buffers_alive(device, stream, changes, live_handles):
    table, out = CudaBuffer.from_array(device, floats(device, 1, 20, 300)), zeros(device, 1)
    gc.collect()
    assert (table.dtype, table.shape, live_handles()) == (np.uint64, (3,), 5)
    for view, count, total in (table, 3, 321), (table[1:], 2, 320), (table[2], 1, 300):
        changes("sum_firsts").launch(CudaGrid(1, 1, stream), view, count, out)
        assert out.item() == total
    copy = CudaBuffer.from_array(device, table[::2])
    table.close()
    changes("sum_firsts").launch(CudaGrid(1, 1, stream), copy, 2, out)
    assert out.item() == 301
    copy.close()
    device.synchronize()
    assert live_handles() == 1


def test_a_closed_graph_lets_go_of_a_tables_buffers(device, stream, changes, live_handles):
    table, out = CudaBuffer.from_array(device, floats(device, 1, 2)), zeros(device, 1)
    with CudaGraph.capture(stream) as graph:
        changes("sum_firsts").launch(CudaGrid(1, 1, stream), table, 2, out)
    del table
    graph.replay()
    assert out.item() == 3 and live_handles() >= 5  # Bounds checks add the entries' bounds.
    graph.close()
    for _ in range(2):  # The table's release is what drops its buffers.
        device.synchronize()
    assert live_handles() == 1


def test_a_table_is_held_to_its_parameters_type(device, changes):
    kernel, out = changes("sum_firsts"), zeros(device, 1)
    table = CudaBuffer.from_array(device, [*floats(device, 1, 2), zeros(device, 1, np.int32)])
    with pytest.raises(
        IllegalArgumentException, match=r"float32\*\* .*table.*buffer 2 holds int32"
    ):
        kernel.launch(CudaGrid(1, 1), table, 2, out)
    with pytest.raises(
        IllegalArgumentException, match=r"argument 3\) is float32\* but got a table"
    ):
        kernel.launch(CudaGrid(1, 1), table[:2], 2, table)
    kernel.launch(CudaGrid(1, 1), table[:2], 2, out)
    assert out.item() == 3


def test_a_table_with_a_closed_buffer_is_refused(device, stream, changes):
    rows, kernel, out = floats(device, 1, 2), changes("sum_firsts"), zeros(device, 1)
    table, grid = CudaBuffer.from_array(device, rows, stream), CudaGrid(1, 1, stream)
    kernel.launch(grid, table, 2, out)
    with CudaGraph.capture(stream) as graph:
        kernel.launch(grid, table, 2, out)
    graph.replay()
    rows[1].close()
    with pytest.raises(
        IllegalStateException, match=r"argument 1\): buffer 1 of the table is closed"
    ):
        kernel.launch(grid, table, 2, out)
    with pytest.raises(IllegalStateException, match="closed"):
        graph.replay()
    with pytest.raises(IllegalStateException, match="buffer 1 of the table is closed"):
        CudaBuffer.from_array(device, rows)


def test_a_launch_follows_the_streams_of_a_tables_pooled_buffers(
    device, stream, other, changes, block
):
    out, row = zeros(device, 1), CudaBuffer.empty(device, 1, np.float32, other)
    table, kernel = CudaBuffer.from_array(device, [row]), changes("sum_firsts")
    release = block(other)
    row.fill(4, stream=other)
    kernel.launch(CudaGrid(1, 1, stream), table, 1, out)
    assert not stream.is_done()
    release()
    assert out.item() == 4


def test_what_makes_no_table(device):
    stranger = zeros(CudaDevice.simulated(strict=True), 1)
    for rows, message in ([zeros(device, 1), 5], "entry 1 is a int"), ([stranger], "is on"):
        with pytest.raises(IllegalArgumentException, match=message):
            CudaBuffer.from_array(device, rows)
