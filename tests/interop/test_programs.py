"""Programs and autotune, on the arrays, dtypes and streams of PyTorch, CuPy and JAX."""

import numpy as np
import pytest

from pycudadrv import CudaGrid, CudaProgram, IllegalArgumentException, IllegalStateException, tuning

SOURCE = """
template <class T, int BLOCK> __global__ void add(const T* x, T* y, int n) {
    int i = blockIdx.x * BLOCK + threadIdx.x;
    if (i < n) y[i] = T(float(y[i]) + float(x[i]));
}
__global__ void say() {}
"""
PROGRAM = CudaProgram.compile(SOURCE)
ADD = PROGRAM.get_kernel("add")


@pytest.fixture
def add(tmp_path, monkeypatch):
    monkeypatch.setenv("PYCUDADRV_TUNING_FILE", str(tmp_path / "tuning.json"))

    @tuning.autotune(space={"block": [2048, 64, 256]})
    def add(x, y, *, block):
        ADD[x.dtype, block].launch(CudaGrid.covering(len(x), block), x, y, len(x))
        return block

    return add


@pytest.mark.parametrize("name", ["int64", "float16", "bfloat16", "float8_e4m3fn", "float64"])
def test_a_tensors_dtype_chooses_the_instance(torch, add, name):
    x, y = (torch.full((300,), 2, device="cuda").to(getattr(torch, name)) for _ in "xy")
    with torch.cuda.stream(side := torch.cuda.Stream()):
        side.wait_stream(torch.cuda.default_stream())
        for _ in range(3):
            add(x, y)
        assert y.float().tolist() == [8] * 300
    assert [each.size_class for each in add.results] == ["512,512"]


def test_cupys_arrays_and_jaxs_dtypes(cupy, jax, add):
    x, y = cupy.ones(300, "f4"), cupy.zeros(300, "f4")
    for each in x, x, x[:100], x[:100]:
        add(each, y=y)
    assert y.tolist() == [4] * 100 + [2] * 200 and len(add.results) == 2
    assert ADD[jax.numpy.bfloat16, 1] is ADD[jax.numpy.ones(1, "bfloat16").dtype, 1]
    ADD[jax.numpy.float32, 32].launch(CudaGrid(1, 32), jax.numpy.ones(32), y, 32)
    assert y[0] == 5


def test_tuning_leaves_saved_inputs_fit_for_a_gradient(torch, add):
    x = torch.ones(300, device="cuda", requires_grad=True)
    square = (x * x).sum()
    add(x.detach(), torch.zeros(300, device="cuda"))
    square.backward()
    assert x.grad.tolist() == [2] * 300


def test_pytorchs_own_writes_to_the_arguments_happen_once_too(torch, tmp_path, monkeypatch):
    monkeypatch.setenv("PYCUDADRV_TUNING_FILE", str(tmp_path / "tuning.json"))

    @tuning.autotune(space={"block": [32, 64, 128]})
    def step(x, counts, *, block):
        counts += 1
        y = torch.empty_like(x).zero_()
        # The first candidate leaves most of its result as it was.
        ADD[x.dtype, block].launch(CudaGrid(1 if block == 32 else 8, block), x, y, len(x))
        return y

    counts = torch.zeros(4, 2, device="cuda")
    assert step(torch.ones(300, device="cuda"), counts[:, 1]).tolist() == [1] * 300
    assert counts.tolist() == [[0, 1]] * 4
    (results,) = step.results.values()
    assert [trial.parameters for trial in results.trials if trial.status == "wrong"] == [
        {"block": 32}
    ]


def test_in_pytorchs_capture_nothing_is_timed_or_doubled(torch, add):
    x, y, graph = (
        torch.ones(8, device="cuda"),
        torch.zeros(8, device="cuda"),
        torch.cuda.CUDAGraph(),
    )
    with torch.cuda.graph(graph):
        assert add(x, y) == 64
    graph.replay()
    assert y.tolist() == [1] * 8 and not add.results

    @tuning.autotune(space={"block": [2048, 64]})
    def late(x, y, *, block):
        y += 1
        add(x, y, block=block)

    refused = pytest.raises(IllegalStateException, match="once before the capture")
    with refused, torch.cuda.graph(torch.cuda.CUDAGraph()):
        late(x, y)


def test_streams_tell_the_device_and_cpu_tensors_do_not(torch, cupy):
    say = PROGRAM.get_kernel("say")
    for stream in torch.cuda.Stream(), torch.cuda.default_stream(), cupy.cuda.Stream():
        say.launch(CudaGrid(1, 1, 0, stream))
    x, y = torch.ones(1).pin_memory(), torch.zeros(1, device="cuda")
    for _ in range(2):
        ADD[x.dtype, 1].launch(CudaGrid(1, 1), x, y, 1)
    assert y.item() == 2
    with pytest.raises(IllegalArgumentException, match="host memory.*PYCUDADRV_BACKEND=sim"):
        ADD[x.dtype, 1].launch(CudaGrid(1, 1), torch.ones(1), torch.ones(1), 1)


def test_tune_takes_a_tensor_as_expected(gpu, torch):
    x = torch.ones(32, device="cuda", dtype=torch.bfloat16)
    results = tuning.tune(
        *(gpu, "#include <cuda_bf16.h>" + SOURCE, "add<__nv_bfloat16, 32>"),
        space={"N": [1]},
        grid=lambda _: CudaGrid(1, 32),
        arguments=[x, torch.ones_like(x), 32],
        expected={1: 2 * x},
        quiet=True,
    )
    assert results.best.milliseconds > 0 and np.all(x.float().cpu().numpy() == 1)
