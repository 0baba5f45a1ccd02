"""Work without a stream on PyTorch's and CuPy's arrays: eagerly, on side streams and in graphs."""

import gc
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from cuda.bindings import driver

from pycudadrv import (
    CudaBuffer,
    CudaEvent,
    CudaGraph,
    CudaGrid,
    CudaKernel,
    CudaModule,
    CudaStream,
    IllegalArgumentException,
    blas,
    loops,
)
from pycudadrv import algorithms as alg
from pycudadrv._memory.interop import libraries, torch_fields
from support import CONTRACT_PTX, SLOW, zeros

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
N = 256
ONE, GRID = CudaGrid(1, 1), CudaGrid(1, N)


@pytest.fixture(scope="module")
def contract(gpu):
    return CudaModule(gpu, CONTRACT_PTX)


@pytest.fixture
def saxpy(contract):
    return CudaKernel(contract, "saxpy", "int, float, const float*, float*")


@pytest.fixture(scope="module")
def slow_store(contract):
    return CudaKernel(contract, "slow_store", "void*, int, long long")


@pytest.fixture(params=["table", "capsule"])
def either_way(request, torch, monkeypatch):
    """Without its table, PyTorch is taken as versions before 2.10 are."""
    known = dict(libraries.BY_TYPE)
    if request.param == "capsule":
        monkeypatch.setattr(torch.Tensor, "__dlpack_c_exchange_api__", None)
        libraries.BY_TYPE.clear()
    yield
    libraries.BY_TYPE.clear()
    libraries.BY_TYPE.update(known)


def capturing(torch, graph):
    gc.collect()
    mode = "thread_local" if "jax" in sys.modules else "global"
    return torch.cuda.graph(graph, capture_error_mode=mode)


def operations(gpu, torch, saxpy):
    """Each is a function of a float32 matrix, and the same in PyTorch."""
    policy, lambda_0 = alg.ExecutionPolicy(gpu), loops.Lambda(0)
    double = loops.Kernel(
        gpu,
        loops.For("i", loops.thread_x_loop, lambda_0),
        indices=["i"],
        arguments="const float* x, float* y",
        bodies=["y[i] = 2 * x[i];"],
    )

    def launch(x, take=lambda tensor: tensor):
        y = torch.ones_like(x)
        saxpy.launch(CudaGrid.covering(x.numel()), x.numel(), 2.0, take(x), take(y))
        return y

    def sort(x):
        alg.sort(policy, keys := x.flatten().clone())
        return keys

    def chain(x):
        total = alg.transform(policy, alg.reduce(policy, x), "x + 1")
        return torch.from_dlpack(total).clone()

    def loop(x):
        y = torch.zeros_like(x)
        double.launch([torch.arange(99, device="cuda")], x, y)
        return y.flatten()[:99].clone()

    return {
        "launch": (launch, lambda x: 2 * x + 1),
        "views": (lambda x: launch(x, CudaBuffer.wrap), lambda x: 2 * x + 1),
        "sort": (sort, lambda x: x.flatten().sort().values),
        "scan": (
            lambda x: alg.inclusive_scan(policy, x, out=torch.empty_like(x)),
            lambda x: x.flatten().cumsum(0).view(x.shape),
        ),
        "chain": (chain, lambda x: x.sum().view(1) + 1),
        "loops": (loop, lambda x: 2 * x.flatten()[:99]),
        "gemm": (
            lambda x: blas.gemm(x, x, x.new_empty(len(x), len(x)), trans_b=True),
            lambda x: (x.double() @ x.double().T).float(),
        ),
    }


