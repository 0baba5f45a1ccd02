"""Plain launches under torch.compile and torch.export. Inductor's own cases come last."""

import collections
import ctypes
import functools
import re

import numpy as np
import pytest

from pycudadrv import (
    CudaBuffer,
    CudaGrid,
    CudaKernel,
    CudaModule,
    CudaProgram,
    CudaStream,
    Dim3,
    GpuNotSupportedException,
    IllegalArgumentException,
    Parameters,
    algorithms,
    tuning,
)
from support import SLOW, backend_of

torch = pytest.importorskip("torch")
pytest.importorskip("pycudadrv.torch")

SOURCE = """
#define EACH int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n)
struct Affine { const float* x; float* y; float a, b; };
struct Pair { float a, b; };
__device__ int unused;
__global__ void scale(const float* x, float* y, float a, int n) { EACH y[i] = a * x[i]; }
__global__ void unmarked(float* x, float* y, float a, int n) { EACH y[i] = a * x[i]; }
__global__ void affine(Affine p, int n) { EACH p.y[i] = p.a * p.x[i] + p.b; }
__global__ void pair(const float* x, float* y, Pair p, int n) { EACH y[i] = p.a * x[i] + p.b; }
__global__ void biased(const float* x, const float* bias, float* y, int n) {
    EACH y[i] = x[i] + (bias ? bias[i] : 7);
}
__global__ void gather(const float* x, long long step, float* y, int n) { EACH y[i] = x[i * step]; }
__global__ void twice(const float* x, float* y, int n) { EACH y[i] = x[i] + 1, y[i] = x[i] * 2; }
__global__ void both(float* x, float* y, int n) { EACH { x[i] += 1; y[i] *= 3; } }
__global__ void wide(const float4* x, float4* y, int n) { EACH y[i] = x[i]; }
__global__ void blocks(float* y) { if (!threadIdx.x) y[blockIdx.x] = gridDim.x; }
"""
N = 8


@pytest.fixture(scope="module")
def kernels(device):
    module = CudaModule.compile(device, SOURCE)
    names = re.findall(r"void (\w+)", SOURCE)
    found = (CudaKernel(module, name, strided=["x"] * (name == "gather")) for name in names)
    return collections.namedtuple("Kernels", names)(*found)


@pytest.fixture
def ramp(device):
    torch.compiler.reset()
    place = "cpu" if device.is_simulated else "cuda"
    return lambda n=N: torch.arange(1.0, n + 1, device=place)


@pytest.fixture
def backend(device):
    """On a CPU, Inductor takes seconds for each graph."""
    return "aot_eager" if device.is_simulated else "inductor"


@pytest.fixture
def whole(backend):
    return functools.partial(torch.compile, backend=backend, fullgraph=True)


def scaled(kernel, x, a=2.0):
    y = torch.empty_like(x)
    kernel.launch(CudaGrid.covering(x.numel(), block=32), x, y, a, x.numel())
    return y


