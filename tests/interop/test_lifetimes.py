"""Memory that two libraries share stays valid, and in order, however either one moves on."""

import gc
import sys
import weakref

import numpy as np
import pytest

from pycudadrv import (
    CudaBuffer,
    CudaGraph,
    CudaGrid,
    CudaKernel,
    CudaModule,
    CudaStream,
    CudaTexture,
    IllegalStateException,
)
from pycudadrv import algorithms as alg
from support import CONTRACT_PTX, SLOW, pinned, zeros

N = 256
ONE, GRID = CudaGrid(1, 1), CudaGrid(1, N)
MOVES = {
    "data": lambda tensor: setattr(tensor, "data", tensor.data.half()),
    "set_": lambda tensor: tensor.set_(tensor.new_zeros(3)),
    "resize_": lambda tensor: tensor.resize_(1 << 20),
    "storage": lambda tensor: tensor.untyped_storage().resize_(0),
}


@pytest.fixture(scope="module")
def kernels(gpu):
    module = CudaModule(gpu, CONTRACT_PTX)
    saxpy = CudaKernel(module, "saxpy", "int, float, const float*, float*")
    slow_store = CudaKernel(module, "slow_store", "void*, int, long long")
    saxpy.launch(ONE, 0, 0.0, None, None)  # Loading a kernel would wait for the device.
    slow_store.launch(ONE, CudaBuffer(gpu, 4), 0, 0)
    return saxpy, slow_store


def bystanders(torch):
    """Tensors that take whatever memory PyTorch has been given back."""
    return [torch.full((N,), -1.0, device="cuda") for _ in range(64)]


def capturing(torch, graph):
    gc.collect()
    mode = "thread_local" if "jax" in sys.modules else "global"
    return torch.cuda.graph(graph, capture_error_mode=mode)


@pytest.mark.parametrize("move", MOVES)
def test_a_view_never_reads_other_tensors(gpu, torch, kernels, move):
    tensor, out = torch.ones(N, device="cuda"), zeros(gpu, N)
    view, stream = CudaBuffer.wrap(tensor), CudaStream(gpu, 1)
    tail, table = view[1:], CudaBuffer.from_array(gpu, [view])
    with CudaGraph.capture(stream) as graph:
        kernels[0].launch(CudaGrid(1, N, stream), N, 1.0, view, out)
    kernels[0].launch(GRID, N, 1.0, view, out)
    MOVES[move](tensor)
    others = bystanders(torch)
    uses = [
        *(view.to_array, tail.to_array, graph.replay, lambda: view.address),
        lambda: kernels[0].launch(GRID, N, 1.0, view, out),
        lambda: kernels[1].launch(ONE, table, 0, 0),
        lambda: out.copy_from(view, stream=stream),
        lambda: alg.reduce(alg.ExecutionPolicy(gpu), view),
        lambda: torch.from_dlpack(view),
        lambda: view.fill(1),
    ]
    for use in uses:
        if move in ("data", "set_"):
            use()
            assert (view.to_array() == 1).all()
        else:
            with pytest.raises(IllegalStateException, match="resized.*wrap it again"):
                use()
    assert all((each == -1).all() for each in others)


@pytest.mark.parametrize("move", MOVES)
@pytest.mark.parametrize("take", [lambda tensor: tensor, CudaBuffer.wrap], ids=["array", "view"])
@pytest.mark.parametrize("flags", [0, 1])
@pytest.mark.parametrize("is_default", [True, False])
def test_a_running_launch_never_writes_other_tensors(
    gpu, torch, kernels, move, take, flags, is_default
):
    grid = CudaGrid(1, 1, CudaStream(gpu, flags))
    with torch.cuda.stream(None if is_default else torch.cuda.Stream()):
        for duration in (0, 2 * SLOW):  # The first round loads kernels and fills PyTorch's cache.
            tensor = torch.ones(N, device="cuda")
            kernels[1].launch(grid, take(tensor), 7, duration)
            MOVES[move](tensor)
            others = bystanders(torch)
            gpu.synchronize()
            assert all((each == -1).all() for each in others)
            del others