@pytest.mark.parametrize("way", ["eager", "side stream", "external stream", "graph", "compiled"])
@pytest.mark.parametrize("name", ["launch", "views", "sort", "scan", "chain", "loops", "gemm"])
def test_an_operation_runs_as_pytorchs_own_do(gpu, torch, saxpy, name, way):
    ours, theirs = operations(gpu, torch, saxpy)[name]
    x = torch.zeros(64, 8192, device="cuda")
    run = step = lambda: ours(x + 1) * 1
    for _ in range(2):  # Compiling and loading would wait for the device.
        torch.cuda._sleep(1)
        x.random_(0, 4), step()
    torch.cuda.synchronize()
    if way == "graph":
        with capturing(torch, graph := torch.cuda.CUDAGraph()):
            result = step()
        run = lambda: graph.replay() or result  # noqa: E731
    elif way == "compiled":
        op = torch.library.custom_op(
            f"test::{name}", ours, mutates_args=(), schema="(Tensor x) -> Tensor"
        )
        op.register_fake(theirs)
        torch.compiler.reset()
        compiled = torch.compile(lambda x: op(x + 1) * 2, mode="reduce-overhead", fullgraph=True)
        run = lambda: compiled(x) / 2  # noqa: E731
    side = torch.cuda.Stream() if way == "side stream" else None
    if way == "external stream":
        side = torch.cuda.ExternalStream(int(driver.cuStreamCreate(1)[1]))
    with torch.cuda.stream(side):
        for _ in range(4):
            torch.cuda._sleep(SLOW // 4)
            x.random_(0, 4)
            assert torch.equal(run(), theirs(x + 1))
    if way == "compiled":
        assert not torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]


@pytest.mark.parametrize("name", ["launch", "sort", "scan", "loops", "gemm"])
def test_a_bare_call_breaks_a_compiled_graph(gpu, torch, saxpy, name):
    ours, theirs = operations(gpu, torch, saxpy)[name]
    torch.compiler.reset()
    compiled = torch.compile(lambda x: ours(x + 1) * 2, mode="reduce-overhead")
    for _ in range(4):
        torch.compiler.cudagraph_mark_step_begin()
        x = torch.zeros(64, 8192, device="cuda").random_(0, 4)
        assert torch.equal(compiled(x), theirs(x + 1) * 2)


@pytest.mark.parametrize("name", ["launch", "scan"])
def test_tracing_does_not_walk_the_imported_modules(gpu, torch, saxpy, monkeypatch, name):
    """An import meanwhile, on any thread, would end that in an error."""
    builder, walked = pytest.importorskip("torch._dynamo.variables.builder"), []
    real = builder.get_items_from_dict
    monkeypatch.setattr(builder, "get_items_from_dict", lambda d: walked.append(d) or real(d))
    torch.compiler.reset()
    ours, theirs = operations(gpu, torch, saxpy)[name]
    x = torch.ones(64, 8192, device="cuda")
    assert torch.equal(torch.compile(lambda x: ours(x + 1), backend="eager")(x), theirs(x + 1))
    assert not any(each is sys.modules for each in walked)


@pytest.mark.parametrize("name", ["launch", "views", "sort", "scan", "loops", "gemm"])
def test_no_tensor_is_held(gpu, torch, saxpy, either_way, name):
    ours, _ = operations(gpu, torch, saxpy)[name]
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        ours(torch.ones(64, 8192, device="cuda"))
        gc.collect()
        before = torch.cuda.memory_allocated()
        torch.cuda._sleep(10 * SLOW)
        for _ in range(5):
            ours(torch.ones(64, 8192, device="cuda"))
            assert torch.cuda.memory_allocated() == before
        assert not stream.query()
    stream.synchronize()


