"""Our calls, and our garbage collector, while PyTorch captures or computes."""

import gc
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cuda.bindings import driver

from pycudadrv import (
    Cuda,
    CudaBuffer,
    CudaEvent,
    CudaGraph,
    CudaGrid,
    CudaKernel,
    CudaModule,
    CudaStream,
    CudaSurface,
    IllegalStateException,
    algorithms,
)
from support import CONTRACT_PTX, SLOW, pinned, zeros

N = 256
CAPTURING = 1  # A ruined capture's status is 2.


@pytest.fixture(scope="module")
def saxpy(gpu):
    return CudaKernel(CudaModule(gpu, CONTRACT_PTX), "saxpy", "int, float, const float*, float*")


@pytest.fixture(params=["ours", "ours, blocking", "theirs"])
def streams(request, gpu, torch):
    """One stream, as each library knows it."""
    gc.collect()  # Collecting an earlier test's torch graph would ruin a capture.
    if request.param == "theirs":
        return CudaStream.wrap(gpu, theirs := torch.cuda.Stream()), theirs
    ours = CudaStream(gpu, request.param == "ours")
    return ours, torch.cuda.ExternalStream(ours.__cuda_stream__()[1])


def capturing(torch, graph, stream=None):
    """Once JAX has run in a process, a thread of its own can ruin a global capture by itself."""
    mode = "thread_local" if "jax" in sys.modules else "global"
    return torch.cuda.graph(graph, stream=stream, capture_error_mode=mode)


