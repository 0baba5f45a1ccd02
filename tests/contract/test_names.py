"""Parameters' names, keywords, and when the compiler is asked for them."""

import pickle

import numpy as np
import pytest

from pycudadrv import (
    CudaBuffer,
    CudaGrid,
    CudaKernel,
    CudaModule,
    GpuWarning,
    IllegalArgumentException,
    Parameters,
)
from pycudadrv._compiler import nvrtc
from pycudadrv._image import dwarf
from support import zeros

ONE = CudaGrid(1, 1)
SOURCE = """
__global__ void mix(int* out, int grid, int self, int in) { *out = 100 * grid + 10 * self + in; }
extern "C" __global__ void plain(const float* const* table, float (*rows)[4], int, char* text) {}
template <class... T> __global__ void pack(int* out, T... rest) {}
template __global__ void pack(int*, int, float);
static __global__ void hidden(int* out, int n) { *out = n; }
"""


@pytest.fixture(scope="module")
def named(device):
    return CudaModule.compile(device, SOURCE)


@pytest.fixture
def runs(monkeypatch, tmp_path):
    """For each compilation from now on, whether it had -G."""
    monkeypatch.setenv("PYCUDADRV_CACHE_DIR", str(tmp_path / "cache"))
    found, real = [], nvrtc.compile_source
    monkeypatch.setattr(nvrtc, "compile_source", lambda *a: found.append("-G" in a[1]) or real(*a))
    return found


def test_a_signature_has_names_and_const(named):
    signature = CudaKernel(named, "plain").signature
    assert [each.name for each in signature] == ["table", "rows", None, "text"]
    assert signature[0].type == "float32**"
    assert str(signature) == "plain(const float32* const* table, float32* rows, int32, int8* text)"
    assert [each.name for each in CudaKernel(named, "pack").signature] == ["out", None, None]
    assert [each.name for each in CudaKernel(named, "hidden").signature] == ["out", "n"]


def test_keywords(named):
    kernel, out = CudaKernel(named, "mix"), zeros(named.device, 1, np.int32)
    for _ in range(2):
        kernel.launch(ONE, out, 1, 2, **{"in": 3})
        assert out.item() == 123
        kernel.launch(ONE, **{"".join("in"): 4}, self=5, grid=6, out=out)
        assert out.item() == 654
    for args, keywords, message in [
        ((out, 1, 2), {"grid": 3}, r"grid \(argument 2\) is given by position and by name"),
        ((out, 1), {"self": 3}, r"was not given in \(argument 4\)"),
        ((out, 1), {"slef": 2, "in": 3}, "has no parameter 'slef'; did you mean self"),
        ((out, 1, 2, 3), {"in": 3}, "by position and by name"),
        ((out, 1, 2), {"in": 0.5}, r"mix: in \(argument 4\) is int32 but got 0.5"),
        ((Parameters(out, 1, 2),), {"in": 3}, "was not given grid"),
    ]:
        with pytest.raises(IllegalArgumentException, match=message):
            kernel.launch(ONE, *args, **keywords)
    with pytest.raises(IllegalArgumentException, match="first argument"):
        kernel.launch(out=out, grid=1, self=2, **{"in": 3})
    assert out.item() == 654


def test_loaded_code_takes_its_names_from_signature(named):
    loaded, out = CudaModule(named.device, named.cubin or named.ptx), zeros(named.device, 1, "i4")
    assert CudaKernel(loaded, "hidden").signature[1].name is None
    with pytest.raises(IllegalArgumentException, match="no known names; give n by position"):
        CudaKernel(loaded, "hidden").launch(ONE, out, n=5)
    CudaKernel(loaded, "hidden", "int* x, const int n").launch(ONE, n=5, x=out)
    assert out.item() == 5
    with pytest.raises(IllegalArgumentException, match="names n twice"):
        CudaKernel(loaded, "hidden", "int* n, int n")


def test_strided_takes_names(named):
    matrix = CudaBuffer.zeros(named.device, (2, 2), np.int32)
    CudaKernel(named, "hidden", strided=["out"]).launch(ONE, matrix[:, 1], 7)
    assert matrix.to_array().tolist() == [[0, 7], [0, 0]]


def test_the_compiler_is_asked_once_and_only_where_the_symbol_is_not_enough(sim, runs):
    out = zeros(sim, 1, np.int32)
    CudaKernel(CudaModule.compile(sim, SOURCE), "hidden").launch(ONE, out, 1)
    assert runs == [False]
    for _ in range(2):
        module = CudaModule.compile(sim, SOURCE)
        CudaKernel(module, "hidden").launch(ONE, out, n=2)
        assert (CudaKernel(module, "plain").signature[0].name, runs) == ("table", [False, True])


