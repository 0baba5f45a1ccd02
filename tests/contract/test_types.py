"""What the compiler tells of a kernel's parameters, tuples, and advice that runs."""

import ctypes
import enum
import math
import re

import ml_dtypes
import numpy as np
import pytest

from pycudadrv import (
    CudaBuffer,
    CudaGraph,
    CudaGrid,
    CudaKernel,
    CudaModule,
    CudaStream,
    GpuWarning,
    IllegalArgumentException,
    IllegalStateException,
    Parameters,
)
from pycudadrv._compiler import guesses, nvrtc
from support import needs_nvcc, pinned, zeros

ONE = CudaGrid(1, 1)
SOURCE = """
#include <cuda_bf16.h>
#include <cuda_fp16.h>
struct Pair { short a; float b; };
struct float16 { float v[16]; };
struct Job { const float* in; char tag; float2 at; Pair pairs[2]; double scale; };
struct Plane { float x, y; };
class Closed { public: int n; struct { float x, y; } at; __device__ Closed(int) {} };
class Either { public: double d; int n; float2 at; __device__ Either(int) {} };
#define KERNEL(name, parameter, value) \\
    extern "C" __global__ void name(double* out, parameter) { *out = value; }
KERNEL(floats, const float* p, *p)
KERNEL(sizes, const size_t* p, *p)
KERNEL(table, const float* const* p, *p[0] + *p[1])
KERNEL(whole, int n, n)
KERNEL(natural, unsigned n, n)
KERNEL(address, unsigned long long n, *(float*)n)
KERNEL(optional, const float* p, p != nullptr)
KERNEL(real, float x, x)
KERNEL(brain, __nv_bfloat16 x, float(x))
KERNEL(half_, __half x, float(x))
KERNEL(halves, __half2 x, float(x.x) + 10 * float(x.y))
KERNEL(vector, float3 v, v.x + 10 * v.y + 100 * v.z)
KERNEL(pair, Pair p, p.a + p.b)
KERNEL(pairs, const Pair* p, p[1].a + p[1].b)
KERNEL(planes, const Plane* p, p->y)
KERNEL(own, const float16* p, p->v[15])
KERNEL(job, Job j, (*j.in + j.tag + j.at.y + j.pairs[1].a + j.pairs[1].b) * j.scale)
KERNEL(closed, Closed c, c.n + c.at.y)
KERNEL(either, Either e, e.at.y)
__global__ void mangled(double* out, const Pair* p) { *out = p[1].a + p[1].b; }
"""
PAIR = np.dtype("i2,f4", align=True)


class Mode(enum.IntEnum):
    FAST = 3


@pytest.fixture(scope="module")
def typed(device):
    return CudaModule.compile(device, SOURCE)


@pytest.fixture(scope="module")
def untyped(typed):
    """The same code, from a file that tells no C++ types."""
    return CudaModule(typed.device, typed.cubin or typed.ptx)


def result(module, name, argument, signature=None):
    out = zeros(module.device, 1, np.float64)
    CudaKernel(module, name, signature).launch(ONE, out, argument)
    return out.item()


def on(module, values, dtype):
    return CudaBuffer.from_array(module.device, np.array(values, dtype))


@pytest.mark.parametrize(
    "source",
    [
        'extern "C" __global__ void k(const T* p, unsigned n, S s) {}',
        'extern "C" { namespace a { __global__ __maxnreg__((32)) void k(T*, unsigned, S) {}}}',
        'namespace { extern "C" void __global__\nk(T*, unsigned, S) {} }',
        '#define K(n) extern "C" __global__ void n(T*, unsigned, S) {}\nK(k)',
        '#define OPEN namespace a {\nOPEN extern "C" __global__ void k(T*, unsigned, S) {} }',
        "#define K no\n#undef K\n#define K k\n#define N a\n#if 0\n#define K no\n#endif\n"
        'namespace N { extern "C" __global__ void K(T*, unsigned, S) {} }',
        '#define NAME(x) x\nextern "C" __global__ void NAME(k)(T*, unsigned, S) {}',
        '__device__ int k(int);\nextern "C" __global__ void k(T*, unsigned, S) {}',
        '#if 0\n__global__ void T(int) {\n#endif\nextern "C" __global__ void k(T*, unsigned, S) {}',
        '#define S_ 1\n#define int long\nextern "C" __global__ void k(T*, unsigned, S) {}\n// \\',
        "__global__ void k(T*, unsigned, S) {}\n__global__ void k(T*, unsigned) {}",
        "template <class U> __global__ void k(T*, unsigned, typename U::Is) {}\n"
        "struct W { using Is = S; }; template __global__ void k<W>(T*, unsigned, S);",
    ],
    ids=range(12),
)
@pytest.mark.parametrize("options", [[], ["-std=c++14"]], ids=["17", "14"])
def test_a_kernel_has_its_types_however_it_is_declared(sim, source, options):
    prelude = "typedef float T; struct alignas(8) S { char c[3]; };\n"
    module = CudaModule.compile(sim, prelude + source, options)
    signature = CudaKernel(module, module.function_names[-1]).signature
    assert [each.type for each in signature] == ["float32*", "uint32", "S"]
    assert signature[2]._ctype.struct[:2] == (8, 8)
    assert "pycudadrv" not in module.ptx + (module.log or "")


