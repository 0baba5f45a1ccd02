"""When an overrun is raised and in which words, and that all else stays as it is."""

import pickle
import warnings

import numpy as np
import pytest

from pycudadrv import (
    CudaBuffer,
    CudaEvent,
    CudaGraph,
    CudaGrid,
    CudaKernel,
    CudaLinker,
    CudaModule,
    CudaStream,
    GpuWarning,
    IllegalAddressCudaException,
    IllegalArgumentException,
    OutOfBoundsException,
)
from support import HEADER, KERNELS, launch_in_python, run_python, zeros

SOURCE = """\
__device__ float total;
extern "C" __global__ void scale(const float* x, float* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = 2 * x[i];
}
extern "C" __global__ void add_up(const float* x, int n) { while (n--) total += x[n]; }
extern "C" __global__ void by_number(unsigned long long at, int i) { ((float*)at)[i] = 1; }
extern "C" __global__ void by_memory(float** at, int i) { (*at)[i] = 1; }
extern "C" __global__ void find_one(const float* x, int* out) {
  int i = 0;
  while (x[i] != 1) i++;
  *out = i;
}
extern "C" __global__ void stepped(float* x, int step) { x[int(threadIdx.x) * step] = 1; }
"""
GRID = CudaGrid(5, 256)
REPORT = (
    "scale: write of 4 bytes at element 1024 of y (argument 2), which has 1024; check the index "
    "against the size\n  block (4, 0, 0), thread (0, 0, 0), at source.cu:4; 75 more like it"
)


@pytest.fixture(scope="module")
def checked(device):
    return CudaModule.compile(device, SOURCE, check_bounds=True)


@pytest.fixture
def scale(checked):
    return CudaKernel(checked, "scale")


@pytest.fixture
def arrays(device):
    """Return x, and y with the memory that it is the first half of."""
    memory = zeros(device, 2048)
    return CudaBuffer.from_array(device, np.ones(1100, np.float32)), memory[:1024], memory


def raised(call):
    with pytest.raises(OutOfBoundsException) as caught:
        call()
    return str(caught.value)


@pytest.mark.parametrize("launch", [CudaKernel.launch, launch_in_python])
def test_the_report_comes_once_and_the_device_goes_on(device, scale, arrays, launch):
    x, y, memory = arrays
    launch(scale, GRID, x, y, 1100)
    assert raised(device.synchronize) == REPORT
    assert memory.to_array().tolist() == [2] * 1024 + [0] * 1024
    launch(scale, GRID, x, y, 1024)
    device.synchronize()
    assert issubclass(OutOfBoundsException, IllegalAddressCudaException)


def test_the_simulator_alone_uses_the_same_words(sim):
    scale = CudaKernel(CudaModule.compile(sim, SOURCE, check_bounds=False), "scale")
    x = CudaBuffer.from_array(sim, np.ones(1100, np.float32))
    report = raised(lambda: scale.launch(GRID, x, zeros(sim, 1024), 1100))
    assert report.splitlines()[0] == REPORT.splitlines()[0]


@pytest.mark.parametrize("way", ["stream", "event", "copy", "launch"])
def test_each_kind_of_wait_raises_it(device, scale, arrays, way):
    (x, y, _), stream, event = arrays, CudaStream(device), CudaEvent(device)
    scale.launch(CudaGrid(5, 256, stream), x, y, 1100)
    event.record(stream)

    def launch():
        while not event.is_done():
            pass
        scale.launch(GRID, x, y, 0)

    calls = {"stream": stream.synchronize, "event": event.synchronize, "copy": y.to_array}
    assert raised(calls.get(way, launch)) == REPORT


def test_it_outlives_its_module(device, arrays):
    with CudaModule.compile(device, SOURCE, check_bounds=True) as module:
        CudaKernel(module, "scale").launch(GRID, *arrays[:2], 1100)
    assert raised(device.synchronize) == REPORT


def test_each_array_has_a_report_of_its_own(device, scale):
    x, y = CudaBuffer.from_array(device, np.ones(6, np.float32)), zeros(device, 7)
    y.fill(9)
    scale.launch(CudaGrid(1, 32), x, y, 10)
    lines = raised(device.synchronize).splitlines()
    assert "read of 4 bytes at element 6 of x" in lines[0] and lines[1].endswith("3 more like it")
    assert "write of 4 bytes at element 7 of y" in lines[2] and lines[3].endswith("2 more like it")
    assert y.to_array().tolist() == [2] * 6 + [0]  # The skipped read gave zero.


