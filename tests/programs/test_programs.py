"""Programs: their devices, their templates' instances and their variables."""

import copy
import ctypes
import gc
import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

from producer import OnCpu
from pycudadrv import (
    CompilationException,
    CudaBuffer,
    CudaDevice,
    CudaGraph,
    CudaGrid,
    CudaJitOptions,
    CudaKernel,
    CudaProgram,
    CudaStream,
    CudaSurface,
    FileNotFoundCudaException,
    IllegalArgumentException,
    NotFoundCudaException,
    OutOfBoundsException,
    Parameters,
)
from pycudadrv._compiler import unit
from support import CONTRACT_PTX, needs_nvcc, run_python, zeros

SOURCE = """
namespace ns { struct Tag { static constexpr int value = 7; }; }
struct Pair { int step; float* x; };
template <class T> __global__ void fill(T* x, T a) { x[threadIdx.x] = a; }
template <class T> __global__ void copy(T* x, const T* y) { x[threadIdx.x] = y[threadIdx.x]; }
template <class T, int N, bool NEGATE = false, class Tag = ns::Tag>
__global__ void mix(T* out) { *out = (NEGATE ? -N : N) * Tag::value; }
template <unsigned long long N> __global__ void wide(unsigned long long* out) { *out = N; }
extern "C" __global__ void bump(Pair p) { p.x[threadIdx.x * p.step] += 1; }
extern "C" __global__ void column(float* x, int step) { x[threadIdx.x * step] = 3; }
extern "C" __global__ void say(int n) { printf("%d\\n", n); }
extern "C" __global__ void paint(cudaSurfaceObject_t s) { surf1Dwrite(2.f, s, 0); }
"""
COUNTING = """
__device__ int count;
template <int N> __global__ void add() { count += N; }
template __global__ void add<100>();
"""
ONE, FOUR = CudaGrid(1, 1), CudaGrid(1, 4)


@pytest.fixture(scope="module")
def program():
    return CudaProgram.compile(SOURCE)


@pytest.fixture
def compilations(monkeypatch):
    """The names of each request that reaches the compiler or its cache."""
    seen, real = [], unit.output_of

    def output_of(request, cache):
        seen.append(request.names)
        time.sleep(0.02)  # Lets other threads in.
        return real(request, cache)

    monkeypatch.setattr(unit, "output_of", output_of)
    return seen


def test_making_one_touches_no_compiler_and_no_driver():
    script = f"""
import sys, numpy as np
from pycudadrv import CudaProgram, tuning
CudaProgram.compile("not C++").get_kernel("k")[np.float32, 4]
CudaProgram({str(CONTRACT_PTX)!r}).get_kernel("saxpy")
tuning.autotune(space={{"n": [1]}})(lambda x, n: 0)
print([m for m in sys.modules if m.startswith(("cuda.", "pycudadrv.sim"))])
"""
    assert run_python("-c", script).stdout == "[]\n"


def test_a_kernel_is_launched_where_its_arrays_are(program, device):
    fill, other = program.get_kernel("fill"), CudaDevice.simulated(capability=86)
    for value in 1, 2:  # The second time, the compiled launcher finds each.
        arrays = [zeros(each, 4) for each in (device, other)]
        for x in arrays:
            fill[x.dtype].launch(FOUR, x, value)
        assert [x.to_array().tolist() for x in arrays] == [[value] * 4] * 2
    assert fill[np.float32].on(other) is not fill[np.float32].on(device)
    with pytest.raises(IllegalArgumentException, match=r"y \(argument 2\).*copy it over"):
        program.get_kernel("copy")[np.float32].launch(FOUR, *arrays)


def test_arrays_are_found_in_keywords_structs_and_parameters(program, device):
    x, bump = zeros(device, 4), program.get_kernel("bump")
    for _ in range(2):
        bump.launch(FOUR, (1, x))
        bump.launch(FOUR, p={"step": 1, "x": x})
        bump.launch(FOUR, Parameters.of((1, x)))
    assert x.to_array().tolist() == [6] * 4
    surface = CudaSurface.from_array(device, np.zeros(2, "f4"))
    program.get_kernel("paint").launch(ONE, surface)
    assert surface.to_array().tolist() == [2, 0]