def test_launches_without_a_stream_keep_their_order(gpu, torch, saxpy, slow_store, either_way):
    ours, one = zeros(gpu, N), int(np.float32(1).view("i4"))
    first, second = torch.cuda.Stream(), torch.cuda.Stream()
    for earlier in (None, CudaStream(gpu)):  # A blocking stream counts as the default one.
        x, y = torch.zeros(N, device="cuda"), torch.zeros(N, device="cuda")
        ours.fill_float(0, N)
        saxpy.launch(GRID, 0, 1.0, x, y)
        torch.cuda.synchronize()
        slow_store.launch(CudaGrid(1, 1, earlier), ours, one, SLOW)
        with torch.cuda.stream(first):
            saxpy.launch(GRID, N, 2.0, ours, x)
        with torch.cuda.stream(second):
            torch.cuda._sleep(SLOW // 4)
            saxpy.launch(GRID, N, 3.0, x, y)
            torch.cuda._sleep(SLOW)
            saxpy.launch(GRID, N, 1.0, y, ours)
        saxpy.launch(CudaGrid(1, N, earlier), N, 1.0, ours, ours)
        assert ours.to_array()[:2].tolist() == [14, 0]


def test_the_default_stream_waits_for_such_a_launch(gpu, torch, slow_store):
    x, event = torch.zeros(1, dtype=torch.int32, device="cuda"), CudaEvent(gpu)
    for wait in (
        CudaStream.default(gpu).synchronize,
        lambda: event.record() or event.synchronize(),
    ):
        with torch.cuda.stream(stream := torch.cuda.Stream()):
            slow_store.launch(ONE, x, 7, SLOW)
        wait()
        assert stream.query()


def test_threads_launch_on_their_own_streams(gpu, torch, saxpy):
    ones = CudaBuffer.from_array(gpu, np.ones(N, "f4"))

    def count(_):
        ours = zeros(gpu, N)
        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(300):
                x = torch.ones(N, device="cuda")
                saxpy.launch(GRID, N, 1.0, ours, x)
                saxpy.launch(GRID, N, -1.0, ours, ours)
                saxpy.launch(GRID, N, 1.0, x, ours)
                saxpy.launch(GRID, N, 1.0, ones, ours)
        return set(ours.to_array())

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(count, range(4))) == [{600}] * 4


@pytest.mark.parametrize("first", ["torch", "cupy"])
def test_two_libraries_in_one_launch(torch, cupy, saxpy, slow_store, first):
    with torch.cuda.stream(torch.cuda.Stream()), cupy.cuda.Stream(non_blocking=True):
        for slow in (0, 1, 2):  # The first round loads the kernels.
            arrays = torch.zeros(N, device="cuda"), cupy.zeros(N, "f4")
            x, y = arrays if first == "torch" else arrays[::-1]
            for which, array in enumerate((x, y), 1):
                grid = CudaGrid(1, 1, stream_of(array, torch, cupy))
                slow_store.launch(
                    grid, array, int(np.float32(1).view("i4")), SLOW * (slow == which)
                )
            saxpy.launch(GRID, N, 2.0, x, y)
            assert (y + 0).tolist()[:2] == [3, 0]


def stream_of(array, torch, cupy):
    return torch.cuda.current_stream() if torch.is_tensor(array) else cupy.cuda.get_current_stream()


@pytest.mark.parametrize("non_blocking", [False, True])
def test_cupy_captures_it(gpu, cupy, saxpy, non_blocking):
    x, y, ours = cupy.ones(N, "f4"), cupy.zeros(N, "f4"), zeros(gpu, N)
    saxpy.launch(GRID, N, 1.0, x, ours)
    with cupy.cuda.Stream(non_blocking=non_blocking) as stream:
        stream.begin_capture()
        saxpy.launch(GRID, N, 1.0, ours, ours)
        saxpy.launch(GRID, N, 1.0, ours, y)
        graph = stream.end_capture()
        graph.launch()
        graph.launch()
        assert y.tolist() == [6] * N


def test_cupys_arrays_keep_every_dtype(gpu, cupy, contract):
    pairs = np.array([(1, 2), (3, 4)], "f4,f4")
    array, kernel = cupy.asarray(pairs), CudaKernel(contract, "saxpy", "int, float, void*, void*")
    for _ in range(2):
        kernel.launch(GRID, 4, 1.0, array, array)
    assert CudaBuffer.wrap(array).to_array().tolist() == [(4, 8), (12, 16)]
    halves = cupy.ones(2, ml_dtypes.bfloat16)
    assert cupy.from_dlpack(CudaBuffer.from_array(gpu, halves)).dtype == halves.dtype