def test_a_loop_that_waits_for_a_value_ends(device, checked):
    CudaKernel(checked, "find_one").launch(CudaGrid(1, 1), zeros(device, 8), zeros(device, 1, "i4"))
    assert "were ended there" in raised(device.synchronize)


def test_variables_stay_one_copy(device, checked):
    checked.get_global("total").view().fill(10)
    CudaKernel(checked, "add_up").launch(
        CudaGrid(1, 1), CudaBuffer.from_array(device, np.ones(5, "f4")), 5
    )
    assert checked.get_global("total").view().to_array() == 15
    assert checked.function_names == (
        "add_up",
        "by_memory",
        "by_number",
        "find_one",
        "scale",
        "stepped",
    )
    assert len(CudaKernel(checked, "scale").signature) == 3


def test_an_unknown_pointer_is_let_through_and_counted(device, checked):
    memory = zeros(device, 8)
    CudaKernel(checked, "by_number").launch(CudaGrid(1, 1), memory[:2].address, 4)
    holder = CudaBuffer.from_array(device, np.uint64([memory.address]))
    CudaKernel(checked, "by_memory", "void*, int").launch(CudaGrid(1, 1), holder, 5)
    assert memory.to_array().tolist() == [0, 0, 0, 0, 1, 1, 0, 0]
    lines = sorted(checked.log.splitlines())
    assert [line.partition(" through a pointer of unknown origin")[0] for line in lines] == [
        "by_memory: 1 of 2 accesses are unchecked: 1",
        "by_number: 1 of 1 accesses are unchecked: 1",
    ]


def test_a_strided_view_is_held_to_its_ends(device, checked):
    memory, stepped = zeros(device, 16), CudaKernel(checked, "stepped", strided=True)
    view = memory[4:11][::2]
    stepped.launch(CudaGrid(1, 4), view, 2)
    device.synchronize()
    stepped.launch(CudaGrid(1, 5), view, 2)
    assert "of x (argument 1), which has 7;" in raised(device.synchronize)
    assert np.flatnonzero(memory.to_array()).tolist() == [4, 6, 8, 10]


def test_a_graph_follows_its_changes(device, scale, arrays):
    (x, y, memory), stream = arrays, CudaStream(device)
    with CudaGraph.capture(stream) as graph:
        scale.launch(CudaGrid(5, 256, stream), x, memory, 1100)
    graph.replay()
    stream.synchronize()
    graph.launches[0].set("y", y)
    graph.replay()
    assert raised(stream.synchronize) == REPORT
    graph.launches[0].set(2, 1024)
    graph.replay()
    stream.synchronize()


def test_a_pointer_that_could_not_be_read_is_not_followed(device, checked):
    table = CudaBuffer.from_array(device, [zeros(device, 8)])
    CudaKernel(checked, "by_memory").launch(CudaGrid(1, 1), table[:0], 4)
    lines = raised(device.synchronize).splitlines()
    assert "read of 8 bytes at element 0 of at (argument 1), which has 0" in lines[0]
    assert "write of 4 bytes through a null pointer" in lines[2]


def test_a_table_may_first_be_used_in_a_capture(device, checked):
    memory, stream = zeros(device, 8), CudaStream(device)
    table = CudaBuffer.from_array(device, [memory, memory[:4]])
    with CudaGraph.capture(stream) as graph:
        CudaKernel(checked, "by_memory").launch(CudaGrid(1, 1, stream), table[1:], 4)
    del table
    graph.replay()
    assert "element 4 of buffer 0 of at (argument 1), which has 4" in raised(stream.synchronize)


def forms(device, checked):
    yield CudaModule(device, checked.ptx, check_bounds=True)
    yield pickle.loads(pickle.dumps(checked))
    yield CudaModule.compile(device, SOURCE, ["-G"], check_bounds=True)
    yield CudaModule.compile(device, [SOURCE, "__device__ int other;"], check_bounds=True)
    if not device.is_simulated:
        with CudaLinker(device) as linker:
            linker.add(CudaModule.compile(device, SOURCE, ["-rdc=true"]))
            yield CudaModule(device, linker.complete(), check_bounds=True)


def test_each_form_of_code_is_checked(device, checked, arrays):
    for module in forms(device, checked):
        CudaKernel(module, "scale", "const float* x, float* y, int n").launch(
            GRID, *arrays[:2], 1100
        )
        assert raised(device.synchronize).splitlines()[0] == REPORT.splitlines()[0]