@pytest.mark.parametrize(
    "source",
    [
        'namespace a { extern "C" __global__ void k2(char4*) {} }',
        '#define K(n, ...) extern "C" __global__ void k ## n(__VA_ARGS__) {}\nK(2, char4*)',
        '#define G extern "C" __global__\n#define O namespace a {\nO G void NAME(char4*) {} }',
        "#define P(a, b) a##b\n#define Q(a, b) P(a, b)\n#define N 2\n"
        'extern "C" __global__ void Q(k, N)(char4*) {}',
    ],
    ids=range(4),
)
def test_the_usual_kernel_takes_one_compilation(sim, monkeypatch, tmp_path, source):
    monkeypatch.setenv("PYCUDADRV_CACHE_DIR", str(tmp_path))
    runs, real = [], nvrtc.compile_source
    monkeypatch.setattr(nvrtc, "compile_source", lambda *a: runs.append(a) or real(*a))
    for _ in range(2):
        module = CudaModule.compile(sim, source, ["-DNAME=k2"])
        assert (str(CudaKernel(module, "k2").signature), len(runs)) == ("k2(char4*)", 1)


def test_macros_that_multiply_are_not_followed_for_ever():
    doubling = "".join(f"#define M{n}(x) M{n + 1}(x x x x) M{n + 1}(x x x x)\n" for n in range(15))
    texts = [doubling + "#define M15(x) __global__ x\n__global__ void k();\nM0(int)"]
    assert next(guesses.kernels(texts, [])) == ((), "k")


def test_a_pointer_to_a_template_that_cannot_be_instantiated(sim):
    source = "template <class T> struct W { typename T::x y; };"
    module = CudaModule.compile(sim, source + 'extern "C" __global__ void k(W<int>*, char*) {}')
    assert str(CudaKernel(module, "k").signature) == "k(W<int>*, int8*)"


def test_only_a_struct_with_a_built_in_name_is_called_a_struct(sim):
    source = "struct int8; struct GameObject; __global__ void k(int8*, GameObject*) {}"
    signature = CudaKernel(CudaModule.compile(sim, source), "k").signature
    assert str(signature) == "k(struct int8*, GameObject*)"


def test_types_that_cannot_be_learned_are_noted(sim):
    source = 'template <class T> __device__ void k(T) {}\nextern "C" __global__ void k(int*) {}'
    assert re.search("note: .* types of k.*signature=", CudaModule.compile(sim, source).log)


@needs_nvcc
def test_nvcc_tells_the_same(typed):
    other = CudaModule.compile(typed.device, SOURCE, compiler="nvcc")
    for name in typed.function_names:
        assert CudaKernel(other, name).signature == CudaKernel(typed, name).signature


@pytest.mark.parametrize(
    ("name", "values", "dtype", "message"),
    [
        ("floats", [1], np.float64, r"is float32\* but got a float64"),
        ("floats", [1], np.int32, r"is float32\* but got a int32"),
        ("pairs", [(1, 2)] * 2, "i2,f4", "Pair has 8 bytes, and a record has 6.*align=True"),
        ("mangled", [(1, 2)] * 2, "i2,f4", "Pair has 8 bytes, and a record has 6.*align=True"),
        ("pairs", [(1, 2, 3)] * 2, "i2,f4,i2", "aligned members, and the record's fields are not"),
        ("pairs", [(1, 2)] * 2, "i4,f4", "Pair has int16 at byte 0, and the record not"),
        ("planes", [(1, 2)], "f4,i4", "Plane has float32 at byte 4"),
        ("planes", [1, 2], np.float64, "members are float32, not float64"),
        ("own", [1] * 32, np.float16, r"is struct float16\* .* members are float32"),
    ],
)
def test_the_wrong_elements_are_refused(typed, name, values, dtype, message):
    with pytest.raises(IllegalArgumentException, match=message):
        result(typed, name, on(typed, values, dtype))