def test_without_arrays_the_stream_tells_the_device(program, device, capfd):
    say, stream = program.get_kernel("say"), CudaStream(device)
    for n in 1, 2:
        say.launch(CudaGrid(1, 1, 0, stream), n)
    stream.synchronize()
    with pytest.raises(IllegalArgumentException, match=r"say: no argument.*kernel\.on\(device\)"):
        say.launch(ONE, 3)
    say.on(device).launch(ONE, 4)
    device.synchronize()
    ctypes.CDLL(None).fflush(None)
    assert capfd.readouterr().out == "1\n2\n4\n"
    assert type(say.on(device)) is CudaKernel and say.on(device) is say.on(device)


def test_cpu_arrays_mean_the_simulator_only_where_it_is_selected(program, sim, monkeypatch):
    fill, host = program.get_kernel("fill")[np.float32], np.zeros(4, "f4")
    fill.launch(CudaGrid(1, 4, 0, CudaStream(sim)), OnCpu(host), 1)
    sim.synchronize()
    with pytest.raises(IllegalArgumentException, match="host memory.*PYCUDADRV_BACKEND=sim"):
        fill.launch(FOUR, OnCpu(host), 2)
    assert host.tolist() == [1] * 4
    monkeypatch.setenv("PYCUDADRV_BACKEND", "sim")
    fill.launch(FOUR, OnCpu(host), 3)
    assert host.tolist() == [3] * 4


@pytest.mark.parametrize(
    "dtype",
    [bool, "i1", "u2", "i8", "u8", "f2", ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, "f8", "c8"],
)
def test_a_dtype_brings_its_own_header(program, device, dtype):
    values = np.arange(4).astype(dtype)
    x, y = zeros(device, 4, dtype), CudaBuffer.from_array(device, values)
    kernel = program.get_kernel("copy")
    kernel[x.dtype].launch(FOUR, x, y)
    assert np.array_equal(x.to_array(), values)
    assert kernel[x.dtype.type] is kernel[x.dtype]
    with pytest.raises(IllegalArgumentException, match="argument 1"):
        kernel[x.dtype].launch(FOUR, zeros(device, 4, "f4" if dtype == "i8" else "i4")[::2], y)


def test_a_source_may_have_its_own_type_for_a_dtype(sim):
    own = (
        "struct __half { short bits; }; template <class T> __global__ void k(T* x) { x->bits = 1; }"
    )
    CudaProgram.compile(own).get_kernel("k")[np.float16].launch(ONE, x := zeros(sim, 1, "f2"))
    assert x.to_array().view("i2")[0] == 1


def test_numbers_flags_and_cpp_are_template_arguments(program, device):
    mix, out = program.get_kernel("mix"), zeros(device, 1, "i4")
    for arguments, wanted in [
        ((np.int32, 3), 21),
        (("int", np.int64(-2), True, "ns::Tag"), 14),
    ]:
        mix[arguments].launch(ONE, out)
        assert out.item() == wanted
    program.get_kernel("wide")[2**64 - 1].launch(ONE, out := zeros(device, 1, "u8"))
    assert out.item() == 2**64 - 1


def test_int64_is_the_sources_int64_t(device):
    source = """#include <cstdint>
    template <class T> struct Is { static constexpr int value = 0; };
    template <> struct Is<int64_t> { static constexpr int value = 1; };
    template <class T> __global__ void k(int* out) { *out = Is<T>::value; }"""
    for compiler in ["nvrtc", *["nvcc"] * (not needs_nvcc.args[0])]:
        out = zeros(device, 1, "i4")
        CudaProgram.compile(source, compiler=compiler).get_kernel("k")[np.int64].launch(ONE, out)
        assert out.item() == 1


