"""An autotuned call's effect happens once, whichever library has it and wherever the array is."""

import functools
import threading
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest

from pycudadrv import CudaBuffer, CudaGrid, CudaProgram, tuning

PROGRAM = CudaProgram.compile("""
__global__ void twice(const float* x, float* y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = 2 * x[i];
}
__global__ void add_at(const unsigned long long* address) { *(float*)*address += 1; }
""")
TWICE = PROGRAM.get_kernel("twice")
SPACES = pytest.mark.parametrize("space", [[32, 64, 96], [2048, 32, 64]], ids=["good", "failing"])


@pytest.fixture(autouse=True)
def database(tmp_path, monkeypatch):
    monkeypatch.setenv("PYCUDADRV_TUNING_FILE", str(tmp_path / "tuning.json"))


@pytest.fixture(params=[1, 2], ids=["alone", "with threads"])
def threads(request, monkeypatch):
    monkeypatch.setattr(threading, "active_count", lambda: request.param)


@pytest.fixture(scope="module", params=["cupy", "triton", "inductor", "address"])
def library(request, gpu, torch, cupy):
    """`zero()` makes an array of one float, and `add` adds 1 to it where no watch sees that."""
    if request.param == "cupy":
        return SimpleNamespace(zero=lambda: cupy.zeros(1, "f4"), add=lambda a: a.__iadd__(1))
    found = SimpleNamespace(zero=lambda: torch.zeros(1, device="cuda"))
    if request.param == "inductor":
        found.add = torch.compile(lambda a: a.add_(1))
    elif request.param == "address":
        found.add = lambda a: PROGRAM.get_kernel("add_at").launch(
            CudaGrid(1, 1), CudaBuffer.from_array(gpu, np.uint64([a.data_ptr()]))
        )
    else:
        triton, globals()["tl"] = map(pytest.importorskip, ("triton", "triton.language"))

        @triton.jit
        def kernel(a):
            tl.store(a, tl.load(a) + 1)  # noqa: F821

        found.add = kernel[(1,)]
    return found


def step_that(effect, space):
    @tuning.autotune(space={"block": space})
    def step(x, y, *, block):
        effect()
        TWICE.launch(CudaGrid(1, block), x, y, len(x))

    return step


@SPACES
def test_arrays_are_found_however_the_function_holds_them(torch, library, threads, space):
    class Holder:
        total = property(lambda self: self._total)

    (holder := Holder())._total = library.zero()
    setattr(holder, f"layer_{1}", library.zero())
    cached = functools.cache(lambda size: library.zero())
    large = {(n,): library.zero() for n in range(3000)}
    metrics = ModuleType("metrics")
    exec("def get(): return total", vars(metrics))
    metrics.total, _ = library.zero(), cached(8)

    def arrays():
        return holder.total, getattr(holder, f"layer_{1}"), cached(8), large[2999,], metrics.get()

    step = step_that(lambda: [*map(library.add, arrays())], space)
    step(torch.ones(8, device="cuda"), y := torch.zeros(8, device="cuda"))
    assert [each.item() for each in arrays()] == [1] * 5 and y.tolist() == [2] * 8 and step.results


def test_a_sum_that_the_first_call_makes_has_one_term(torch, library, threads):
    made = {}

    def effect():
        if not made:
            made["total"] = library.zero()
        library.add(made["total"])

    step, x = step_that(effect, [32, 64, 96]), torch.ones(8, device="cuda")
    for count in 1, 2:
        step(x, y := torch.zeros_like(x))
        assert made["total"].item() == count and y.tolist() == [2] * 8 and step.results


def test_a_compiled_layers_statistics_and_a_graphs_tensors_change_once(torch, threads):
    x, owner = torch.arange(8.0, device="cuda"), SimpleNamespace(graph=torch.cuda.CUDAGraph())
    norm = torch.nn.BatchNorm1d(1, momentum=0.5).cuda()
    owner.layer, owner.count = torch.compile(norm), torch.zeros(1, device="cuda")
    with torch.cuda.graph(owner.graph):
        owner.count += 1
    step_that(lambda: (owner.layer(x[:, None]), owner.graph.replay()), [2048, 32, 64])(x, x * 0)
    assert (norm.num_batches_tracked, norm.running_mean, owner.count) == (1, 1.75, 1)


@SPACES
def test_tensors_in_a_table_of_addresses_are_written_once(torch, threads, space):
    weights = [torch.zeros(1, device="cuda") for _ in range(3)]

    @tuning.autotune(space={"block": space})
    def step(table, *, block):
        for at in range(3):
            PROGRAM.get_kernel("add_at").launch(CudaGrid(1, 1), table[at:])
        TWICE.launch(CudaGrid(1, block), torch.empty(1, device="cuda"), None, 0)

    step(torch.tensor([each.data_ptr() for each in weights], device="cuda").view(torch.uint64))
    assert [each.item() for each in weights] == [1] * 3 and step.results


