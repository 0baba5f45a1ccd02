"""Launches that are changed after their capture, and conditional blocks."""

import ctypes
import gc
import itertools
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from interrupts import interrupt_at
from pycudadrv import (
    CudaBuffer,
    CudaEvent,
    CudaGraph,
    CudaGraphLaunch,
    CudaGrid,
    CudaKernel,
    CudaModule,
    CudaStream,
    IllegalArgumentException,
    IllegalStateException,
    InvalidValueCudaException,
)
from support import CONTRACT_PTX, finish_releases, pinned, run_python, zeros


def ints(device, *values):
    return CudaBuffer.from_array(device, np.array(values, np.int32))


def test_set_changes_one_argument_of_one_launch(device, stream, add):
    first, second = ints(device, 0, 0), ints(device, 0, 0)
    with CudaGraph.capture(stream) as graph:
        for amount in (1, 10):
            add.launch(CudaGrid(1, 2, stream), first, 2, amount)
    assert [launch.kernel for launch in graph.launches] == [add, add]
    for amount in (100, np.int16(200), ctypes.c_int(300), 400):
        graph.launches[1].set(2, amount)
        graph.replay()
    graph.launches[0].set(0, second)
    graph.launches[0].set(1, 1)
    graph.replay()
    assert (first.to_array().tolist(), second.to_array().tolist()) == ([1404] * 2, [1, 0])


def test_set_leaves_the_neighbours_bytes_alone(device, stream, changes):
    out, values = zeros(device, 1, np.float64), [1, 20.0, 300, 4000.0]
    with CudaGraph.capture(stream) as graph:
        changes("mix").launch(CudaGrid(1, 1, stream), *values, out)
    for index, value in [(0, -2), (2, -7), (3, 0.5), (1, 1e6), (0, 3), (2, 9)]:
        graph.launches[0].set(index, value)
        graph.replay()
        values[index] = value
        assert out.item() == sum(values)


def test_a_queued_replay_keeps_the_arguments_that_it_had(device, stream, add, block):
    data, left, flag = ints(device, 0), ints(device, 0), ints(device, 1)
    with CudaGraph.capture(stream) as graph:
        add.launch(CudaGrid(1, 1, stream), data, 1, 1)
        with graph.only_if(flag):
            add.launch(CudaGrid(1, 1, stream), left, 1, 1)
    graph.replay()
    stream.synchronize()
    release = block(stream)
    graph.replay()
    release()
    for launch in graph.launches:
        launch.set(2, 100)
    graph.replay()
    assert (data.item(), left.item()) == (102, 102)


def test_set_is_checked_as_a_launch_is(device, stream, add):
    data, closed = ints(device, 0), ints(device, 0)
    closed.close()
    with CudaGraph.capture(stream) as graph:
        add.launch(CudaGrid(1, 1, stream), data, 1, 5)
        with pytest.raises(IllegalStateException, match="has not been captured"):
            len(graph.launches)
    (launch,) = graph.launches
    launch.set(2, 5)
    for index, value, error, message in [
        (2, 2.5, IllegalArgumentException, r"add: amount \(argument 3\) is int32 but got 2.5"),
        (2, 2**31, IllegalArgumentException, "argument 3.*to 2147483647"),
        (2, data, IllegalArgumentException, "argument 3.*pass an integer"),
        (0, zeros(device, 1), IllegalArgumentException, r"argument 1\) is int32.*float32"),
        (0, np.zeros(1, "i4"), IllegalArgumentException, "argument 1.*host array"),
        (0, ints(device, 1, 2, 3)[::2], IllegalArgumentException, r"strided=\[0\]"),
        (0, closed, IllegalStateException, r"argument 1\) is a buffer that was closed"),
        (3, 1, IndexError, "no argument 3"),
        (-1, 1, IndexError, "no argument -1"),
        ("amont", 1, IllegalArgumentException, "did you mean amount"),
        (1.0, 1, IllegalArgumentException, "index must be an integer"),
    ]:
        with pytest.raises(error, match=message):
            launch.set(index, value)
    graph.replay()
    assert data.item() == 5
    graph.close()
    for use in (lambda: launch.set(2, 1), lambda: launch.set_grid(launch.grid)):
        with pytest.raises(IllegalStateException, match="graph is closed"):
            use()
    with pytest.raises(IllegalArgumentException, match="graph.launches"):
        CudaGraphLaunch()