def test_equal_keys_of_other_types_are_other_arguments(program):
    mix = program.get_kernel("mix")
    assert mix[np.int32, 1] is mix[np.int32, 1] is mix["int", 1]
    assert "<int, true>" in repr(mix[np.int32, True])
    with pytest.raises(IllegalArgumentException, match="argument 2 of mix must be.*not 1.0"):
        mix[np.int32, 1.0]


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        (float, "Python's float.*np.float32"),
        (np.floating, "must be a dtype"),
        (None, "must be a dtype"),
        ([1], "must be a dtype"),
        (np.zeros(2), "must be a dtype"),
        (" ", "must be a dtype"),
        ("int\n", "unprintable"),
        (1 << 64, "must be from"),
        (np.dtype("i4,f4"), "no C.. type of its own"),
        (np.dtype(">f4"), "no C.. type of its own"),
    ],
)
def test_what_is_no_template_argument_is_refused(program, argument, message):
    with pytest.raises(IllegalArgumentException, match=message):
        program.get_kernel("fill")[argument]


def test_a_wrong_use_of_a_template_says_what_works(program, sim):
    fill, x = program.get_kernel("fill"), zeros(sim, 4)
    with pytest.raises(NotFoundCudaException, match=r"launch an instance: kernel\[np.float32\]"):
        fill.launch(FOUR, x, 1)
    with pytest.raises(CompilationException, match=r"(?s)fill<float, 2>.*takes those arguments"):
        fill[np.float32, 2].launch(FOUR, x, 1)
    with pytest.raises(IllegalArgumentException, match="in one index"):
        fill[np.float32][2]
    with pytest.raises(IllegalArgumentException, match="first argument must be a CudaGrid"):
        fill[np.float32].launch(x, 1)
    with pytest.raises(TypeError, match="not iterable"):
        list(fill)


def test_threads_that_ask_for_one_instance_compile_it_once(compilations):
    fill = CudaProgram.compile(SOURCE).get_kernel("fill")
    # They have one compute capability, as two GPUs of a machine have.
    devices, start = [CudaDevice.simulated(strict=each) for each in (0, 1)], threading.Barrier(8)

    def run(at):
        x = zeros(devices[at % 2], 4)
        start.wait()
        fill[x.dtype].launch(FOUR, x, at)
        return x.to_array()[3]

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(run, range(8))) == list(range(8))
    assert compilations == [["fill<float>"]]


def test_listed_instances_are_compiled_with_the_source(device, compilations):
    listed = CudaProgram.compile(SOURCE, names=["fill< float >"])
    listed.get_kernel("fill")[np.float32].launch(FOUR, x := zeros(device, 4), 2)
    listed.get_kernel("column").launch(ONE, x, 1)
    assert x.to_array().tolist() == [3, 2, 2, 2] and compilations == [["fill< float >"]]


def test_instances_share_their_variables_or_are_refused(device):
    counting = CudaProgram.compile(COUNTING, names=["add<1>", "add<5 * 2>"])
    add = counting.get_kernel("add")
    for n in 1, 10, 100:
        add[n].on(device).launch(ONE)
    advice = r"variable count.*names=\['add<1>', 'add<5 \* 2>', 'add<2>'\]"
    with pytest.raises(IllegalArgumentException, match=advice):
        add[2].on(device)
    assert counting.on(device).get_global("count").item() == 111


@pytest.mark.parametrize(
    ("declaration", "value"),
    [
        ("__constant__ float gain = 2;", "gain"),
        ("static __device__ float gain[1];", "++gain[0]"),
        ("template <class T> __device__ T gain;", "gain<float>"),
        ("__device__ float next() { static float gain; return ++gain; }", "next()"),
        ("__device__ float* at() { static float gain; return &gain; }", "!(*(float**)x = at())"),
        ("__device__ const float* gain;", "*gain"),
    ],
)
def test_every_kind_of_variable_counts(sim, declaration, value):
    source = f"{declaration} template <int N> __global__ void k(float* x) {{ *x = {value}; }}"
    with pytest.raises(IllegalArgumentException, match="own copy of the variable .*gain"):
        CudaProgram.compile(source).get_kernel("k")[1].on(sim)