def doubling(kernel):
    class Double(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return scaled(kernel, x.contiguous())

        @staticmethod
        def backward(ctx, dy):
            return Double.apply(dy)

    return Double.apply


def exported(function, *args, **options):
    module = type("Module", (torch.nn.Module,), {"forward": lambda _, x: function(x)})()
    return torch.export.export(module, args, **options)


def same(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


@pytest.mark.parametrize("name", ["scale", "unmarked"])
def test_a_function_compiles_once_for_all_sizes(kernels, ramp, whole, name):
    double = doubling(getattr(kernels, name))
    compiled = whole(lambda x: double(x + 1) * x, dynamic=True)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for n in (5, 32, 70):
            x = ramp(n).requires_grad_()
            same(y := compiled(x), 2 * (x + 1) * x)
            same(torch.autograd.grad(y.sum(), x)[0], 4 * x + 2)


def test_autocast_leaves_a_launch_its_own_types(kernels, ramp, whole):
    x, double = ramp().view(2, 4).requires_grad_(), doubling(kernels.scale)

    def layer(x):
        with torch.autocast(x.device.type, torch.bfloat16):
            return double((x @ x.T).float()) @ x

    ours, theirs = whole(layer)(x), layer(x)
    assert ours.dtype == torch.bfloat16
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(
        *(torch.autograd.grad(y.sum(), x)[0].bfloat16() for y in (ours, theirs))
    )


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_takes_any_size(kernels, ramp, strict):
    double, shapes = doubling(kernels.scale), [{0: torch.export.Dim("n")}]
    program = exported(lambda x: double(x + 1), ramp(), dynamic_shapes=shapes, strict=strict)
    for each in (program, program.run_decompositions()):
        same(each.module()(ramp(70)), 2 * (ramp(70) + 1))


Affine = collections.namedtuple("Affine", "x y a b")


class Pair(ctypes.Structure):
    _fields_ = (("a", ctypes.c_float), ("b", ctypes.c_float))


PAIR, GRID, BOXED = Pair(2, 7), CudaGrid(1, N), np.float32(2)
LAUNCHES = {
    "tuple": lambda k, x, y, n: k.affine.launch(GRID, (x, y, 2.0, 7), n),
    "named tuple": lambda k, x, y, n: k.affine.launch(GRID, Affine(x, y, 2.0, 7), n),
    "dict": lambda k, x, y, n: k.affine.launch(GRID, {"b": 7, "a": 2.0, "y": y, "x": x}, n),
    "keywords": lambda k, x, y, n: k.pair.launch(CudaGrid(block=n, grid=1), x, n=n, p=(2, 7), y=y),
    "None": lambda k, x, y, n: k.biased.launch(CudaGrid(Dim3(1), (n, 1)), 2 * x, None, y, n),
    "ctypes": lambda k, x, y, n: k.pair.launch(GRID, x, y, PAIR, n),
    "NumPy": lambda k, x, y, n: k.pair.launch(GRID, x, y, (BOXED, np.float32(7)), np.int32(n)),
    "strided": lambda k, x, y, n: k.gather.launch(
        GRID, z := torch.stack([x, 2 * x + 7], 1)[:, 1], z.stride(0), y, n
    ),
}


@pytest.mark.parametrize("kind", LAUNCHES)
def test_each_kind_of_argument(kernels, ramp, whole, kind):
    def run(x):
        LAUNCHES[kind](kernels, x, y := torch.empty_like(x), len(x))
        return y

    same(whole(run, dynamic=True)(ramp()), 2 * ramp() + 7)
    if kind != "NumPy":
        same(exported(run, ramp()).module()(-ramp()), 7 - 2 * ramp())


def test_what_changes_between_calls_is_not_baked_in(device, kernels, ramp, whole):
    tripled = CudaModule.compile(device, SOURCE.replace("= a * x", "= 3 * a * x"))
    compiled, x = whole(scaled), ramp()
    same(compiled(kernels.scale, x), 2 * x)
    same(compiled(CudaKernel(tripled, "scale"), x), 6 * x)
    for a in (3.0, 4.0, 5.0, np.float32(6), np.float32(7)):
        same(compiled(kernels.scale, x, a), float(a) * x)


def test_a_number_that_follows_from_a_size_stays_symbolic(kernels, ramp, whole):
    def run(x):
        return scaled(kernels.scale, scaled(kernels.scale, x, 1 / len(x)), len(x) > 2)

    compiled = whole(run, dynamic=True)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for n in (4, 16):
            same(compiled(ramp(n)), ramp(n) / n)


def test_a_grid_and_parameters_from_outside_are_read_at_each_call(kernels, ramp, whole):
    x, y, compiled = ramp(), ramp(), whole(lambda *given: kernels.scale.launch(*given))
    parameters = Parameters(x, y, 0.0, N)
    for threads in range(1, N + 1):
        compiled(CudaGrid(1, threads), parameters)
        same(y, x * (x > threads))
    compiled(GRID, parameters.set(2, 3.0))
    same(y, 3 * x)


def test_a_grid_tells_its_dimensions_and_may_leave_the_graph(kernels, ramp, whole):
    def run(x):
        grid = CudaGrid.covering(len(x), 4)
        kernels.blocks.launch(grid, y := x.new_empty(grid.grid_dim_x))
        return y, grid

    compiled = whole(run, dynamic=True)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for n, blocks in ((9, 3), (16, 4)):
            y, grid = compiled(ramp(n))
            assert y.tolist() == [blocks] * blocks
            assert repr(grid) == repr(CudaGrid(blocks, 4))


WRITES = {
    "input": lambda k, x: k.scale.launch(GRID, x + 1, x, 2.0, N),
    "view": lambda k, x: k.scale.launch(GRID, x[:2] + 1, x.view(4, 2)[2], 2.0, 2),
    "halves": lambda k, x: k.scale.launch(GRID, x[:4], x[4:], 2.0, 4),
    "read back": lambda k, x: k.twice.launch(GRID, x, x, N),
    "read back by a view": lambda k, x: k.twice.launch(GRID, x.view(2, 4), x, N),
    "written twice": lambda k, x: k.both.launch(GRID, x, x, N),
    "detached": lambda k, x: k.both.launch(GRID, x.detach()[:2], x.data[4:], 2),
    "overlapping views": lambda k, x: k.both.launch(GRID, x[2:], x[2:6], 4),
}


@pytest.mark.parametrize("case", WRITES)
def test_writes_are_kept(kernels, ramp, whole, case):
    def run(x):
        before, inner = x * 1, x + 1
        WRITES[case](kernels, x)
        WRITES[case](kernels, inner)
        return before, x * 1, inner

    same((whole(run)(x := ramp()), x), (run(x := ramp()), x))


def test_writes_that_pytorch_would_lose_are_refused(kernels, ramp, whole):
    with pytest.raises(RuntimeError, match="detach the whole tensor once"):
        whole(lambda x: kernels.both.launch(GRID, x[:2].detach(), x[4:].detach(), 2))(ramp())


def test_a_parameter_is_written_as_it_is(kernels, ramp, whole):
    weight = torch.nn.Parameter(ramp())
    whole(lambda x: kernels.scale.launch(GRID, x, weight, 2.0, N))(ramp())
    same(weight.detach(), 2 * ramp())


def test_a_write_to_what_autograd_saved_is_noticed(kernels, ramp, whole):
    def run(x):
        y = x.exp()
        kernels.scale.launch(GRID, x, y, 2.0, N)
        return y

    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        whole(run)(ramp().requires_grad_()).sum().backward()


def test_launches_on_our_buffers_stay_and_keep_their_order(device, kernels, ramp, whole):
    first, second = (CudaBuffer.zeros(device, N, np.float32) for _ in range(2))

    def run(x):
        before = torch.empty_like(x)
        kernels.scale.launch(GRID, first, before, 1.0, N)
        kernels.scale.launch(GRID, x, first, 2.0, N)
        kernels.scale.launch(GRID, first, second, 5.0, N)
        return before

    program = exported(run, ramp())
    assert not second.to_array().any()
    for each in (whole(run), program.module(), program.run_decompositions().module()):
        each(ramp())
        same(each(-ramp()), 2 * ramp())
        assert second.to_array().tolist() == (-10 * ramp()).tolist()


def test_a_launch_that_writes_by_a_stored_address_stays(device, ramp, whole):
    source = "__global__ void put(const float* const* at, float* y) { *(float*)*at = *y = 5; }"
    put, target = (
        CudaKernel(CudaModule.compile(device, source), "put"),
        CudaBuffer.zeros(device, 1, "f4"),
    )
    table = torch.tensor([target.address], device=ramp().device)
    whole(lambda at, x: put.launch(CudaGrid(1, 1), at, torch.empty_like(x)))(table, ramp())
    assert target.item() == 5


def test_launches_that_share_a_variable_stay(device, ramp, whole):
    source = """__device__ float kept;
    __global__ void swap(const float* x, float* y) { *y = kept; kept = *x; }"""
    swap = CudaKernel(CudaModule.compile(device, source), "swap")

    def run(x):
        swap.launch(CudaGrid(1, 1), x + 1, torch.empty_like(x))
        swap.launch(CudaGrid(1, 1), x, y := torch.empty_like(x))
        return y

    assert whole(run)(ramp(1)).item() == 2


WRONG = {
    "dtype": lambda k, x, y: k.scale.launch(GRID, x.double(), y, 2.0, N),
    "count": lambda k, x, y: k.scale.launch(GRID, x, y, 2.0),
    "number": lambda k, x, y: k.scale.launch(GRID, x, y, N, 2.0),
    "layout": lambda k, x, y: k.scale.launch(GRID, (x + 1).view(2, 4).T, y, 2.0, N),
    "keyword": lambda k, x, y: k.scale.launch(GRID, x, y, 2.0, m=N),
    "member": lambda k, x, y: k.affine.launch(GRID, {"x": x, "y": y, "a": 1}, N),
    "grid": lambda k, x, y: k.scale.launch(CudaGrid(-1, N), x, y, 2.0, N),
    "no grid": lambda k, x, y: k.scale.launch(1, x, y, 2.0, N),
}


@pytest.mark.parametrize("case", WRONG)
def test_a_refusal_has_its_usual_words(kernels, ramp, whole, case):
    said = []
    for run in (WRONG[case], whole(WRONG[case])):
        with pytest.raises(IllegalArgumentException) as caught:
            run(kernels, ramp(), ramp())
        said.append(str(caught.value))
    assert said[0] == said[1]


@pytest.mark.parametrize("case", ["named stream", "shares memory"])
def test_what_cannot_be_traced_breaks_the_graph_and_says_why(
    device, kernels, ramp, whole, backend, case
):
    x, stream = ramp(), CudaStream(device) if case == "named stream" else None
    given = x if stream else CudaBuffer.wrap(x, device=device)

    def run(y):
        kernels.scale.launch(CudaGrid.covering(len(y), stream=stream), given, y, 2.0, N)

    with pytest.raises(torch._dynamo.exc.Unsupported, match=case):
        whole(run)(ramp())
    torch.compile(run, backend=backend)(y := ramp())
    device.synchronize()
    same(y, 2 * x)


def test_a_subclass_is_traced(device, ramp, whole):
    class Scale(CudaKernel):
        def __call__(self, x):
            return scaled(self, x)

    scale = Scale(CudaModule.compile(device, SOURCE), "scale")
    same(whole(lambda x: scale(x))(ramp()), 2 * ramp())


def test_vmap_is_refused_with_advice_that_works(kernels, ramp, backend):
    class Double(torch.autograd.Function):
        forward = staticmethod(lambda x: scaled(kernels.scale, x.contiguous()))
        setup_context = staticmethod(lambda *_: None)
        backward = staticmethod(lambda _, dy: Double.apply(dy))
        vmap = staticmethod(lambda _, axes, x: (Double.apply(x), axes[0]))

    x, plain = ramp().view(2, 4), torch.vmap(lambda x: scaled(kernels.scale, x))
    for run in (plain, torch.compile(plain, backend=backend)):
        with pytest.raises(IllegalArgumentException, match=r"scale: x .*torch.vmap.*setup_context"):
            run(x)
    same(torch.vmap(torch.func.grad(lambda x: (Double.apply(x) * x).sum()))(x), 4 * x)


def test_a_fake_is_refused_with_the_import_that_takes_it(kernels, ramp):
    fake = torch._subclasses.FakeTensorMode().from_tensor(ramp())
    with pytest.raises(IllegalArgumentException, match="scale: x .*import pycudadrv.torch"):
        scaled(kernels.scale, fake)


def test_other_calls_refuse_to_be_exported(device, ramp):
    policy = algorithms.ExecutionPolicy(device)
    with pytest.raises(GpuNotSupportedException, match="sort cannot be traced.*custom_op"):
        exported(lambda x: algorithms.sort(policy, x), ramp())


def test_the_operators_name_follows_the_code(device, ramp):
    def name(source):
        kernel = CudaKernel(CudaModule.compile(device, source), "scale")
        nodes = exported(functools.partial(scaled, kernel), ramp()).graph.nodes
        return re.search(
            r"pycudadrv\.scale_(\w+)_\d", str([n.target for n in nodes]).replace("'", "")
        )

    first, again, other = (name(SOURCE.replace("= a *", f"= {k} * a *")) for k in (2, 2, 3))
    assert first[1] == again[1] != other[1]


@pytest.fixture
def add(device, monkeypatch, tmp_path):
    """A template of a program's, which tells its own `BLOCK` by adding that."""
    monkeypatch.setenv(*backend_of(device).popitem())
    monkeypatch.setenv("PYCUDADRV_TUNING_FILE", str(tmp_path / "tuning.json"))
    source = """template <class T, int BLOCK> __global__ void add(T* x, int n, int times) {
        static_assert(BLOCK != 13);
        if (int i = blockIdx.x * BLOCK + threadIdx.x; i < n) x[i] += times * BLOCK;
    }"""
    return CudaProgram.compile(source).get_kernel("add")


def test_a_programs_instances_are_traced(device, add, ramp, whole):
    def run(x, block=4):
        y, n = x + 1, x.numel()
        add[x.dtype, block].launch(CudaGrid.covering(n, block), y, n, times=1)
        add[x.dtype, 32].on(device).launch(CudaGrid(1, 32), y, n, 1)
        return y

    compiled = whole(run, dynamic=True)
    for x, block in ((ramp(), 4), (ramp(20), 4), (ramp().int(), 4), (ramp(), 2)):
        same(compiled(x, block), x + 33 + block)
    program = exported(run, ramp(), dynamic_shapes=[{0: torch.export.Dim("n")}])
    same(program.module()(ramp(20)), ramp(20) + 37)
    with pytest.raises(torch._dynamo.exc.Unsupported, match="static assertion failed"):
        compiled(ramp(), 13)


def tuned_adder(add, *blocks):
    @tuning.autotune(space={"block": blocks})
    def tuned(x, *, block):
        x += 100
        if block < len(x):
            raise ValueError("one block must hold it all")
        add[x.dtype, block].launch(CudaGrid.covering(len(x), block), x, len(x), 1)
        return x

    return tuned


def test_autotune_takes_the_first_candidate_that_can_launch(add, ramp, whole):
    tuned = tuned_adder(add, 4, 13, 2048, 8, 64)
    compiled = whole(lambda x: tuned(x * 1), dynamic=True)
    same(compiled(ramp(7)), ramp(7) + 108)
    with torch._dynamo.config.patch(error_on_recompile=True):
        same(compiled(ramp(8)), ramp(8) + 108)
    same(compiled(ramp(40)), ramp(40) + 164)
    same(exported(lambda x: tuned(x * 1), ramp()).module()(ramp()), ramp() + 108)
    same(whole(lambda x: tuned(x, block=16))(ramp()), ramp() + 116)


def test_autotune_undoes_what_pytorch_writes_to_a_module(add, ramp, monkeypatch):
    monkeypatch.setattr(tuning._autotune, "_can_time", lambda device: True)

    class Summing(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", ramp() * 0)

        @tuning.autotune(space={"block": [32, 64]})
        def forward(self, x, *, block):
            add[x.dtype, block].launch(CudaGrid.covering(len(x), block), x, len(x), 64 // block)
            self.total += x

    (model := Summing())(ramp())
    same(model.total, ramp() + 64)
    assert Summing.forward.results


def test_autotune_sees_what_pytorch_writes_to_any_tensor(add, ramp, backend, monkeypatch):
    monkeypatch.setattr(tuning._autotune, "_can_time", lambda device: True)
    norm = torch.nn.BatchNorm1d(1, momentum=0.5).to(ramp().device)
    sums, made = [ramp() * 0 for _ in range(4)], []
    monkeypatch.setattr(tuning._reach, "arrays", lambda call: ([], True))
    compiled = torch.compile(lambda t: (-t, print(end=""), (t * 1).add_(1))[2], backend=backend)

    @tuning.autotune(space={"block": [2048, 32, 64]})
    def step(x, *, block):
        a, b, c, d = sums
        if not made:
            made.append(torch.empty_like(x).fill_(5))
        made[0] += 1
        norm(x[:, None])
        a += x
        torch.add(b, x, out=b)
        c[2:] += compiled(x)[2:]
        torch._foreach_add_([d], [x])
        add[x.dtype, 32].launch(CudaGrid(1, block), x, len(x), 2)

    step(ramp())
    for each in sums[0], sums[1], sums[3]:
        same(each, ramp())
    same(sums[2][2:], ramp()[2:] + 1)
    same(made[0], ramp() * 0 + 6)
    assert norm.num_batches_tracked == 1 and norm.running_mean == ramp().mean() / 2


def test_autotune_takes_the_stored_winner(add, ramp, whole):
    tuned = tuned_adder(add, 8, 16, 32)
    tuning.Database().store(tuned.key(ramp()), {"block": 16}, 1.0)
    same(whole(tuned)(ramp()), ramp() + 116)


def test_autotune_without_a_candidate_raises_as_it_does_eagerly(add, ramp, backend):
    tuned = tuned_adder(add, 2, 4)
    with pytest.raises(ValueError, match="one block must hold it all"):
        torch.compile(lambda x: tuned(x + 1), backend=backend)(ramp())


def inductor(function, *args, **options):
    """Return the result, and the code that Inductor wrote."""
    from torch._inductor.utils import run_and_get_code

    result, (code,) = run_and_get_code(torch.compile(function, fullgraph=True, **options), *args)
    return result, code[code.index("def call(") : code.index("runner =")]


def test_inductor_adds_no_copy(kernels, ramp):
    def run(x):
        kernels.scale.launch(GRID, scaled(kernels.scale, scaled(kernels.scale, x)), x[4:], 1.0, 4)

    _, code = inductor(run, x := ramp())
    assert x.tolist() == [1, 2, 3, 4, 4, 8, 12, 16]
    assert len(re.findall(r"pycudadrv\.scale_\w+\.default\.run\(", code)) == 3
    assert not re.search(r"fused|copy_\(|clone|pycudadrv.begin", code)


def test_inductor_gives_the_layout_that_the_launch_had_eagerly(kernels, ramp):
    def run(x):
        dense = (x.view(4, 4).T + 1).contiguous()
        column, y = (x.view(4, 4).T * 2)[:, 1], x.new_empty(4)
        kernels.gather.launch(GRID, column, column.stride(0), y, 4)
        shifted, z = x + 1, torch.empty_like(x)
        kernels.wide.launch(GRID, shifted, z, 4)
        return scaled(kernels.scale, dense), y, torch.cat([x[:1], shifted, z])

    same(inductor(run, ramp(16))[0], run(ramp(16)))


def test_inductor_copies_a_symbolic_vector_that_is_still_needed(kernels, ramp):
    def run(x):
        kernels.both.launch(GRID, y := x.clone(), z := x.clone(), len(x))
        return y, z

    same(inductor(run, ramp(), dynamic=True)[0], (ramp() + 1, ramp() * 3))


def on_a_gpu(test):
    return pytest.mark.parametrize("device", ["gpu"], indirect=True)(test)


@on_a_gpu
@pytest.mark.parametrize("dynamic", [False, True])
def test_cuda_graphs_replay_launches_and_their_gradients(device, kernels, ramp, dynamic):
    double, kept = doubling(kernels.scale), CudaBuffer.zeros(device, N, np.float32)

    def run(x):
        kernels.scale.launch(GRID, x, kept, 3.0, N)
        return double(x + 1) * x

    compiled = torch.compile(run, mode="reduce-overhead", fullgraph=True, dynamic=dynamic)
    (counters := torch._dynamo.utils.counters).clear()
    with torch.cuda.stream(torch.cuda.Stream()):
        for step in range(5):
            torch.cuda._sleep(SLOW // 4)  # A launch on any other stream would now run too early.
            x = (ramp() + step).requires_grad_()
            same(y := compiled(x), 2 * (x + 1) * x)
            same(torch.autograd.grad(y.sum(), x)[0], 4 * x + 2)
            assert kept.to_array().tolist() == (3 * x).tolist()
    assert not counters["inductor"]["cudagraph_skips"]


@on_a_gpu
def test_cuda_graphs_do_not_keep_a_value_that_may_change(device, kernels, ramp):
    def run(x, a):
        kernels.pair.launch(
            GRID, scaled(kernels.scale, x + 1, a), y := torch.empty_like(x), pair, N
        )
        return y * 2

    compiled, pair = torch.compile(run, mode="reduce-overhead", fullgraph=True), Pair(1, 0)
    for step in range(5):
        pair.b = step
        same(compiled(ramp(), np.float32(step)), 2 * (step * (ramp() + 1) + step))


@on_a_gpu
def test_a_graph_takes_the_winner_of_an_eager_call(device, add, ramp, whole):
    seen = []

    @tuning.autotune(space={"block": [1, 256]})
    def tuned(x, *, block):
        seen.append(block)
        add[x.dtype, block].launch(CudaGrid.covering(len(x), block), x, len(x), 256 // block)

    tuned(x := ramp(1 << 20))
    (results,), _ = tuned.results.values(), seen.clear()
    whole(tuned)(x)
    same(x, ramp(1 << 20) + 512)
    assert seen == [results.best.parameters["block"]]