def test_the_right_elements_pass(typed):
    pairs = on(typed, [(1, 2), (3, 0.5)], PAIR)
    assert [result(typed, name, pairs) for name in ("pairs", "mangled")] == [3.5, 3.5]
    assert result(typed, "pairs", pairs.view(np.uint8)) == 3.5
    assert result(typed, "own", on(typed, range(16), np.float32)) == 15
    assert result(typed, "own", on(typed, [[(1, 2)] * 8], "f4,f4")) == 2
    with pytest.raises(IllegalArgumentException, match="not aligned to 4"):
        result(typed, "pairs", pairs.at_offset(2))


def test_packed_records_draw_a_warning_where_the_struct_is_not_measured(untyped):
    assert result(untyped, "mangled", on(untyped, [(1, 2), (3, 0.5)], PAIR)) == 3.5
    with pytest.warns(GpuWarning, match="packed.*align=True") as caught:
        result(untyped, "mangled", on(untyped, [(1, 2)] * 3, "i2,f4"))
    assert caught[0].filename == __file__


def test_bits_that_mean_what_they_should_still_pass_to_a_c_kernel(typed):
    bits = np.float16(1.5).view(np.uint16)
    for name, argument, expected in [
        ("sizes", on(typed, [7], np.int64), 7),
        ("floats", on(typed, [7], np.float32).view(np.uint32), 7),
        ("address", on(typed, [7], np.float32), 7),
        ("optional", 0, 0),
        ("half_", bits, 1.5),
        ("half_", bits.tobytes(), 1.5),
        ("halves", np.uint32(bits), 1.5),
    ]:
        with pytest.warns(GpuWarning, match=f"{name}: argument 2 is .* its bits pass"):
            assert result(typed, name, argument) == expected
    for name, argument in [("optional", 5), ("floats", 0), ("natural", -1), ("whole", 1 << 31)]:
        with pytest.raises(IllegalArgumentException, match=f"{name}: argument 2"):
            result(typed, name, argument)


def test_numbers_go_by_their_value(typed):
    values = 1.5, np.float16(1.5), ml_dtypes.bfloat16(1.5), np.float64(1.5)
    assert {result(typed, name, each) for name in ("brain", "half_") for each in values} == {1.5}


def test_a_tuple_is_a_vectors_lanes(typed, untyped):
    assert result(typed, "vector", (1.0, 2, np.float64(3))) == 321
    assert result(untyped, "vector", (1.0, 2.0, 3.0), "double*, float3") == 321
    assert result(typed, "halves", (1, 2)) == 21


def job_of(buffer):
    pair = np.int16(4), np.float32(0.5)
    return buffer, np.int8(2), (np.float32(9), np.float32(3)), (pair, pair), np.float64(2)


def test_a_tuple_is_a_structs_members(typed, untyped):
    buffer, tag, _, _, scale = job = job_of(on(typed, [1], np.float32))
    pairs = np.array([(4, 0.5)] * 2, PAIR)
    assert result(typed, "job", job) == 21
    assert result(typed, "job", (buffer, tag, (9, 3.0), tuple(pairs), scale)) == 21
    assert result(typed, "job", (buffer, tag, np.complex64(9 + 3j), pairs.tobytes(), scale)) == 21
    for module in (typed, untyped):
        assert result(module, "pair", (ctypes.c_short(4), np.float32(0.5))) == 4.5
        assert result(module, "closed", (np.int32(4), (np.float32(1), np.float32(0.5)))) == 4.5


def test_a_tuples_buffers_count_as_used(typed, device):
    out, buffer = zeros(device, 1, np.float64), on(typed, [1], np.float32)
    kernel, parameters = CudaKernel(typed, "job"), Parameters(out, job_of(buffer))
    kernel.launch(ONE, parameters)
    buffer.close()
    assert out.item() == 21
    with pytest.raises(IllegalStateException, match="argument 2 is a buffer that was closed"):
        kernel.launch(ONE, parameters)


@pytest.mark.parametrize(
    ("name", "given", "message"),
    [
        ("vector", (1.0, 2.0), "pass 3 items"),
        ("vector", (1.0, 2.0, 3.0, 4.0), "pass 3 items"),
        ("vector", (1.0, "2", 3.0), "item 2, the str '2', is for float32"),
        ("pair", (np.int16(1), np.float64(2)), r"item 2.* has 8 bytes.*np.float32\(2.0\)"),
        ("pair", (np.float16(1), np.float32(2)), "item 1.* is for int16; pass an integer"),
        ("pair", (b"123456",), "does not fit the members"),
        ("pair", (bytes(12),), "does not fit the members"),
        ("pair", (np.complex64(1),), "does not fit the members"),
        ("closed", (np.int32(1), np.float64(2)), "that is 16 bytes, and it must be 12"),
        ("closed", (1, 2.0, 3.0), r"no known size.*np.int32\(1\)"),
        ("either", (np.float64(0), np.int32(0), (np.float32(1),) * 2), "may be a vector"),
        ("whole", (1,), "pass an integer"),
    ],
)
def test_a_tuple_that_does_not_fit(typed, name, given, message):
    with pytest.raises(IllegalArgumentException, match=message):
        result(typed, name, given)