def test_the_sign_bits_and_the_count_of_writes_are_found(torch):
    assert torch_fields.signs(torch)[2].bit_count() == 2
    assert all(torch_fields.version(torch))


def test_their_streams_are_taken_anywhere(gpu, torch, cupy, saxpy):
    for stream in (torch.cuda.Stream(), torch.Stream("cuda"), cupy.cuda.Stream(non_blocking=True)):
        x = CudaBuffer.from_array(gpu, np.ones(N, "f4"), stream)
        with CudaGraph.capture(stream) as graph:
            saxpy.launch(CudaGrid(1, N, stream), N, 1.0, x, x)
        graph.replay()
        graph.replay(stream)
        total = alg.reduce(alg.ExecutionPolicy(gpu, stream), x)
        square = blas.gemm(x.view("f4", (1, N)), x.view("f4", (N, 1)), stream=stream)
        CudaEvent(gpu).record(stream)
        assert [each.to_array(stream=stream).item() for each in (total, square)] == [4 * N, 16 * N]


def test_parameters_and_columns_are_taken_as_they_are(torch, contract, saxpy, either_way):
    weight = torch.nn.Parameter(torch.ones(N, device="cuda"))
    qkv = torch.arange(4.0 * N, device="cuda").view(2, -1) * weight[0]
    columns = CudaKernel(contract, "saxpy", strided=[2])
    for _ in range(2):
        columns.launch(GRID, N, 1.0, qkv[:, N:], weight)
    assert weight.tolist() == [1 + 2 * (N + i) for i in range(N)]
    with pytest.raises(IllegalArgumentException, match=r"strided=\[2\]"):
        saxpy.launch(GRID, N, 1.0, qkv[:, N:], weight)


def test_a_tensor_that_dlpack_misdescribes_is_refused(torch, contract, either_way):
    kernel, x = (
        CudaKernel(contract, "saxpy", "int, float, void*, void*", strided=True),
        torch.ones(N, device="cuda"),
    )
    kernel.launch(GRID, 0, 1.0, x, x)
    freed, pairs = torch.ones(N, device="cuda"), torch.ones(N, dtype=torch.cfloat, device="cuda")
    tail = freed[8:]
    freed.untyped_storage().resize_(0)
    for bad in (pairs.conj(), pairs.conj().imag, torch._neg_view(x), x.to_sparse(), freed, tail):
        with pytest.raises(IllegalArgumentException, match=r"argument 3: .* cannot be shared.*\Z"):
            kernel.launch(GRID, 0, 1.0, bad, x)
    kernel.launch(GRID, 0, 1.0, x[:0], torch.empty(0, device="cuda"))


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_narrow_floats_pass_both_ways(gpu, torch, name):
    tensor = torch.tensor([[0.5, -3]], device="cuda").to(getattr(torch, name))
    values = CudaBuffer.wrap(tensor).to_array()
    assert (values.dtype, values.tolist()) == (getattr(ml_dtypes, name), [[0.5, -3]])
    on_cpu = tensor.cpu().requires_grad_()
    assert CudaBuffer.from_array(gpu, on_cpu.T).to_array().tolist() == [[0.5], [-3]]
    back = torch.from_dlpack(CudaBuffer.from_array(gpu, values))
    assert (back.dtype, back.float().tolist()) == (tensor.dtype, [[0.5, -3]])


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_jax_array_is_not_changed(gpu, dtype):
    array = pytest.importorskip("jax.numpy").array([2, 1], dtype)
    with pytest.raises(IllegalArgumentException, match="keys is read-only"):
        alg.sort(alg.ExecutionPolicy(gpu), array)
    assert alg.reduce(alg.ExecutionPolicy(gpu), array).item() == 3