def test_constants_and_the_compilers_tables_do_not_count(device):
    source = """__constant__ const float table[2] = {1, 2};
    __device__ float look_up(int i) { static const float own[2] = {10, 20}; return own[i]; }
    template <int N> __global__ void k(float* x) {
        if (*x) printf("?");
        *x = table[N] + sinf(*x) + look_up(*x);
    }
    """
    CudaProgram.compile(source).get_kernel("k")[1].launch(ONE, x := zeros(device, 1))
    assert x.item() == 12


def test_a_functions_static_counts_if_a_listed_instance_writes_it(sim):
    source = """inline __device__ float* last() { static float value[2]; return value; }
    template <bool SET> __global__ void k(float* x, int i) {
        if (SET) last()[i] = *x; else *x = last()[i];
    }"""
    with pytest.raises(IllegalArgumentException, match=r"variable last\(\)::value"):
        CudaProgram.compile(source, names=["k<true>"]).get_kernel("k")[False].on(sim)


def test_strided_and_bounds_checks_reach_the_kernel(program, device):
    x = zeros(device, (4, 2))
    with pytest.raises(IllegalArgumentException, match="strided"):
        program.get_kernel("column").launch(FOUR, x[:, 1], 2)
    program.get_kernel("column", strided=iter(["x"])).launch(FOUR, x[:, 1], 2)
    assert x.to_array().tolist() == [[0, 3]] * 4
    fill = CudaProgram.compile(SOURCE, check_bounds=True).get_kernel("fill")
    with pytest.raises(OutOfBoundsException, match="fill<float>"):
        fill[x.dtype].launch(FOUR, x[0], 1)
        device.synchronize()


def test_an_image_is_a_program_too(device):
    options = CudaJitOptions().set_optimization_level(1)
    with CONTRACT_PTX.open("rb") as file:
        image = CudaProgram(file, options)
    x, y = (CudaBuffer.from_array(device, np.float32([n])) for n in (1, 2))
    image.get_kernel("saxpy").launch(ONE, 1, 3.0, x, y)
    assert y.item() == 5 and image.on(device) is image.on(device)
    with pytest.raises(FileNotFoundCudaException):
        CudaProgram("absent.fatbin")


def test_a_file_is_read_when_the_program_is_made(device, tmp_path):
    (path := tmp_path / "k.cu").write_text(SOURCE)
    from_file = CudaProgram.compile(path)
    path.unlink()
    from_file.get_kernel("fill")[np.int32].launch(FOUR, x := zeros(device, 4, "i4"), 5)
    assert x.to_array()[3] == 5


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))])
def test_programs_and_kernels_pickle(program, device, clone):
    x = zeros(device, 4)
    program.get_kernel("fill")[x.dtype].launch(FOUR, x, 1)
    twin, column = clone([program, program.get_kernel("column", strided=True)])
    assert twin is not program and column is twin.get_kernel("column", strided=True)
    clone(program.get_kernel("fill")[x.dtype]).launch(FOUR, x, 2)
    column.launch(CudaGrid(1, 2), x[::2], 2)
    assert x.to_array().tolist() == [3, 2, 3, 2]


def test_an_unloaded_module_is_loaded_again_and_all_go_with_the_program(device, live_handles):
    own, x = CudaProgram.compile(SOURCE), zeros(device, 4)
    bump = own.get_kernel("bump")
    for _ in range(2):
        with own.on(device):
            bump.launch(FOUR, (1, x))
            bump.launch(FOUR, (1, x))
    own.get_kernel("fill")[x.dtype].launch(ONE, x, 0)
    assert x.to_array().tolist() == [0, 4, 4, 4]
    del own, bump, x
    gc.collect()
    device.synchronize()
    assert live_handles() == 0


def test_the_first_use_may_be_in_a_capture(device):
    bump, x = CudaProgram.compile(SOURCE).get_kernel("bump"), zeros(device, 4)
    with CudaGraph.capture(stream := CudaStream(device)) as graph:
        bump.launch(CudaGrid(1, 4, 0, stream), (1, x))
    graph.replay()
    graph.replay()
    assert x.to_array().tolist() == [2] * 4