def test_a_graph_keeps_what_is_set_and_lets_go_of_what_was(device, stream, add, live_handles):
    with CudaGraph.capture(stream) as graph:
        add.launch(CudaGrid(1, 1, stream), CudaBuffer(device, 4), 1, 5)
    for _ in range(3):
        graph.launches[0].set(0, ints(device, 1))
        graph.replay()
    gc.collect()
    device.synchronize()
    assert live_handles() == 2
    graph.close()
    finish_releases(device)
    assert live_handles() == 0


def test_closed_buffers_stop_the_replay_until_they_are_replaced(device, stream, add):
    old, new, last = (ints(device, 0) for _ in range(3))
    with CudaGraph.capture(stream) as graph:
        add.launch(CudaGrid(1, 1, stream), old, 1, 5)
    graph.replay()
    graph.launches[0].set(0, new)
    old.close()
    graph.replay()
    assert new.item() == 5
    new.close()
    with pytest.raises(IllegalStateException, match=r"set\(\) another.*buffer is closed"):
        graph.replay()
    graph.launches[0].set(0, last)
    graph.replay()
    assert last.item() == 5


def test_a_pooled_buffer_that_is_set_is_ordered_with_the_replay(device, stream, other, add):
    with CudaGraph.capture(stream) as graph:
        add.launch(CudaGrid(1, 1, stream), None, 0, 5)
    graph.replay()
    pooled = CudaBuffer.from_array(device, np.int32([7]), other)
    graph.launches[0].set(0, pooled)
    graph.launches[0].set(1, 1)
    graph.replay()
    assert pooled.item() == 12


def test_an_unloaded_module_stops_a_change(device, stream):
    module, x = CudaModule(device, CONTRACT_PTX), zeros(device, 1)
    with CudaGraph.capture(stream) as graph:
        CudaKernel(module, "saxpy").launch(CudaGrid(1, 1, stream), 1, 2.0, x, x)
    graph.launches[0].set(1, 3.0)
    module.unload()
    with pytest.raises(IllegalStateException, match="unloaded"):
        graph.launches[0].set(1, 4.0)


def test_set_grid(device, stream, changes):
    total = ints(device, 0)
    with CudaGraph.capture(stream) as graph:
        total.fill(0, stream=stream)
        changes("bounded").launch(CudaGrid(1, 1, stream), total)
    (launch,) = graph.launches
    for grid, threads in [
        (CudaGrid((2, 3), 5), 30),
        (CudaGrid.covering(0, 32), 0),
        (CudaGrid(1, 2, 60_000, stream), 2),
    ]:
        launch.set_grid(grid)
        launch.set(0, total)
        graph.replay()
        assert total.item() == threads and launch.grid is grid
    for grid, error, message in [
        (CudaGrid(1, 128), InvalidValueCudaException, "128 threads.*64"),
        (CudaGrid(0, 1), InvalidValueCudaException, "empty"),
        (CudaGrid(1, 1, 1 << 20), InvalidValueCudaException, "shared memory"),
        (CudaGrid(1, 1, cooperative=True), IllegalArgumentException, "cooperative=False"),
        (CudaGrid(1, 1, priority=-1), IllegalArgumentException, "priority=None"),
        ((1, 1), IllegalArgumentException, "CudaGrid"),
    ]:
        with pytest.raises(error, match=message):
            launch.set_grid(grid)
    graph.replay()
    assert total.item() == 2


def test_a_changed_launch_stays_cooperative(device, stream, features):
    data, out = zeros(device, 8, np.int32), zeros(device, 8, np.int32)
    with CudaGraph.capture(stream) as graph:
        CudaKernel(features, "rotate").launch(CudaGrid(2, 32, stream, cooperative=True), data, data)
    graph.launches[0].set(1, out)
    graph.launches[0].set_grid(CudaGrid(8, 32, cooperative=True))
    with pytest.raises(InvalidValueCudaException, match="all its 100000 blocks"):
        graph.launches[0].set_grid(CudaGrid(100_000, 32, cooperative=True))
    graph.replay()
    assert out.to_array().tolist() == [1, 2, 3, 4, 5, 6, 7, 0]