def test_a_tensor_whose_memory_is_unmapped_is_not_read(torch):
    from cuda.bindings import driver

    x, size, kind = torch.ones(8, device="cuda"), 2 << 20, driver.CUmemAllocationProp()
    kind.type = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    kind.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    memory, start = (
        driver.cuMemCreate(size, kind, 0)[1],
        driver.cuMemAddressReserve(size, 0, 0, 0)[1],
    )
    assert driver.cuMemMap(start, size, 0, memory, 0) == (driver.CUresult.CUDA_SUCCESS,)
    interface = {"shape": (8,), "typestr": "<f4", "data": (int(start), False), "version": 2}
    asleep = torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface), device="cuda")
    driver.cuMemUnmap(start, size), driver.cuMemRelease(memory)
    step_that(lambda: asleep, [32, 64])(x, y := x * 0)
    assert y.tolist() == [2] * 8


@SPACES
def test_so_are_those_that_triton_finds_in_one(torch, threads, space):
    triton, globals()["tl"] = map(pytest.importorskip, ("triton", "triton.language"))

    @triton.jit
    def kernel(table):
        a = tl.load(table + tl.program_id(0)).to(tl.pointer_type(tl.float32))  # noqa: F821
        tl.store(a, tl.load(a) + 1)  # noqa: F821

    x, weights = torch.ones(8, device="cuda"), [torch.zeros(1, device="cuda") for _ in range(3)]
    table = torch.tensor([each.data_ptr() for each in weights], device="cuda")
    step_that(lambda: kernel[(3,)](table), space)(x, x * 0)
    assert [each.item() for each in weights] == [1] * 3


def test_only_new_memory_is_scrambled(torch):
    x = torch.ones(8, device="cuda")
    whole = x * 3
    step_that(lambda: torch.empty(4, out=whole[:4]), [32, 64])(x, x * 0)
    assert whole.tolist() == [3] * 8


def test_a_gradient_that_another_library_sums_has_one_term(torch, cupy):
    weight = torch.nn.Parameter(torch.zeros(1, device="cuda"))
    weight.grad, x = torch.zeros_like(weight), torch.ones(8, device="cuda")
    step_that(lambda: cupy.asarray(weight.grad).__iadd__(1), [32, 64])(x, x * 0)
    assert weight.grad.item() == 1


@pytest.mark.parametrize("name", ["torch", "cupy"])
def test_a_first_call_that_differs_from_the_next_gives_its_own_result(request, name, threads):
    xp, state = request.getfixturevalue(name), SimpleNamespace(momentum=None, last=None)
    x = xp.ones(8, dtype=xp.float32, **{"device": "cuda"} if name == "torch" else {})

    @tuning.autotune(space={"block": [32, 64, 96]})
    def step(x, weights, *, block):
        if state.momentum is None:
            state.momentum, state.last = x * 1, x * 0
        else:
            state.momentum *= 0.5
            state.momentum += x
        TWICE.launch(CudaGrid(1, block), state.momentum, change := xp.empty_like(x), len(x))
        weights -= change
        news = x - state.last
        state.last[:] = x
        return news

    weights = x * 0
    assert step(x, weights).tolist() == [1] * 8 and weights.tolist() == [-2] * 8
    assert step(x, weights).tolist() == [0] * 8 and weights.tolist() == [-5] * 8 and step.results


@pytest.mark.parametrize("name", ["torch", "cupy", "ours", "pooled"])
@pytest.mark.parametrize("space", [[4096, 8192, 1], [1, 4096, 8192]], ids=["last", "first"])
def test_new_memory_does_not_hide_what_a_candidate_leaves_out(gpu, torch, cupy, name, space):
    empty = {
        "torch": lambda: torch.empty(1 << 20, device="cuda"),
        "cupy": lambda: cupy.empty(1 << 20, "f4"),
        "ours": lambda: CudaBuffer.empty(gpu, 1 << 20, "f4"),
        "pooled": lambda: CudaBuffer.empty(gpu, 1 << 20, "f4", torch.cuda.current_stream()),
    }[name]

    @tuning.autotune(space={"blocks": space})
    def twice(x, *, blocks):
        TWICE.launch(CudaGrid(blocks, 256), x, y := empty(), len(x))
        return y

    x = torch.ones(1 << 20, device="cuda")
    for each in [empty() for _ in range(20)]:  # What is free already has the right values.
        TWICE.launch(CudaGrid(4096, 256), x, each, len(x))
    gpu.synchronize()
    assert (torch.from_dlpack(twice(x)) == 2).all()
    (results,) = twice.results.values()
    assert [each.parameters for each in results.trials if each.status != "ok"] == [{"blocks": 1}]