def test_scratch_memory_in_their_graph_is_not_reused(gpu, torch, streams):
    (ours, theirs), graph = streams, torch.cuda.CUDAGraph()
    data = CudaBuffer.from_array(gpu, np.ones(1 << 24, np.float32))
    policy = algorithms.ExecutionPolicy(gpu, ours)
    for _ in range(3):
        algorithms.reduce(policy, data)
    with capturing(torch, graph, theirs):
        total = algorithms.reduce(policy, data)
    sizes = [4 << power for power in range(18)] * 2 + list(range(4, 8200, 4))
    bystanders = [CudaBuffer.empty(gpu, size // 4, np.float32, ours) for size in sizes]
    for each in bystanders:
        each.fill_float(7, each.shape[0], stream=ours)
    del data
    gpu.synchronize()
    graph.replay()
    assert total.item() == 1 << 24
    assert all((each.to_array() == 7).all() for each in bystanders)


@pytest.mark.parametrize("pooled", [False, True])
def test_what_their_graph_uses_lives_as_long_as_it(gpu, torch, streams, pooled):
    (ours, theirs), graph, y = streams, torch.cuda.CUDAGraph(), torch.zeros(N, device="cuda")
    x = CudaBuffer.from_array(gpu, np.ones(N, np.float32), ours if pooled else None)
    module, memory = CudaModule(gpu, CONTRACT_PTX), x._region.memory
    with capturing(torch, graph, theirs):
        CudaKernel(module, "saxpy").launch(CudaGrid(1, N, ours), N, 2.0, x, y)
    x.close()
    module.unload()
    gpu.synchronize()
    graph.replay()
    assert y.tolist() == [2] * N and not memory.releasing
    del graph
    for _ in range(500):  # The driver tells us from a thread of its own.
        gpu.synchronize()
        if memory.releasing:
            break
        time.sleep(0.01)
    assert memory.releasing


def used(buffer, stream):
    buffer.fill_byte(1, 4, stream=stream)
    return buffer


def lent(torch, buffer):
    torch.from_dlpack(buffer)
    return buffer


def graph_of(gpu):
    with CudaGraph.capture(CudaStream(gpu)) as graph:
        pass
    return graph


def busy_stream(gpu):
    used(CudaBuffer(gpu, 4), stream := CudaStream(gpu, 1))
    return stream


MAKERS = {
    "buffer": lambda gpu, torch, s: CudaBuffer(gpu, 4),
    "used buffer": lambda gpu, torch, s: used(CudaBuffer(gpu, 4), s),
    "pooled": lambda gpu, torch, s: [CudaBuffer(gpu, 4, s), CudaBuffer(gpu, 8 << 20, s)][1],
    "pooled elsewhere": lambda gpu, torch, s: used(CudaBuffer(gpu, 4, CudaStream(gpu, 1)), s),
    "lent": lambda gpu, torch, s: lent(torch, CudaBuffer(gpu, 4)),
    "lent and pooled": lambda gpu, torch, s: lent(torch, CudaBuffer(gpu, 4, s)),
    "view": lambda gpu, torch, s: used(CudaBuffer.wrap(torch.ones(4, device="cuda")), s),
    "module": lambda gpu, torch, s: CudaModule(gpu, CONTRACT_PTX),
    "pinned": lambda gpu, torch, s: Cuda.allocate_pinned_host_buffer(4, gpu),
    "surface": lambda gpu, torch, s: CudaSurface(gpu, 8, np.float32),
    "graph": lambda gpu, torch, s: graph_of(gpu),
    "event": lambda gpu, torch, s: CudaEvent(gpu),
    "stream": lambda gpu, torch, s: busy_stream(gpu),
}


def close(things):
    thing = things.pop()
    getattr(thing, "close", getattr(thing, "unload", int))()


@pytest.mark.parametrize("thread", ["this", "another"])
@pytest.mark.parametrize("end", [list.clear, close], ids=["dropped", "closed"])
@pytest.mark.parametrize("kind", MAKERS)
def test_a_release_leaves_their_capture_alone(gpu, torch, streams, kind, end, thread):
    (ours, theirs), graph, x = streams, torch.cuda.CUDAGraph(), torch.zeros(1, device="cuda")
    things, states = [MAKERS[kind](gpu, torch, ours)], []
    with ThreadPoolExecutor(1) as pool, capturing(torch, graph, theirs):
        for step in (
            lambda: x.add_(1),
            lambda: end(things) if thread == "this" else pool.submit(end, things).result(),
            gc.collect,
            lambda: CudaBuffer(gpu, 4),  # This releases what was left for later.
        ):
            step()
            states.append(int(driver.cuStreamIsCapturing(theirs.cuda_stream)[1]))
            assert set(states) == {CAPTURING}, states
    graph.replay()
    assert x.item() == 1


def test_the_usual_calls_work_in_their_capture(gpu, torch, saxpy):
    x, y, graph = torch.ones(N, device="cuda"), zeros(gpu, N), torch.cuda.CUDAGraph()
    host, staged = pinned(gpu, N, np.float32), zeros(gpu, N)

    def step():
        stream = CudaStream.wrap(gpu, torch.cuda.current_stream())
        staged.copy_from(x * 3, stream=stream)
        y.fill_float(1, N, stream=stream)
        saxpy.launch(CudaGrid(1, N, stream), N, 2.0, CudaBuffer.from_array(gpu, x, stream), y)
        saxpy.launch(CudaGrid(1, N, stream), N, 1.0, staged, y)
        y.copy_to(host, stream=stream)
        return torch.from_dlpack(y) + torch.as_tensor(y, device="cuda"), stream.get_flags()

    assert step()[0].tolist() == [12] * N
    with capturing(torch, graph):
        result, flags = step()
    x.fill_(2)
    graph.replay()
    assert (result.tolist(), flags) == ([22] * N, CudaStream.FLAG_NON_BLOCKING)
    assert host.tolist() == y.to_array().tolist() == [11] * N


def test_a_stream_of_ours_branches_off_their_capture(gpu, torch, saxpy, streams):
    (ours, theirs), graph, branch = streams, torch.cuda.CUDAGraph(), CudaStream(gpu, 1)
    x, y, event = torch.ones(N, device="cuda"), zeros(gpu, N), CudaEvent(gpu)
    view = CudaBuffer.wrap(x)
    with capturing(torch, graph, theirs):
        event.record(ours)
        branch.wait_for(event)
        saxpy.launch(CudaGrid(1, N, branch), N, 2.0, view, y)
        result = torch.from_dlpack(y) + 1
    graph.replay()
    assert result.tolist() == [3] * N


def test_what_would_ruin_their_capture_is_refused(gpu, torch, streams):
    (ours, theirs), graph = streams, torch.cuda.CUDAGraph()
    data, earlier, inside = zeros(gpu, 1, np.int32), CudaEvent(gpu), CudaEvent(gpu)
    earlier.record(ours)
    with capturing(torch, graph, theirs):
        data.fill_int(5, 1, stream=ours)
        inside.record(ours)
        for misuse in (
            *(ours.query, ours.synchronize, gpu.synchronize, data.to_array, inside.query),
            lambda: ours.wait_for(earlier),
            lambda: data.to_array(stream=ours),
            CudaGraph.capture(ours).__enter__,
        ):
            with pytest.raises(IllegalStateException, match="graph|captured"):
                misuse()
    graph.replay()
    assert data.item() == 5


@pytest.mark.parametrize("kind", MAKERS)
def test_the_collector_does_not_wait_for_their_kernel(gpu, torch, kind):
    things, theirs = [MAKERS[kind](gpu, torch, CudaStream(gpu, 1))], torch.cuda.Stream()
    with torch.cuda.stream(theirs):
        torch.cuda._sleep(1)
        gpu.synchronize()
        torch.cuda._sleep(10 * SLOW)
    things.clear()
    assert not theirs.query()
    gpu.synchronize()


@pytest.mark.parametrize("pooled", [False, True])
def test_lent_memory_outlives_their_kernel(gpu, torch, pooled):
    stream, theirs = CudaStream(gpu, 1), torch.cuda.Stream()
    buffer = CudaBuffer.from_array(gpu, np.ones(N, np.float32), stream if pooled else None)
    with torch.cuda.stream(theirs):
        tensor = torch.from_dlpack(buffer)
        (tensor + 0).cpu()
        torch.cuda._sleep(2 * SLOW)
        copy = tensor + 0
    del tensor, buffer
    stream.synchronize()
    CudaBuffer.from_array(gpu, np.zeros(N, np.float32), stream if pooled else None)
    theirs.synchronize()
    assert copy.tolist() == [1] * N


@pytest.mark.parametrize("external", [False, True])
def test_a_wrapped_stream_that_has_gone_is_still_waited_for(gpu, torch, external):
    slow_store, out = CudaKernel(CudaModule(gpu, CONTRACT_PTX), "slow_store"), CudaBuffer(gpu, 4)
    theirs = torch.cuda.Stream()
    theirs = torch.cuda.ExternalStream(theirs.cuda_stream) if external else theirs
    for value in (7, 8):
        slow_store.launch(CudaGrid(1, 1, CudaStream.wrap(gpu, theirs)), out, value, SLOW)
        assert out.view("i4").item() == value


def test_a_slow_stream_does_not_keep_another_streams_tensors(gpu, torch, saxpy):
    slow, quick, gate = CudaStream(gpu, 1), CudaStream(gpu, 1), threading.Event()
    y, done, most = zeros(gpu, N), CudaEvent(gpu), 0
    for take in (CudaBuffer.wrap, lambda tensor: tensor):
        saxpy.launch(CudaGrid(1, N, quick), N, 1.0, take(torch.ones(N, device="cuda")), y)
    warm = [torch.ones(1 << 20, device="cuda") for _ in range(8)]
    del warm
    gpu.synchronize()
    before = torch.cuda.memory_allocated()
    slow.add_callback(lambda: gate.wait(20))
    for take in (CudaBuffer.wrap, lambda tensor: tensor) * 20:
        saxpy.launch(CudaGrid(1, N, quick), N, 1.0, take(torch.ones(1 << 20, device="cuda")), y)
        done.record(quick)
        while not done.is_done():
            pass
        most = max(most, torch.cuda.memory_allocated() - before)
    gate.set()
    assert most <= 8 << 20 and (y.to_array() == 42).all()