@pytest.mark.parametrize("pooled", [False, True])
@pytest.mark.parametrize("name", ["cupy", "torch"])
def test_the_interface_keeps_a_closed_buffers_memory(request, gpu, name, pooled):
    lib, stream = request.getfixturevalue(name), CudaStream(gpu) if pooled else None
    with CudaBuffer.from_array(gpu, np.ones(N, "f4"), stream) as buffer:
        taken = [
            lib.asarray(each) if name == "cupy" else lib.as_tensor(each, device="cuda")
            for each in (buffer, buffer[8:])
        ]
    memory = buffer._region.memory
    del buffer
    gpu.synchronize()
    others = [CudaBuffer.zeros(gpu, N, "f4", stream) for _ in range(64)]
    gpu.synchronize()
    assert [float(each.sum()) for each in taken] == [N, N - 8] and others
    del taken
    gc.collect()
    gpu.synchronize()
    assert memory.releasing


def side_stream(lib):
    if lib.__name__ == "torch":
        return lib.cuda.stream(lib.cuda.Stream())
    return lib.cuda.Stream(non_blocking=True)


def lend(lib, protocol, buffer):
    if protocol == "dlpack":
        return lib.from_dlpack(buffer)
    return lib.asarray(buffer) if lib.__name__ == "cupy" else lib.as_tensor(buffer, device="cuda")


@pytest.mark.parametrize("protocol", ["dlpack", "interface"])
@pytest.mark.parametrize("name", ["torch", "cupy"])
def test_a_borrower_waits_for_a_launch_without_a_stream(request, gpu, kernels, name, protocol):
    lib, buffer = request.getfixturevalue(name), zeros(gpu, 1, np.int32)
    array = lend(lib, protocol, buffer)
    with side_stream(lib):
        for value in (7, 8, 9):
            kernels[1].launch(ONE, buffer, value, SLOW)
            assert (array + 0).tolist() == [value]


@pytest.mark.parametrize("whose", ["view", "lent"])
@pytest.mark.parametrize("work", ["launch", "copy", "download", "replay", "algorithm"])
def test_a_named_stream_follows_what_the_library_queues_later(gpu, torch, kernels, whose, work):
    buffer = zeros(gpu, N) if whose == "lent" else CudaBuffer.wrap(torch.zeros(N, device="cuda"))
    tensor, out, stream = torch.from_dlpack(buffer), zeros(gpu, N), CudaStream(gpu, 1)
    grid, host = CudaGrid(1, N, stream), pinned(gpu, N, np.float32)
    with CudaGraph.capture(stream) as graph:
        out.copy_from(buffer, stream=stream)
    run = {
        "launch": lambda: (
            out.fill(0, stream=stream) or kernels[0].launch(grid, N, 1.0, buffer, out)
        ),
        "copy": lambda: out.copy_from(buffer, stream=stream),
        "download": lambda: (
            buffer.copy_to(host, stream=stream) or out.copy_from(host, stream=stream)
        ),
        "replay": graph.replay,
        "algorithm": lambda: alg.transform(alg.ExecutionPolicy(gpu, stream), buffer, "x", out=out),
    }[work]
    with torch.cuda.stream(torch.cuda.Stream()):
        for value in (1, 2, 3):
            torch.cuda._sleep(SLOW)
            tensor.fill_(value)
            run()
            assert (out.to_array(stream=stream) == value).all()


def test_work_without_a_stream_joins_pytorchs_graph_or_is_refused(gpu, torch):
    filled, copied, ones = (
        zeros(gpu, N),
        zeros(gpu, N),
        CudaBuffer.from_array(gpu, np.ones(N, "f4")),
    )
    x, host, graph = torch.full((N,), 3.0, device="cuda"), np.ones(N, "f4"), torch.cuda.CUDAGraph()
    with capturing(torch, graph):
        for refused in (
            *(filled.to_array, gpu.synchronize),
            lambda: filled.copy_from(host),
            lambda: filled.copy_to(host),
            lambda: CudaBuffer.from_array(gpu, host),
        ):
            with pytest.raises(Exception, match="graph|captur") as caught:
                refused()
            assert type(caught.value).__module__.startswith("pycudadrv")
        filled.fill(5)
        filled[::2].fill(6)
        copied.copy_from(ones)
        copied[:1].copy_from(x[:1])
        fresh = CudaBuffer.zeros(gpu, N, "f4")
    assert not filled.to_array().any() and not copied.to_array().any()
    for _ in range(2):
        for each in (filled, copied, fresh):
            each.fill(-1)
        graph.replay()
        torch.cuda.synchronize()
        found = [each.to_array()[:2].tolist() for each in (filled, copied, fresh)]
        assert found == [[6, 5], [3, 1], [0, 0]]