def test_a_fatbin_is_checked_by_its_ptx(device):
    saxpy = CudaKernel(CudaModule(device, KERNELS / "saxpy.fatbin", check_bounds=True), "saxpy")
    saxpy.launch(CudaGrid(1, 32), 5, 2.0, zeros(device, 8), zeros(device, 8)[:4])
    report = raised(device.synchronize)
    assert "at element 4 of argument 4, which has 4" in report and "at PTX line" in report


def test_what_it_does_not_know_passes_unchanged():
    from pycudadrv._bounds.rewrite import rewrite

    unknown = "frobnicate.global.b32 %r1, [%rd1+4], {%r2, 7};"
    body = f".reg .b64 %rd1; .reg .b32 %r<3>; ld.param.u64 %rd1, [p]; {unknown} ret;"
    text, kernels = rewrite(f"{HEADER}.entry k(.param .u64 p) {{ {body} }}")
    assert text.count(unknown) == 2 and kernels["k"].unsupported == 1


def test_without_ptx_the_keyword_is_refused(device):
    with pytest.raises(IllegalArgumentException, match="no PTX.*check_bounds=False"):
        CudaModule(device, KERNELS / "targets.machine.fatbin", check_bounds=True)
    with pytest.raises(IllegalArgumentException, match="check_bounds must be a bool"):
        CudaModule.compile(device, SOURCE, check_bounds="no")


def test_without_ptx_the_variable_warns_once(gpu, monkeypatch):
    cubin = CudaModule.compile(gpu, SOURCE).cubin
    monkeypatch.setenv("PYCUDADRV_CHECK_BOUNDS", "1")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        CudaModule(gpu, cubin).get_function("scale")
        CudaModule(gpu, cubin, check_bounds=False)
    assert [(each.category, each.filename) for each in caught] == [(GpuWarning, __file__)]


def test_the_variable_counts_where_the_keyword_is_not_given(device, arrays, monkeypatch):
    monkeypatch.setenv("PYCUDADRV_CHECK_BOUNDS", "1")
    for keywords in ({"check_bounds": False}, {}):
        device.synchronize()
        module = CudaModule.compile(device, SOURCE, **keywords)
        CudaKernel(module, "scale").launch(GRID, *arrays[:2], 1100)
    assert raised(device.synchronize) == REPORT
    monkeypatch.setenv("PYCUDADRV_CHECK_BOUNDS", "yes")
    with pytest.raises(IllegalArgumentException, match="PYCUDADRV_CHECK_BOUNDS is 'yes'"):
        CudaModule.compile(device, SOURCE)


def test_a_second_load_comes_from_the_cache(device, checked, monkeypatch):
    monkeypatch.delattr("pycudadrv._bounds.rewrite.rewrite", raising=False)
    assert CudaModule.compile(device, SOURCE, check_bounds=True).log == checked.log


SCRIPT = """
import numpy as np
from pycudadrv import *
from pycudadrv import algorithms
device = CudaDevice(0)
data = CudaBuffer.zeros(device, 8, np.int32)
policy = algorithms.ExecutionPolicy(device)
algorithms.transform(policy, data, "table[x + 4]", values={"table": data[:4]})
print("done")
"""


def test_the_exit_reports_what_nothing_waited_for(device):
    backend = "sim" if device.is_simulated else "gpu"
    done = run_python("-c", SCRIPT, PYCUDADRV_BACKEND=backend, PYCUDADRV_CHECK_BOUNDS="1")
    assert (done.returncode, done.stdout) == (1, "done\n")
    assert "OutOfBoundsException" in done.stderr and "read of 4 bytes at element 4" in done.stderr


def test_a_kernel_keeps_its_largest_block(gpu):
    terms = " + ".join(f"x[i[{k}]] * x[i[{k + 24}]]" for k in range(24))
    source = f"__global__ void k(const float* x, const int* i, float* y) {{ *y = {terms}; }}"
    plain, held = (
        CudaKernel(CudaModule.compile(gpu, source, check_bounds=e), "k") for e in (False, True)
    )
    assert held.max_active_blocks(256) >= plain.max_active_blocks(256)
    threads = plain.get_attribute(plain.ATTRIBUTE_MAX_THREADS_PER_BLOCK)
    held.launch(CudaGrid(1, threads), zeros(gpu, 1), zeros(gpu, 48, "i4"), zeros(gpu, 1))
    gpu.synchronize()


