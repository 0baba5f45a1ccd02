"""The toolkit's libraries synchronise across blocks without a finding."""

import re
from pathlib import Path

import pytest

from pycudadrv import CudaBuffer, CudaGrid, CudaKernel, CudaModule, HazardWarning
from support import zeros

SOURCE = Path(__file__).with_name("libraries.cu").read_text()


@pytest.fixture(scope="module")
def kernels(device):
    return CudaModule.compile(device, SOURCE, ["-std=c++17"])


@pytest.mark.parametrize("name", re.findall(r"(?m)^KERNEL\((\w+)", SOURCE))
def test_it_is_right_and_silent(device, kernels, name):
    out, scratch = zeros(device, 40 * 64, "i4"), CudaBuffer(device, 12288)
    CudaKernel(kernels, name).launch(CudaGrid(40, 64, cooperative=True), out, scratch)
    assert out.to_array().tolist() == list(range(1, 40 * 64 + 1))


TILES = """
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
namespace cg = cooperative_groups;
template <int N> __global__ void k(int* out) {
    auto tile = cg::tiled_partition<N>(cg::this_thread_block());
    int total = cg::reduce(tile, 1, cg::plus<int>());
    out[blockIdx.x * blockDim.x + threadIdx.x] = cg::inclusive_scan(tile, total);
}"""


def test_tiles_of_several_warps_are_silent(device):
    module = CudaModule.compile(device, TILES, ["-std=c++17"], names=["k<128>", "k<256>"])
    for size in 128, 256:
        out = zeros(device, 1024, "i4")
        CudaKernel(module, f"k<{size}>").launch(CudaGrid(2, 512), out)
        assert out.to_array().tolist() == [size * (i % size + 1) for i in range(1024)]


def test_a_report_from_a_header_leads_with_the_users_line(sim):
    source = """#include <cuda/atomic>
        __device__ void add(int* to) { cuda::atomic_ref<int>(*to).fetch_add(1); }
        __global__ void k(int* p) { if (threadIdx.x) add(p); else *p = 1; }"""
    kernel = CudaKernel(CudaModule.compile(sim, source, ["-std=c++17"]), "k")
    place = r", at source.cu:2, inlined at source.cu:3 \(inside cuda/[\w/.]+:\d+\)"
    with pytest.warns(HazardWarning, match=place):
        kernel.launch(CudaGrid(1, 2), zeros(sim, 1, "i4"))
