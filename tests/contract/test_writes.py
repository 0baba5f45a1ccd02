"""What a kernel writes: PyTorch is told of it, and a read-only array is refused."""

import os

import numpy as np
import pytest

from producer import OnCpu
from pycudadrv import (
    CudaBuffer,
    CudaGraph,
    CudaGrid,
    CudaKernel,
    CudaModule,
    CudaStream,
    CudaTensorMap,
    IllegalArgumentException,
    blas,
)
from pycudadrv import algorithms as alg
from support import CONTRACT_PTX, pinned, zeros

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
GRID = CudaGrid(1, 4)
SOURCE = """
#define I threadIdx.x
struct Ends { float* from; int n; float* to; };
struct Inputs { const float* x; int n; };
struct alignas(64) Map { unsigned long long opaque[16]; };
__global__ void twice(float* from, float* to) { to[I] = 2 * from[I]; }
extern "C" __global__ void kinds(const float* in, float* out, int n, Inputs inputs, float* unused) {
    atomicAdd(out, in[n] + inputs.x[0]);
}
__global__ void scatter(long long* at, float* from, float* to) { to[at[I]] = from[I]; }
__global__ void ends(Ends e) { e.to[I] = 2 * e.from[I]; }
__global__ void rows(float* const* from, float* const* to) { to[0][I] = 2 * from[0][I]; }
#if __CUDA_ARCH__ >= 900
__global__ void store(const __grid_constant__ Map map) {
    __shared__ alignas(128) float tile[4];
    for (float& each : tile) each = 7;
    asm volatile("fence.proxy.async;"
        "cp.async.bulk.tensor.1d.global.shared::cta.bulk_group [%0, {0}], [%1];"
        "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"
        :: "l"(&map), "r"((unsigned)__cvta_generic_to_shared(tile)) : "memory");
}
#endif
"""


@pytest.fixture(scope="module")
def code(device):
    return CudaModule.compile(device, SOURCE)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def ones(device, torch):
    return lambda *shape: torch.ones(shape or 4, device="cpu" if device.is_simulated else "cuda")


def writes(module, name, signature=None):
    return [each.writes for each in CudaKernel(module, name, signature).signature]


def test_the_signature_tells(code):
    assert writes(code, "kinds") == [False, True, False, False, False]
    assert writes(code, "scatter") == [False, False, True]
    assert (writes(code, "ends"), writes(code, "rows")) == ([True], [False, True])
    assert writes(CudaModule(code.device, CONTRACT_PTX), "saxpy") == [False, False, False, True]


def test_a_cubin_tells_only_what_is_const(gpu):
    cubin = CudaModule(gpu, CudaModule.compile(gpu, SOURCE).cubin)
    assert writes(cubin, "twice") == [None, None]
    assert writes(cubin, "twice", "const float*, float*") == [False, None]
    assert writes(cubin, "kinds") == [None, None, False, None, None]


@pytest.mark.parametrize("wrapped", [False, True])
def test_torch_hears_of_a_launchs_outputs_only(code, ones, wrapped):
    twice, ends = CudaKernel(code, "twice"), CudaKernel(code, "ends")
    x, y = ones(), ones()
    a, b = (CudaBuffer.wrap(each, device=code.device) if wrapped else each for each in (x, y))
    for count in range(1, 10, 3):  # The later rounds are the compiled launcher's.
        twice.launch(GRID, a, b)
        assert (x._version, y._version) == (0, count)
        twice.launch(GRID, a, to=b[:4])
        ends.launch(GRID, {"from": a, "n": 4, "to": b})
        assert (x._version, y._version) == (0, count + 2)
    with pytest.raises(IllegalArgumentException):
        twice.launch(GRID, 1, b)
    assert (y._version, y.tolist()) == (9, [2] * 4)


def in_a_graph(code, x, record):
    with CudaStream(code.device) as stream:
        view = CudaBuffer.wrap(x, device=code.device)
        with CudaGraph.capture(stream) as graph:
            record(view, stream)
        yield
        graph.replay()
        stream.synchronize()


def at_once(write):
    def steps(code, x):
        yield
        write(code, x, CudaBuffer.wrap(x, device=code.device))

    return steps


def policy(code):
    return alg.ExecutionPolicy(code.device)


def other(code, *shape):
    return zeros(code.device, shape or 4)


def table(code, *buffers):
    return CudaBuffer.from_array(code.device, buffers)


def changed_graph(code, x):
    with CudaStream(code.device) as stream:
        with CudaGraph.capture(stream) as graph:
            CudaKernel(code, "twice").launch(CudaGrid(1, 4, stream), *[code.spare] * 2)
        graph.launches[0].set("to", CudaBuffer.wrap(x, device=code.device))
        yield
        graph.replay()
        stream.synchronize()


