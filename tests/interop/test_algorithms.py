"""The standard algorithms on other libraries' arrays."""

import os

import numpy as np
import pytest

from pycudadrv import (
    CompilationException,
    CudaBuffer,
    CudaStream,
    IllegalArgumentException,
)
from pycudadrv import algorithms as alg

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


class ReadOnly:
    def __init__(self, buffer):
        self.buffer, interface = buffer, buffer.__cuda_array_interface__
        self.__cuda_array_interface__ = interface | {"data": (buffer.address, True)}


@pytest.mark.parametrize("own_stream", [False, True])
def test_pytorch(gpu, own_stream):
    torch = pytest.importorskip("torch")
    with torch.cuda.stream(torch.cuda.Stream() if own_stream else None):
        stream = CudaStream.wrap(gpu, torch.cuda.current_stream()) if own_stream else None
        policy, x = alg.ExecutionPolicy(gpu, stream), torch.randn(1_000_003, device="cuda")
        wanted, order = x.sort(stable=True), torch.arange(len(x), device="cuda")
        alg.sort_by_key(policy, x, order)
        assert torch.equal(x, wanted.values) and torch.equal(order, wanted.indices)
        out = torch.empty_like(x)
        assert alg.transform(policy, order, "x[table]", out=out, values={"table": x}) is out
        assert torch.equal(out, x[order])
        assert torch.equal(
            torch.from_dlpack(alg.inclusive_scan(policy, order[1:])), order[1:].cumsum(0)
        )
        with pytest.raises(IllegalArgumentException, match="data: .* not C-contiguous"):
            alg.reduce(policy, x[::2])
        halves = x.bfloat16()
        assert alg.reduce(policy, halves, "max(a, b)").item() == halves.max().item()


def test_sorting_and_counting_on_pytorchs_stream_and_in_its_graph(gpu):
    torch = pytest.importorskip("torch")
    policy, x = alg.ExecutionPolicy(gpu), torch.zeros(1 << 20, device="cuda", dtype=torch.bfloat16)
    order, bins = (torch.empty(n, device="cuda", dtype=torch.int64) for n in (len(x), 8))
    keys, kept, count = torch.empty_like(x), torch.empty_like(x), torch.empty_like(bins[:1])
    signs = torch.empty_like(x, dtype=torch.int8)

    def work():
        alg.argsort(policy, x, out=order)
        alg.histogram(policy, x, 8, (-2, 2), out=bins)
        alg.sort(policy, keys.copy_(x))
        alg.unique(policy, keys, out=(kept, count))
        alg.sort(policy, signs.copy_(x.sign()))

    def check():
        assert torch.equal(order, x.argsort(stable=True))
        assert bins.tolist() == np.histogram(x.float().cpu(), 8, (-2, 2))[0].tolist()
        assert torch.equal(kept[: count.item()], x.unique())
        assert torch.equal(signs, keys.sign().char())

    with torch.cuda.stream(torch.cuda.Stream()):
        x.normal_()
        work()
        check()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        work()
    x.normal_()
    graph.replay()
    check()


@pytest.mark.parametrize("count", [100, 1 << 20])
def test_a_remembered_sum_runs_on_pytorchs_stream_and_in_its_graph(gpu, count):
    torch = pytest.importorskip("torch")
    policy, x = alg.ExecutionPolicy(gpu), torch.zeros(count, device="cuda")
    out = torch.empty(1, device="cuda")

    def sums():
        return torch.from_dlpack(alg.reduce(policy, x)) + alg.reduce(policy, x, out=out)

    with torch.cuda.stream(torch.cuda.Stream()):
        for value in 1, 2, 3:
            torch.cuda._sleep(10_000_000)  # A launch on any other stream would run too early.
            x.fill_(value)
            assert sums().item() == 2 * value * count
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        total = sums()
    x.fill_(4)
    graph.replay()
    assert total.item() == 8 * count
    with pytest.raises(IllegalArgumentException, match="negated"):
        alg.reduce(policy, x._neg_view())


def test_cupy_and_jax(gpu):
    cupy, jnp = pytest.importorskip("cupy"), pytest.importorskip("jax.numpy")
    policy = alg.ExecutionPolicy(gpu, CudaStream(gpu, CudaStream.FLAG_NON_BLOCKING))
    merged = alg.merge(policy, cupy.arange(0, 99999, 2, "i4"), jnp.arange(1, 99999, 2, "i4"))
    assert (cupy.from_dlpack(merged) == cupy.arange(99999)).all()


@pytest.mark.parametrize("library", ["torch", "cupy", "jax.numpy"])
def test_sums_of_another_librarys_narrow_integers_are_wide(gpu, library):
    module, policy = pytest.importorskip(library), alg.ExecutionPolicy(gpu)
    where = {"device": "cuda"} if library == "torch" else {}
    pixels = module.full((300,), 200, dtype=module.uint8, **where)
    for _ in range(2):  # The second call has remembered the checks.
        assert alg.reduce(policy, pixels).item() == 60_000
        assert alg.reduce(policy, pixels > 0).item() == 300


def test_a_read_only_array_is_not_written(gpu):
    policy, total = alg.ExecutionPolicy(gpu), CudaBuffer.from_array(gpu, np.int32([0]))
    frozen = ReadOnly(CudaBuffer.from_array(gpu, np.int32([2, 1])))
    alg.for_each(policy, frozen, "atomicAdd(total, x)", values={"total": total})
    assert total.item() == 3
    with pytest.raises(IllegalArgumentException, match="keys is read-only"):
        alg.sort(policy, frozen)
    with pytest.raises(CompilationException, match="modifiable"):
        alg.for_each(policy, frozen, "x = 0")
    with pytest.raises(CompilationException, match="modifiable"):
        alg.single_task(policy, "*frozen = 0", values={"frozen": frozen})