def test_a_pickle_has_the_names_without_a_compiler(sim, runs, monkeypatch):
    data = pickle.dumps(CudaKernel(CudaModule.compile(sim, SOURCE), "hidden"))
    monkeypatch.setattr(nvrtc, "compile_source", None)
    monkeypatch.setenv("PYCUDADRV_CACHE_SIZE", "0")
    pickle.loads(data).launch(ONE, out := zeros(sim, 1, np.int32), n=3)
    assert out.item() == 3


@pytest.mark.parametrize("include", ['"a.h"', "HEADER"])
def test_a_header_that_is_edited_later_changes_no_type(sim, tmp_path, runs, include):
    (header := tmp_path / "a.h").write_text("struct S { int a, b; };")
    source = f'#define HEADER "a.h"\n#include {include}\n'
    source += "__global__ void k(int* out, S s) { *out = s.a; }"
    module = CudaModule.compile(sim, source, include_paths=[tmp_path])
    header.write_text("struct S { int b, a; };")
    CudaKernel(module, "k").launch(ONE, out := zeros(sim, 1, np.int32), {"a": 1, "b": 2})
    assert out.item() == 1


def test_names_are_not_taken_from_an_edited_header(sim, tmp_path, runs):
    (header := tmp_path / "a.h").write_text("__global__ void k(int a, int b) {}")
    kernel = CudaKernel(CudaModule.compile(sim, '#include "a.h"', include_paths=[tmp_path]), "k")
    header.write_text("__global__ void k(int b, int a) {}")
    with pytest.raises(IllegalArgumentException, match="a.h has changed since it was compiled"):
        kernel.launch(ONE, a=1, b=2)


@pytest.mark.parametrize("options", [[], ["-lineinfo"], ["--dopt=on"], ["-dopt", "on"]], ids=str)
def test_source_that_needs_optimising_has_its_types(sim, options):
    source = """
    #ifdef __CUDACC_DEBUG__
    #error "not for debugging"
    #endif
    __device__ int never_defined();
    struct S { int a; };
    __forceinline__ __device__ int pick(bool other, int a) { return other ? never_defined() : a; }
    extern "C" __global__ void k(int* out, S s) { *out = pick(false, s.a); }
    """
    signature = CudaKernel(CudaModule.compile(sim, source, options), "k").signature
    assert str(signature) == "k(int32* out, S s)"


def test_the_users_own_debug_build_keeps_its_layout(sim):
    source = "struct S {\n#ifdef __CUDACC_DEBUG__\nint tag;\n#endif\nint a; }; __device__ S s;"
    for options, names in (([], ("a",)), (["-G"], ("tag", "a"))):
        assert CudaModule.compile(sim, source, options).get_dtype("S").names == names


def test_types_that_cannot_be_learned_are_said_to_be(sim, runs, monkeypatch):
    real = nvrtc.compile_source
    monkeypatch.setattr(
        nvrtc, "compile_source", lambda text, *a: real(text + "\n#error no" * ("-G" in a[0]), *a)
    )
    source = '__device__ int v; extern "C" __global__ void put(int* out) { *out = 1; }'
    module = CudaModule.compile(sim, source)
    with pytest.warns(GpuWarning, match="type of v is not known.*#error"):
        module.get_global("v").copy_from(np.int32([1]))
    with pytest.warns(GpuWarning, match=r"put\(pointer\).*with -G.*#error.*signature=") as caught:
        kernel = CudaKernel(module, "put")
    kernel.launch(ONE, out := zeros(sim, 1, np.int32))
    assert (caught[0].filename, out.item()) == (__file__, 1)
    assert str(CudaKernel(module, "put", "int* x").signature) == "put(int32* x)"


def test_a_kernel_whose_parameters_the_debug_information_omits_has_its_types(
    sim, runs, monkeypatch
):
    real = dwarf._parameters  # As NVRTC 12.4 does for one that a macro declares.
    monkeypatch.setattr(
        dwarf, "_parameters", lambda f: [] if dwarf._text(f, "name") == "k" else real(f)
    )
    source = 'struct S { int a; }; extern "C" __global__ void k(const float* x, S s) {}'
    signature = CudaKernel(CudaModule.compile(sim, source), "k").signature
    assert (str(signature), signature[1]._ctype.has_members) == ("k(const float32*, S)", True)