def test_a_changed_launch_keeps_its_clusters(gpu, hopper, gpu_features):
    stream, out = CudaStream(gpu), zeros(gpu, 8, np.int32)
    with CudaGraph.capture(stream) as graph:
        CudaKernel(gpu_features, "neighbours").launch(CudaGrid(4, 32, stream, cluster=4), None)
    graph.launches[0].set(0, out)
    graph.launches[0].set_grid(CudaGrid(8, 32, cluster=4))
    with pytest.raises(InvalidValueCudaException, match="no multiple of the cluster"):
        graph.launches[0].set_grid(CudaGrid(6, 32, cluster=4))
    graph.replay()
    assert out.to_array().tolist() == [1, 2, 3, 0, 5, 6, 7, 4]


def test_repeat_while_reads_its_flag_before_each_pass(device, stream, add, changes):
    left, total, one = ints(device, 0), ints(device, 0), CudaGrid(1, 1, stream)
    with CudaGraph.capture(stream) as graph:
        total.fill(1000, stream=stream)
        with graph.repeat_while(left):
            add.launch(one, total, 1, 10)
            changes("count_down").launch(one, left)
        add.launch(one, total, 1, 1)
    for passes, amount in (0, 10), (1, 10), (7, 10), (3, 100):
        left.fill(passes)
        graph.launches[0].set(2, amount)
        graph.replay()
        assert (total.item(), left.item()) == (1001 + passes * amount, 0)


@pytest.mark.parametrize(("dtype", "value"), [("?", 1), ("i1", -1), ("u2", 256), ("i8", 1 << 40)])
def test_only_if_takes_any_integer(device, stream, add, dtype, value):
    flags, total = CudaBuffer.from_array(device, np.array([1, 0, 1], dtype)), ints(device, 0)
    with CudaGraph.capture(stream) as graph, graph.only_if(flags[1]):
        add.launch(CudaGrid(1, 1, stream), total, 1, 5)
    graph.replay()
    assert total.item() == 0
    flags[1].fill(value)
    graph.replay()
    assert total.item() == 5


def test_blocks_nest_and_take_copies_and_fills(device, stream, add, changes):
    outer, inner, total, never = ints(device, 3), ints(device, 0), ints(device, 0), ints(device, 0)
    one, down, seen = CudaGrid(1, 1, stream), changes("count_down"), pinned(device, 1, np.int32)
    column = zeros(device, (2, 2), np.float64)
    with CudaGraph.capture(stream) as graph, graph.repeat_while(outer):
        inner.copy_from(outer, stream=stream)
        with graph.repeat_while(inner):
            add.launch(one, total, 1, 1)
            down.launch(one, inner)
        with graph.only_if(never):
            total.fill(-1, stream=stream)
        with graph.only_if(outer):
            pass
        column[:, 1].fill(0.1, stream=stream)
        total.copy_to(seen, stream=stream)
        down.launch(one, outer)
    graph.replay()
    assert (total.item(), seen[0], column.to_array().tolist()) == (6, 6, [[0, 0.1]] * 2)


def test_other_streams_follow_into_a_block_and_out_of_it(device, stream, other, add, changes):
    left, data, event = ints(device, 4), ints(device, 0, 0), CudaEvent(device)
    with CudaGraph.capture(stream) as graph:
        event.record(stream)
        with graph.repeat_while(left):
            other.wait_for(event)
            add.launch(CudaGrid(1, 1, other), data[1:], 1, 10)
            add.launch(CudaGrid(1, 1, stream), data, 1, 1)
            changes("count_down").launch(CudaGrid(1, 1, stream), left)
            event.record(other)
        stream.wait_for(event)
        add.launch(CudaGrid(1, 2, other), data, 2, 100)
    assert not data.to_array().any()
    graph.replay()
    assert data.to_array().tolist() == [104, 140]


