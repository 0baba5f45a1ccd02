"""Hazards between streams, and with the host: each with the wait that mends it, and without."""

import gc
import re
import threading
import warnings
from types import SimpleNamespace

import numpy as np
import pytest

from pycudadrv import (
    CudaBuffer,
    CudaEvent,
    CudaGraph,
    CudaGrid,
    CudaKernel,
    CudaModule,
    CudaStream,
    HazardWarning,
)
from support import pinned, zeros

SOURCE = """
__global__ void set(int* to, int value, int step) { to[threadIdx.x * step] = value; }
__global__ void copy(int* to, const int* from) { to[threadIdx.x] = from[threadIdx.x]; }
__global__ void count(int* total) { atomicAdd(total, 1); }
__constant__ int gain;
__global__ void amplify(int* to) { to[threadIdx.x] = gain; }
__global__ void locked(int* lock, int* total) {
    while (atomicCAS(lock, 0, 1)) {}
    __threadfence();
    *total += 1;
    __threadfence();
    atomicExch(lock, 0);
}
__global__ void last_block(int* out, int* partial, unsigned* done, int value) {
    if (threadIdx.x) return;
    partial[0] = value;
    __threadfence();
    if (atomicInc(done, 0) == 0) *out = *(volatile int*)partial;
}
"""
N = 32
STREAMS = "race between streams; record an event"
CHANGED = "host array was changed while its upload was pending"


@pytest.fixture
def g(device):
    module = CudaModule.compile(device, SOURCE)
    a, b = (CudaStream(device, CudaStream.FLAG_NON_BLOCKING) for _ in range(2))
    x, y = zeros(device, N, "i4"), zeros(device, N, "i4")

    def run(name, stream, *arguments, threads=N):
        CudaKernel(module, name).launch(CudaGrid(1, threads, stream), *arguments)

    def order(first, second):
        (event := CudaEvent(device)).record(first)
        second.wait_for(event)

    yield SimpleNamespace(**locals())
    device.synchronize()


SCENES = {}


def scene(report, result):
    """The scene leaves `result` in all of y."""
    return lambda function: SCENES.setdefault(function.__name__, (function, report, result))


@scene(
    STREAMS + r".*element 0 of \w+ \(argument 2.*read.*cu:3.* in copy .*write.*cu:2.* in set ", 1
)
def read_after_write(g, fixed):
    g.run("set", g.a, g.x, 1, 1)
    if fixed:
        g.order(g.a, g.b)
    g.run("copy", g.b, g.y, g.x)


@scene(STREAMS, 0)
def write_after_read(g, fixed):
    g.run("copy", g.a, g.y, g.x)
    if fixed:
        g.a.synchronize()
    g.run("set", g.b, g.x, 1, 1)


@scene(STREAMS, 2)
def write_after_write(g, fixed):
    g.run("set", g.a, g.y, 1, 1)
    while fixed and not g.a.is_done():
        pass
    g.run("set", g.b, g.y, 2, 1)


@scene(STREAMS, 1)
def event_recorded_too_early(g, fixed):
    (event := CudaEvent(g.device)).record(g.a)
    g.run("set", g.a, g.x, 1, 1)
    if fixed:
        event.record(g.a)
    g.b.wait_for(event)
    g.run("copy", g.b, g.y, g.x)


@scene(STREAMS, 1)
def wait_on_the_wrong_stream(g, fixed):
    g.run("set", g.a, g.x, 1, 1)
    (g.a if fixed else g.b).synchronize()
    g.run("copy", g.b, g.y, g.x)


@scene(STREAMS, 1)
def broken_chain_of_events(g, fixed):
    middle = CudaStream(g.device, CudaStream.FLAG_NON_BLOCKING)
    g.run("set", g.a, g.x, 1, 1)
    for pair in [(g.a, middle), (middle, g.b)][:: 1 if fixed else -1]:
        g.order(*pair)
    g.run("copy", g.b, g.y, g.x)


@scene(STREAMS + ".*on the default stream", 1)
def default_stream_and_a_non_blocking_one(g, fixed):
    CudaKernel(g.module, "set").launch(CudaGrid(1, N), g.x, 1, 1)
    g.run("copy", CudaStream(g.device) if fixed else g.b, g.y, g.x)


@scene(STREAMS, 1)
def two_blocking_streams(g, fixed):
    first, second = CudaStream(g.device), CudaStream(g.device)
    g.run("set", first, g.x, 1, 1)
    if fixed:
        CudaEvent(g.device).record()
    g.run("copy", second, g.y, g.x)


@scene(STREAMS, 1)
def closed_stream(g, fixed):
    with CudaStream(g.device) as first:
        g.run("set", first, g.x, 1, 1)
    for _ in range(8):
        CudaStream(g.device).close()
    if fixed:
        g.device.synchronize()
    g.run("copy", g.b, g.y, g.x)


