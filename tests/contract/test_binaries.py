"""Libraries, objects, archives, programs and joined fatbins."""

import pickle
import subprocess

import numpy as np
import pytest

from pycudadrv import (
    CudaException,
    CudaGrid,
    CudaKernel,
    CudaModule,
    GpuNotSupportedException,
    IllegalArgumentException,
    IllegalStateException,
    InvalidImageCudaException,
)
from pycudadrv._compiler import nvcc
from support import EXAMPLE_KERNELS, HEADER, KERNELS, finish_releases, needs_nvcc, stored, zeros

COMMON = """
template <int N> __global__ void same(int* out) { *out = N; }
static __device__ int own = VALUE;
static __global__ void mine(int* out) { *out = own; }
"""
FIRST = """
#include <cstdio>
extern "C" __global__ void first(int* out) { *out = 1; }
void host_first() { same<5><<<1, 1>>>(0); mine<<<1, 1>>>(0); }
static int ran = fclose(fopen("ran", "w"));
"""
SECOND = """
namespace cfg { __device__ int gain = 2; }
__global__ void second(int* out) { *out = cfg::gain; }
int main() { same<5><<<1, 1>>>(0); mine<<<1, 1>>>(0); }
"""
CALLER = "__device__ int f(); __global__ void caller(int* out) { *out = f(); }"
CALLED = "__device__ int f() { return 9; }"
BUILDS = (
    "-c -DVALUE=10 first.cu",
    "-c -DVALUE=20 second.cu",
    "-shared -cudart=none first.o second.o -o libk.so",
    "-lib first.o second.o -o libk.a",
    "first.o second.o -o program",
    "-dc caller.cu called.cu",
    "-lib caller.o called.o -o libr.a",
    "-shared -cudart=none caller.o called.o -o libr.so",
)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    sources = {"first": COMMON + FIRST, "second": COMMON + SECOND}
    for name, text in (sources | {"caller": CALLER, "called": CALLED}).items():
        (folder / f"{name}.cu").write_text(text)
    targets = "-gencode=arch=compute_75,code=compute_75", "-gencode=arch=compute_90,code=sm_90"
    for arguments in BUILDS:
        command = [nvcc.program("nvcc"), "-Xcompiler=-fPIC", *targets, *arguments.split()]
        subprocess.run(command, cwd=folder, check=True)
    return folder


@needs_nvcc
def test_what_nvcc_builds(device, built, monkeypatch, live_handles):
    monkeypatch.chdir(built)
    assert stored(CudaModule(device, "first.o"), "mine") == 10
    for name in ("libk.so", "libk.a", "program"):
        finish_releases(device)
        with CudaModule(device, name) as module:
            mine = [each for each in module.function_names if "mine" in each]
            assert (len(module.function_names), len(mine), live_handles()) == (5, 2, 0), name
            assert (stored(module, "first"), live_handles()) == (1, 1)
            assert [stored(module, each) for each in ("second", "same<5>", *mine)] == [2, 5, 10, 20]
            with pytest.raises(IllegalArgumentException, match=f"2 kernels.*{', '.join(mine)}"):
                module.get_function("mine")
            module.get_global("cfg::gain").copy_from(np.array([3], np.int32))
            module.get_global(f"own@{mine[1][-1]}").copy_from(np.array([21], np.int32))
            assert [stored(module, each) for each in ("second", *mine)] == [3, 10, 21]
            twin = pickle.loads(pickle.dumps(CudaKernel(module, mine[1])))
            twin.launch(CudaGrid(1, 1), out := zeros(device, 1, np.int32))
            assert out.item() == 21
            del twin, out
    finish_releases(device)
    assert not (built / "ran").exists() and live_handles() == 0

    for name in ("libr.a", "libr.so"):
        module = CudaModule(device, name)
        assert (module.function_names, stored(module, "caller")) == (("_Z6callerPi",), 9)
    with pytest.raises(CudaException, match=r"nothing defines f\(\)"):
        stored(CudaModule(device, "caller.o"), "caller")
    with pytest.raises(InvalidImageCudaException, match="truncated"):
        CudaModule(device, (built / "libk.so").read_bytes()[:-100])


def test_joined_fatbins_have_the_kernels_of_each(device):
    data = [(KERNELS / name).read_bytes() for name in ("saxpy.fatbin", "targets.zstd.fatbin")]
    module = CudaModule(device, b"".join(data * 2))
    assert module.function_names == ("_Z5largei5LargePf", "_Z5saxpyifPKfPf", "target")
    assert CudaKernel(module, "target").signature[1].type == "float64"
    assert module.get_global("ns::total").get_length() == 24
    assert (module.ptx, module.cubin) == (None, None)
    with pytest.raises(
        (IllegalStateException, GpuNotSupportedException), match="2 parts|no handles"
    ):
        _ = module.handle


def test_a_part_for_another_gpu_fails_alone(device):
    cubin = (EXAMPLE_KERNELS / "saxpy.sm_120.cubin").read_bytes()
    module = CudaModule(device, cubin + (KERNELS / "targets.zstd.fatbin").read_bytes())
    assert module.get_function("target").symbol == "target"
    if device.get_attribute(device.ATTRIBUTE_COMPUTE_CAPABILITY) < 120:
        with pytest.raises((CudaException, GpuNotSupportedException), match="sm_120|is a cubin"):
            module.get_function("saxpy")


def test_a_fatbin_whose_entries_are_packed_as_one(device, unchecked):
    module = CudaModule(device, KERNELS / "targets.concat.fatbin")
    assert str(CudaKernel(module, "target").signature) == "target(int8, float64, pointer)"
    assert module.get_global("weights").get_length() == 16


def test_names_that_start_with_a_dollar(device):
    module = CudaModule(device, HEADER + ".visible .global .u32 $v;\n.visible .entry $k() { ret; }")
    assert (module.get_function("$k").symbol, module.get_global("$v").nbytes) == ("$k", 4)


def test_a_32_bit_cubin(device):
    data = bytearray((EXAMPLE_KERNELS / "saxpy.sm_120.cubin").read_bytes())
    data[4] = 1
    with pytest.raises(InvalidImageCudaException, match="32-bit cubin"):
        CudaModule(device, data)