def test_what_a_block_refuses(device, stream, add):
    flag, total = ints(device, 1), ints(device, 0)
    misfits = zeros(device, 1), ints(device, 1, 1), CudaBuffer(device, 1), 1, np.ones(1, "?")
    with CudaGraph.capture(stream) as graph:
        for bad in misfits:
            with pytest.raises(IllegalArgumentException, match="flag must"):
                graph.repeat_while(bad)
        with graph.only_if(flag):
            for misuse in (
                lambda: stream.add_callback(print),
                lambda: total.copy_from(np.int32([1]), stream=stream),
            ):
                with pytest.raises(IllegalStateException, match="device alone.*pinned"):
                    misuse()
            add.launch(CudaGrid(1, 1, stream), total, 1, 5)
    graph.replay()
    assert total.item() == 5
    with pytest.raises(IllegalStateException, match="inside the graph's `with` block"):
        graph.only_if(flag)
    flag.close()
    with pytest.raises(IllegalStateException, match="closed"):
        graph.replay()


def test_an_error_in_a_block_discards_the_graph(device, stream, add):
    flag, one = ints(device, 1), CudaGrid(1, 1, stream)
    with pytest.raises(ZeroDivisionError), CudaGraph.capture(stream) as graph:  # noqa: SIM117
        with graph.repeat_while(flag), graph.only_if(flag):
            add.launch(one, flag, 1, 5)
            add.launch(one, flag, 1, 1 // 0)
    with pytest.raises(IllegalStateException, match="did not reach its end"):  # noqa: SIM117
        with CudaGraph.capture(stream) as graph:
            with pytest.raises(ZeroDivisionError), graph.repeat_while(flag):
                add.launch(one, flag, 1, 1 // 0)
    add.launch(one, flag, 1, 1)
    assert flag.item() == 2


def test_a_capture_that_another_library_ruins_in_a_block(gpu):
    script = """
import numpy as np
from cuda.bindings import driver
from pycudadrv import *
device = CudaDevice(0)
stream, flag = CudaStream(device), CudaBuffer.zeros(device, 1, np.int32)
for _ in range(20):
    try:
        with CudaGraph.capture(stream) as graph, graph.only_if(flag), graph.repeat_while(flag):
            flag.fill(1, stream=stream)
            driver.cuStreamSynchronize(stream.handle)
    except StreamCaptureInvalidatedCudaException:
        flag.fill(flag.item() + 1, stream=stream)
print(flag.item())
"""
    result = run_python("-c", script)
    assert (result.returncode, result.stdout, result.stderr) == (0, "20\n", "")


def test_ctrl_c_at_any_point_of_a_block_leaves_the_stream_usable(device, stream, add):
    flag, one = ints(device, 0), CudaGrid(1, 1, stream)

    def capture():
        with CudaGraph.capture(stream) as graph, graph.repeat_while(flag):
            flag.fill_int(0, 1, stream=stream)

    capture()
    for point in itertools.count(1):
        reached = interrupt_at(point, capture)
        add.launch(one, flag, 1, 1)
        assert flag.item() == point
        if not reached:
            break
    assert point > 100


def test_threads_change_and_replay_one_graph(device, stream, add):
    totals = [ints(device, 0) for _ in range(4)]
    with CudaGraph.capture(stream) as graph:
        for total in totals:
            add.launch(CudaGrid(1, 1, stream), total, 0, 0)

    def work(position):
        for value in range(25):
            graph.launches[position].set(2, (int, ctypes.c_int)[value % 2](value + position))
            graph.launches[position - 1].set(1, 1)
            graph.replay()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    before = [total.item() for total in totals]
    graph.replay()
    assert [total.item() - n for total, n in zip(totals, before, strict=True)] == [24, 25, 26, 27]


def test_a_dropped_graph_goes_without_the_collector(device, stream, add):
    data = ints(device, 0)
    with CudaGraph.capture(stream) as graph, graph.only_if(data):
        add.launch(CudaGrid(1, 1, stream), data, 1, 5)
    resource, gone = graph._state.graph, weakref.ref(graph)
    del graph
    assert gone() is None and resource.closed