@scene(STREAMS + r".*write by copy_from\(\) at \S*test_streams.py:\d+, on stream 0x", 1)
def launch_after_upload(g, fixed):
    g.x.copy_from(np.ones(N, "i4"), stream=g.a)
    g.run("copy", g.a if fixed else g.b, g.y, g.x)


@scene(STREAMS + r".*read by to_array\(\)", 1)
def download_after_launch(g, fixed):
    g.run("set", g.a, g.y, 1, 1)
    g.y.to_array(stream=g.a if fixed else g.b)


@scene(STREAMS + r".*write by fill_int\(\)", N)
def atomics_after_fill(g, fixed):
    g.y.fill_int(0, N, stream=g.a)
    for i in range(N):
        g.run("count", g.a if fixed else g.b, g.y[i : i + 1])


@scene(STREAMS + ".*byte 60 of", 1)
def halves_that_overlap(g, fixed):
    g.y[:16].fill_int(1 if fixed else 2, 16, stream=g.a)
    g.y[15 + fixed :].fill_int(1, 17 - fixed, stream=g.b)


@scene(STREAMS, 1)
def interleaved_writes(g, fixed):
    g.run("set", g.a, g.y, 1 if fixed else 2, 2, threads=N // 2)
    g.run("set", g.b, g.y[1 if fixed else 0 :], 1, 2, threads=N // 2)


@scene(STREAMS, 1)
def copy_on_the_device(g, fixed):
    g.x.fill_int(1, N, stream=g.a)
    if fixed:
        (event := CudaEvent(g.device)).record(g.a)
        event.synchronize()
    g.y.copy_from(g.x, stream=g.b)


@scene(STREAMS + ".*the variable gain", 1)
def constant_changed_under_a_kernel(g, fixed):
    gain = g.module.get_global("gain")
    gain.fill_int(1, 1)
    g.run("amplify", g.a, g.y)
    gain.fill_int(2, 1, stream=g.a if fixed else g.b)


@scene(STREAMS + ".*argument 2", 0)
def scratch_shared_by_two_reductions(g, fixed):
    for value, stream in enumerate((g.a, g.b)):
        own = g.x[8 * value * fixed :]
        g.run("last_block", stream, g.x[20 + value :], own[:1], own[1:2].view("u4"), value + 1)


@scene(STREAMS + ".*a graph's branch", 1)
def graph_branches(g, fixed):
    with CudaGraph.capture(g.a) as graph:
        g.order(g.a, g.b)
        g.run("set", g.a, g.x, 1, 1)
        if fixed:
            g.order(g.a, g.b)
        g.run("copy", g.b, g.y, g.x)
    for stream in (g.a, g.b, g.a):
        graph.replay(stream)
    g.run("copy", g.a, g.x, g.y)


@scene(STREAMS, 1)
def graph_beside_a_stream(g, fixed):
    with CudaGraph.capture(g.a) as graph:
        g.run("set", g.a, g.x, 1, 1)
    graph.replay(g.b if fixed else g.a)
    g.run("copy", g.b, g.y, g.x)


@scene(CHANGED + r".*element 5 of the host's int32 array.*copy_from\(\) at \S*test_streams", 1)
def array_changed_under_an_upload(g, fixed):
    """An ordinary array is taken at once, and a pinned one is not."""
    array = np.ones(N, "i4") if fixed else pinned(g.device, N, "i4")
    g.y.copy_from(array, stream=g.a)
    array[5] = 2


@scene(CHANGED, 1)
def strided_array_changed_under_a_replay(g, fixed):
    with CudaGraph.capture(g.a) as graph:
        g.y.copy_from((array := np.ones((N, 2), ">i4"))[:, 0], stream=g.a)
    graph.replay()
    array[5, int(fixed)] = 2


@scene(CHANGED, 1)
def pinned_array_refilled_too_early(g, fixed):
    staging = pinned(g.device, N, "i4")
    for value in range(2):
        staging[:] = value
        g.y.copy_from(staging, stream=g.a)
        if fixed:
            g.a.synchronize()


@scene("race between streams in host memory", 0)
def upload_of_another_streams_download(g, fixed):
    g.x.copy_to(array := np.ones(N, "i4"), stream=g.a)
    g.y.copy_from(array, stream=g.a if fixed else g.b)


@pytest.mark.parametrize("name", SCENES)
@pytest.mark.parametrize("device", ["sim"], indirect=True)
def test_the_hazard_is_reported(g, name):
    play, report, _ = SCENES[name]
    with pytest.warns(HazardWarning) as caught:
        play(g, False)
        g.device.synchronize()
    assert re.search("(?s)" + report, str(caught[0].message))
    assert {warning.filename for warning in caught} == {__file__}


@pytest.mark.parametrize("name", SCENES)
def test_its_twin_is_not(g, name):
    play, _, result = SCENES[name]
    play(g, True)
    assert g.y.to_array().tolist() == [result] * N


def test_atomics_and_locks_work_across_streams(g):
    for stream in (g.a, g.b, g.a):
        g.run("count", stream, g.y)
        g.run("locked", stream, g.x, g.y[1:])
    assert g.y.to_array()[:2].tolist() == [3 * N, 3 * N]


def test_two_streams_may_write_the_same_value(g):
    g.y.fill_int(1, N, stream=g.a)
    g.run("set", g.b, g.y, 1, 1)
    g.run("set", g.a, g.y, 1, 1)
    assert g.y.to_array().tolist() == [1] * N


def test_a_callback_may_read_a_download_and_stand_for_a_wait(g):
    array, seen, done = np.zeros(N, "i4"), [], threading.Event()
    g.run("set", g.a, g.x, 1, 1)
    g.x.copy_to(array, stream=g.a)
    g.a.add_callback(lambda: (seen.append(array.sum()), done.set()))
    assert done.wait(30)
    g.run("copy", g.b, g.y, g.x)
    assert (seen, g.y.to_array().sum()) == ([N], N)


WAITS = {
    "stream": lambda g, event: g.a.synchronize(),
    "device": lambda g, event: g.device.synchronize(),
    "event": lambda g, event: event.synchronize(),
    "event query": lambda g, event: event.is_done(),
    "blocking copy": lambda g, event: g.y.to_array(),
    "later stream": lambda g, event: (g.b.wait_for(event), g.b.synchronize()),
}
ARRAYS = {
    "ordinary": lambda g: np.zeros(N, "i4"),
    "strided": lambda g: np.zeros(2 * N, "i4")[::2],
    "pinned": lambda g: pinned(g.device, N, "i4"),
}


@pytest.mark.parametrize("wait", WAITS)
@pytest.mark.parametrize("kind", ARRAYS)
@pytest.mark.parametrize("device", ["sim"], indirect=True)
def test_a_download_lands_when_it_is_waited_for(g, kind, wait):
    (array := ARRAYS[kind](g))[:] = 0
    g.x.fill_int(1, N, stream=g.a)
    g.x.copy_to(array, stream=g.a)
    (event := CudaEvent(g.device)).record(g.a)
    g.x.fill_int(2, N, stream=g.a)
    g.b.synchronize()
    assert not array.any()
    WAITS[wait](g, event)
    assert array.tolist() == [1] * N


@pytest.mark.parametrize("device", ["sim"], indirect=True)
def test_a_copy_in_several_steps_lands_whole(g):
    data = np.arange(1_500_000, dtype="i4")
    buffer, back = CudaBuffer.from_array(g.device, data, g.a), np.zeros_like(data)
    buffer.copy_to(back, stream=g.a)
    assert not back.any()
    g.a.synchronize()
    assert (back == data).all()


@pytest.mark.parametrize("device", ["sim"], indirect=True)
def test_long_queues_keep_little_and_still_show_a_race(g):
    g.run("set", g.a, g.x, 1, 1)
    for value in range(600):
        g.run("set", g.a, g.y, value, 1)
    with pytest.warns(HazardWarning, match=STREAMS):
        g.run("copy", g.b, zeros_on(g.b), g.x)
    arrays = [np.zeros(N, "i4") for _ in range(600)]
    for array in arrays:
        g.x.copy_to(array, stream=g.a)
    assert arrays[0].all() and not arrays[-1].any()


def zeros_on(stream):
    return CudaBuffer.from_array(stream.device, np.zeros(N, "i4"), stream)


@pytest.mark.parametrize("device", ["sim"], indirect=True)
def test_as_an_error_it_leaves_the_device_usable(g):
    g.run("set", g.a, g.x, 1, 1)
    with warnings.catch_warnings(), pytest.raises(HazardWarning):
        warnings.simplefilter("error")
        g.run("copy", g.b, g.y, g.x)
    assert g.y.to_array().tolist() == [1] * N


@pytest.mark.parametrize(
    "make", [lambda d: zeros(d, N, "i4"), lambda d: CudaModule.compile(d, SOURCE)]
)
@pytest.mark.parametrize("device", ["sim"], indirect=True)
def test_releasing_what_was_dropped_orders_nothing(g, make):
    dropped = make(g.device)
    g.run("set", g.a, g.x, 1, 1)
    del dropped
    gc.collect()
    kept = CudaBuffer(g.device, 4), CudaModule.compile(g.device, SOURCE)
    with pytest.warns(HazardWarning, match=STREAMS):
        g.run("copy", g.b, g.y, g.x)
    del kept