@pytest.mark.parametrize("protocol", ["dlpack", "interface"])
def test_cupys_graph_takes_work_on_what_it_has_borrowed(gpu, cupy, kernels, protocol):
    buffer = CudaBuffer.from_array(gpu, np.ones(N, "f4"))
    array = lend(cupy, protocol, buffer)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        kernels[0].launch(GRID, N, 1.0, buffer, buffer)
        buffer[:1].fill(0)
        graph = stream.end_capture()
        for _ in range(3):
            graph.launch()
        assert array[:2].tolist() == [0, 8]


@pytest.mark.parametrize("make", ["algorithm", "plain", "interface"])
@pytest.mark.parametrize("is_default", [True, False])
def test_lent_memory_returns_by_itself(gpu, torch, make, is_default):
    """The loop lends more than the GPU has, and other tests' processes need their share of it."""
    source, policy = torch.ones(1 << 26, device="cuda"), alg.ExecutionPolicy(gpu)
    rounds, records = gpu.get_total_memory() // source.nbytes + 8, weakref.WeakSet()
    with torch.cuda.stream(None if is_default else torch.cuda.Stream()):
        for _ in range(rounds):
            if make == "plain":
                buffer = CudaBuffer.zeros(gpu, source.numel(), "f4")
            else:
                buffer = alg.transform(policy, source, "x - 1")
            tensor = lend(torch, "interface" if make == "interface" else "dlpack", buffer)
            records.add(buffer._region.memory)
            assert len(records) < rounds // 8
            total = tensor[-N:].sum()
            del buffer, tensor
        assert total.item() == 0


@pytest.mark.parametrize("pooled", [False, True])
@pytest.mark.parametrize("dropped_there", [False, True])
def test_lent_memory_outlives_work_on_any_stream(gpu, torch, pooled, dropped_there):
    stream = CudaStream.default(gpu) if pooled else None
    for duration in (1, 2 * SLOW):
        tensors = [torch.from_dlpack(CudaBuffer.from_array(gpu, np.ones(N, "f4"), stream))]
        torch.cuda.synchronize()
        with torch.cuda.stream(side := torch.cuda.Stream()):
            torch.cuda._sleep(duration)
            copy = tensors[0] + 0
            tensors[0].record_stream(side)
            if dropped_there:
                tensors.clear()
        tensors.clear()
        others = [CudaBuffer.zeros(gpu, N, "f4", stream) for _ in range(8)]
        torch.cuda.synchronize()
        assert copy.tolist() == [1] * N and others


def test_a_texture_over_a_view_counts_as_the_tensor(gpu, torch):
    source = """__global__ void first(cudaTextureObject_t texture, float* out) {
        *out = tex1Dfetch<float>(texture, 0); }"""
    first, out = CudaKernel(CudaModule.compile(gpu, source), "first"), zeros(gpu, 1)
    tensor, stream = torch.zeros(N, device="cuda"), CudaStream(gpu, 1)
    texture = CudaTexture(CudaBuffer.wrap(tensor))
    for value in (1, 2, 3):
        torch.cuda._sleep(SLOW)
        tensor.fill_(value)
        first.launch(CudaGrid(1, 1, stream), texture, out)
        assert out.to_array(stream=stream)[0] == value
    tensor.resize_(1 << 20)
    with pytest.raises(IllegalStateException, match="resized"):
        first.launch(ONE, texture, out)


@pytest.mark.parametrize("move", MOVES)
def test_a_queued_copy_from_a_tensor_follows_it_and_keeps_its_memory(gpu, torch, kernels, move):
    out, stream = zeros(gpu, N), CudaStream(gpu, 1)
    for value in (1, 2, 3):
        tensor = torch.zeros(N, device="cuda")
        torch.cuda._sleep(SLOW // 2)
        kernels[1].launch(CudaGrid(1, 1, stream), out, 0, 2 * SLOW)
        out.copy_from(tensor.fill_(value), stream=stream)
        MOVES[move](tensor)
        others = bystanders(torch)
        assert (out.to_array() == value).all() and others