def test_a_tuple_holds_pinned_arrays_and_changes_in_a_graph(typed, device):
    out, host = zeros(device, 1, np.float64), pinned(device, 1, np.float32)
    host[0] = 1
    with CudaStream(device) as stream:
        with CudaGraph.capture(stream) as graph:
            CudaKernel(typed, "job").launch(CudaGrid(1, 1, 0, stream), out, job_of(host))
        graph.replay(stream)
        assert out.item() == 21
        graph.launches[0].set(1, job_of(buffer := on(typed, [2], np.float32)))
        graph.replay(stream)
        assert out.item() == 23
        buffer.close()
        with pytest.raises(IllegalStateException, match="closed"):
            graph.replay(stream)


def test_a_structs_pointer_is_checked(typed):
    with pytest.raises(IllegalArgumentException, match=r"item 1, a float64 .* is for float32\*"):
        result(typed, "job", job_of(on(typed, [1], np.float64)))


def follow(module, name, array, pattern):
    """Return the value of the code in a refusal, and the message."""
    with pytest.raises(IllegalArgumentException) as refusal:
        result(module, name, array)
    names = {"np": np, "ml_dtypes": ml_dtypes, "CudaBuffer": CudaBuffer}
    code = re.search(pattern, str(refusal.value))[1]
    return eval(code, names | {"device": module.device, "array": array}), str(refusal.value)


@pytest.mark.parametrize(
    ("name", "given", "pattern", "expected"),
    [
        ("floats", [1.5], "with (CudaBuffer.*)", 1.5),
        ("floats", np.array([1.5]), "with (CudaBuffer.*)", 1.5),
        ("real", np.array(1.5), "with (.*)", 1.5),
        ("vector", [1.0, 2.0, 3.0], "items as (.*)", 321),
        ("vector", np.arange(1, 4), "items as (.*)", 321),
        ("pair", np.array([(4, 0.5)], PAIR), "; pass (.*)", 4.5),
    ],
)
def test_advice_for_host_data_runs(typed, name, given, pattern, expected):
    assert result(typed, name, follow(typed, name, given, pattern)[0]) == expected


def test_advice_for_a_list_of_buffers_runs(typed):
    buffers = [on(typed, [value], np.float32) for value in (1, 2)]
    for given in (buffers, tuple(buffers)):
        assert result(typed, "table", follow(typed, "table", given, "with (CudaBuffer.*)")[0]) == 3
    with pytest.raises(IllegalArgumentException, match="pass one of them"):
        result(typed, "floats", buffers)


def test_advice_for_a_plain_member_runs(typed):
    box, _ = follow(typed, "pair", (4, np.float32(0.5)), "as in (.*)")
    assert result(typed, "pair", (box, np.float32(0.5))) == 4.5


@pytest.mark.parametrize(
    ("name", "given", "kind"),
    [
        ("brain", 1.5, "ml_dtypes.bfloat16"),
        ("brain", 1e10, "ml_dtypes.bfloat16"),
        ("half_", 1.5, "np.float16"),
        ("half_", -math.inf, "np.float16"),
        ("whole", Mode.FAST, "np.int32"),
        ("whole", True, "np.int32"),
        ("natural", 1 << 31, "np.uint32"),
        ("real", 1 << 40, "np.float32"),
    ],
)
def test_advice_to_box_a_number_or_declare_it_runs(untyped, name, given, kind):
    kernel = CudaKernel(untyped, name)
    if kernel.signature[1].type:  # PTX tells these, so take what a cubin tells.
        kernel = CudaKernel(CudaModule(untyped.device, as_bytes(untyped.ptx, name)), name)
    box, message = follow(kernel._CudaKernel__function._module, name, given, rf"({kind}\(\S*\))")
    assert result(untyped, name, box) == given or math.isclose(box, given, rel_tol=2**-8)
    declared = re.search('signature="(.*)"', message)[1]
    if name == "brain":
        assert "__nv_bfloat16 for __half" in message
        declared = declared.replace("__half", "__nv_bfloat16")
    assert math.isclose(result(untyped, name, given, declared), given, rel_tol=2**-8)


def as_bytes(ptx, name):
    return re.sub(rf"\.param \.[uf]32 {name}_param_1", f".param .b32 {name}_param_1", ptx)