WRITES = {
    "launch": at_once(lambda c, x, _: CudaKernel(c, "twice").launch(GRID, other(c), x)),
    "table": at_once(
        lambda c, _, b: CudaKernel(c, "rows").launch(GRID, table(c, other(c)), table(c, b))
    ),
    "fill": at_once(lambda c, _, b: b.fill(3)),
    "strided fill": at_once(lambda c, _, b: b[::2].fill(3)),
    "fill_float": at_once(lambda c, _, b: b.fill_float(3, 1)),
    "upload": at_once(lambda c, _, b: b.copy_from(np.zeros(4, "f4"))),
    "upload of a range": at_once(lambda c, _, b: b.copy_from(np.zeros(4, "f4"), 1, 2)),
    "device copy": at_once(lambda c, _, b: b.copy_from(other(c))),
    "out=": at_once(lambda c, x, _: alg.transform(policy(c), other(c), "x + 3", out=x)),
    "sort": at_once(lambda c, x, _: alg.sort(policy(c), x)),
    "gemm": at_once(lambda c, x, _: blas.gemm(other(c, 2, 2), other(c, 2, 2), x.view(2, 2))),
    "replayed launch": lambda c, x: in_a_graph(
        c, x, lambda b, s: CudaKernel(c, "twice").launch(CudaGrid(1, 4, s), c.spare, b)
    ),
    "replayed fill": lambda c, x: in_a_graph(c, x, lambda b, s: b.fill(3, stream=s)),
    "replayed copy": lambda c, x: in_a_graph(c, x, lambda b, s: b.copy_from(c.spare, stream=s)),
    "changed graph": changed_graph,
}


@pytest.mark.parametrize("how", WRITES)
def test_torch_refuses_a_gradient_from_what_was_overwritten(code, ones, how):
    code.spare = other(code)
    for _ in range(2):  # The second time, the checks are remembered.
        x, weight = ones(), ones().requires_grad_()
        next(steps := WRITES[how](code, x))
        loss = (x * weight).sum()
        next(steps, None)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


def test_torch_keeps_the_gradient_of_what_was_only_read(code, ones):
    x, weight = ones(), ones().requires_grad_()
    loss, view = (x * weight).sum(), CudaBuffer.wrap(x, device=code.device)
    for _ in range(2):
        CudaKernel(code, "twice").launch(GRID, x, ones())
        CudaKernel(code, "rows").launch(GRID, table(code, view), table(code, other(code)))
        alg.transform(policy(code), x, "x + w[0]", values={"w": x}, out=ones())
        alg.reduce(policy(code), x), alg.inclusive_scan(policy(code), x)
        alg.argsort(policy(code), x), alg.merge(policy(code), x, x)
        blas.gemm(view.view("f4", (2, 2)), x.view(2, 2), ones(2, 2))
        other(code).copy_from(view)
        with pytest.raises(IllegalArgumentException):
            view.copy_from(np.zeros(4))
    loss.backward()
    assert weight.grad.tolist() == [1] * 4


def test_torch_has_no_count_to_keep_in_inference_mode(code, ones, torch):
    with torch.inference_mode():
        x, kernel = ones(), CudaKernel(code, "twice")
        kernel.launch(GRID, x, x)
    kernel.launch(GRID, x, x)
    assert x.tolist() == [4] * 4


def test_torch_hears_of_a_store_through_a_tensor_map(device90, torch):
    x = torch.ones(4, device="cpu" if device90.is_simulated else "cuda")
    kernel = CudaKernel(CudaModule.compile(device90, SOURCE), "store")
    tiles = CudaTensorMap(CudaBuffer.wrap(x, device=device90) if device90.is_simulated else x, 4)
    for count in (1, 2, 3):
        kernel.launch(CudaGrid(1, 1), tiles)
        assert (x._version, x.tolist(), kernel.signature[0].writes) == (count, [7] * 4, True)


@pytest.fixture(params=["jax", "numpy"])
def frozen(device, request):
    """Four ones that must stay so."""
    if request.param == "jax":
        jax = pytest.importorskip("jax")
        home = jax.devices("cpu" if device.is_simulated else "gpu")[0]
        return jax.device_put(np.ones(4, "f4"), home)
    array = np.ones(4, "f4") if device.is_simulated else pinned(device, 4, np.float32)
    array[:], array.flags.writeable = 1, False
    return OnCpu(array) if device.is_simulated else array


def test_a_read_only_array_is_read_but_not_written(code, frozen):
    twice, ends, out = CudaKernel(code, "twice"), CudaKernel(code, "ends"), other(code)
    is_host = isinstance(frozen, np.ndarray)
    for given in [frozen] + ([] if is_host else [CudaBuffer.wrap(frozen, device=code.device)] * 2):
        twice.launch(GRID, given, out)
        ends.launch(GRID, (given, 4, out))
        with pytest.raises(IllegalArgumentException, match=r"to \(argument 2\).*read-only.*copy"):
            twice.launch(GRID, out, given)
        with pytest.raises(IllegalArgumentException, match=r"e.to \(argument 1\).*read-only"):
            ends.launch(GRID, (out, 4, given))
    if not is_host:
        with pytest.raises(IllegalArgumentException, match="read-only"):
            CudaKernel(code, "rows").launch(GRID, table(code, out), table(code, given))
    twice.launch(GRID, out, copy := CudaBuffer.from_array(code.device, frozen))
    assert copy.to_array().tolist() == [4] * 4
    assert CudaBuffer.from_array(code.device, frozen).to_array().tolist() == [1] * 4


def test_a_cubin_takes_a_read_only_array_where_it_is_declared_const(gpu):
    cubin, out = CudaModule(gpu, CudaModule.compile(gpu, SOURCE).cubin), zeros(gpu, 4)
    array = pinned(gpu, 4, np.float32)
    array[:], array.flags.writeable = 1, False
    with pytest.raises(IllegalArgumentException, match='signature="const float'):
        CudaKernel(cubin, "twice").launch(GRID, array, out)
    CudaKernel(cubin, "twice", "const float*, float*").launch(GRID, array, out)
    assert out.to_array().tolist() == [2] * 4