def test_the_neighbouring_tensor_is_intact_also_in_pytorchs_graph(gpu):
    torch = pytest.importorskip("torch")
    scale = CudaKernel(CudaModule.compile(gpu, SOURCE, check_bounds=True), "scale")
    x, (y, neighbour) = torch.ones(1100, device="cuda"), torch.zeros(2, 1024, device="cuda")
    scale.launch(GRID, x, y, 1100)
    assert raised(gpu.synchronize) == REPORT
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        scale.launch(GRID, x, y, 1100)
    graph.replay()
    assert raised(gpu.synchronize) == REPORT
    assert y.sum() == 2048 and not neighbour.any()


def test_a_cupy_view_has_its_own_bounds(gpu):
    cupy = pytest.importorskip("cupy")
    scale = CudaKernel(CudaModule.compile(gpu, SOURCE, check_bounds=True), "scale")
    x, memory = cupy.ones(1100, "f4"), cupy.zeros(2048, "f4")
    for _ in range(2):  # The second takes the compiled path.
        scale.launch(GRID, x, memory[:1024], 1100)
        assert raised(gpu.synchronize) == REPORT
    assert memory.sum() == 2048


def test_ptx_past_the_limit_is_refused(device, checked, monkeypatch):
    monkeypatch.setattr("pycudadrv._loading.checked.MAX_CHECKED_BYTES", 100)
    with pytest.raises(IllegalArgumentException, match="the limit is 100; split it"):
        CudaModule(device, checked.ptx, check_bounds=True)


def test_a_recursion_goes_as_deep_as_without_checks(device):
    source = """
    __device__ __noinline__ float down(const float* x, int n) {
      return n ? down(x, n - 1) * x[n] : 1;
    }
    __global__ void k(const float* x, float* y, int n) { *y = down(x, n); }"""
    x, y = CudaBuffer.from_array(device, np.ones(32, np.float32)), zeros(device, 1)
    stack = device.get_limit(device.Limit.STACK_SIZE)
    kernel = CudaKernel(CudaModule.compile(device, source, check_bounds=True), "k")
    kernel.launch(CudaGrid(1, 1), x, y, 20)
    assert y.item() == 1 and device.get_limit(device.Limit.STACK_SIZE) == stack


def test_the_fixture_checks_its_gpu_run(gpu, tmp_path, unchecked):
    (tmp_path / "test_mine.py").write_text(
        "import os\ndef test(cuda_device):\n"
        "    assert cuda_device.is_simulated != ('PYCUDADRV_CHECK_BOUNDS' in os.environ)"
    )
    alone = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    assert "2 passed" in run_python("-m", "pytest", "-p", "pycudadrv", tmp_path, **alone).stdout


@pytest.mark.parametrize("options", [[], ["-G"]], ids=" ".join)
def test_another_blocks_shared_memory_has_its_bounds_too(device90, options):
    source = """__global__ void k(int* out, int step) {
      __shared__ int cells[32], other[32];
      cells[threadIdx.x] = other[threadIdx.x] = blockIdx.x;
      __cluster_barrier_arrive(), __cluster_barrier_wait();
      int* theirs = (int*)__cluster_map_shared_rank(cells, 1 - blockIdx.x);
      out[32 * blockIdx.x + threadIdx.x] = theirs[threadIdx.x + step] + 2 * other[step];
      __cluster_barrier_arrive(), __cluster_barrier_wait();
    }"""
    kernel = CudaKernel(CudaModule.compile(device90, source, options, check_bounds=True), "k")
    out, grid = zeros(device90, 64, "i4"), CudaGrid(2, 32, cluster=2)
    kernel.launch(grid, out, 0)
    assert out.to_array().tolist() == [1] * 32 + [2] * 32
    kernel.launch(grid, out, 1)
    assert "element 32 of the shared array cells" in raised(device90.synchronize)


def test_linked_sources_still_assemble(sim):
    """Only a GPU's assembler is given the text that they are merged into."""
    from pycudadrv._bounds.rewrite import rewrite
    from pycudadrv._compiler import link

    bounded = "__global__ void __launch_bounds__(64) bounded(int* out) { out[threadIdx.x] = 1; }"
    text, _ = rewrite(CudaModule.compile(sim, [SOURCE, bounded], check_bounds=False).ptx)
    cubin, _ = link.link_inputs([("merged", "PTX", text.encode() + b"\0")], "sm_90", "merged")
    assert cubin.count(b"_bounded") + cubin.count(b"7bounded") > 1
