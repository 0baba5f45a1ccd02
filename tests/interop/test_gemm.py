"""The matrix product and the tuner on other libraries' arrays."""

import os

import numpy as np
import pytest

from pycudadrv import CudaGrid, CudaStream, IllegalArgumentException, tuning
from pycudadrv.blas import gemm

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


@pytest.mark.parametrize("own_stream", [False, True])
def test_pytorch(gpu, own_stream):
    torch = pytest.importorskip("torch")
    with torch.cuda.stream(torch.cuda.Stream() if own_stream else None):
        stream = CudaStream.wrap(gpu, torch.cuda.current_stream()) if own_stream else None
        a, b, c = (torch.randn(s, device="cuda").double() for s in ((99, 70), (50, 70), (99, 50)))
        wanted = 2 * a @ b.T + c
        assert gemm(a, b, c, alpha=2, beta=1, trans_b=True, stream=stream) is c
        torch.testing.assert_close(c, wanted)
        made = gemm(a, a, trans_a=True, stream=stream)
        torch.testing.assert_close(torch.from_dlpack(made), a.T @ a)
        with pytest.raises(IllegalArgumentException, match="b: .* not C-contiguous"):
            gemm(a, b.T)


def test_cupy_times_jax(gpu):
    cupy, jnp = pytest.importorskip("cupy"), pytest.importorskip("jax.numpy")
    host = np.arange(12, dtype="f4").reshape(3, 4)
    assert np.array_equal(gemm(cupy.asarray(host), jnp.asarray(host.T)).to_array(), host @ host.T)


def test_tuning_restores_a_cupy_array(gpu):
    data = pytest.importorskip("cupy").arange(64, dtype="i4")
    results = tuning.tune(
        gpu,
        "__global__ void add(int* data) { data[threadIdx.x] += STEP; }",
        "add",
        space={"STEP": [1, 2]},
        grid=lambda p: CudaGrid(1, 64),
        arguments=[data],
        expected={0: np.arange(2, 66)},
    )
    assert (results.best.parameters, data.tolist()) == ({"STEP": 2}, list(range(64)))
