"""An access outside the view that was passed, though inside its parent."""

import numpy as np
import pytest

from pycudadrv import CudaBuffer, CudaGrid, CudaKernel, CudaModule, HazardWarning
from support import zeros

SOURCE = """
__global__ void copy(int* to, const int* from, int shift) {
    to[threadIdx.x] = from[int(threadIdx.x) + shift];
}
__global__ void gather(int* to, const int* from, const long long* places) {
    to[threadIdx.x] = from[places[threadIdx.x]];
}
__global__ void fill(int* begin, int* end) { for (int* at = begin; at < end; at++) *at = 1; }
__global__ void listed(int* to, int* const* table) { to[threadIdx.x] = table[0][threadIdx.x]; }
__device__ __noinline__ int* at(int* array, int index) { return array + index; }
__global__ void helped(int* to, int* from) { *at(to, threadIdx.x) = *at(from, 16); }
"""


@pytest.fixture(scope="module", params=["-lineinfo", "-G"])
def launch(sim, request):
    module = CudaModule.compile(sim, SOURCE, [request.param])
    return lambda name, threads, *args: CudaKernel(module, name).launch(CudaGrid(1, threads), *args)


@pytest.fixture
def whole(sim):
    return CudaBuffer.from_array(sim, np.arange(32, dtype="i4"))


@pytest.mark.parametrize(("shift", "element", "thread"), [(1, 8, 7), (-1, -1, 0)])
def test_past_either_end(sim, launch, whole, shift, element, thread):
    out = zeros(sim, 8, "i4")
    report = (
        rf"(?s)^copy: read of 4 bytes outside the view.*element {element} of \w+ \(argument 2"
        rf"\), which has 8.*thread \({thread}, 0, 0\), at \S*source.cu:3"
    )
    with pytest.warns(HazardWarning, match=report):
        launch("copy", 8, out, whole[8:16], shift)
    assert out.to_array().tolist() == list(range(8 + shift, 16 + shift))
    launch("copy", 8, out, whole[8:16], 0)


def test_into_another_argument_from_the_same_parent(launch, whole):
    with pytest.warns(HazardWarning, match="(?s)write of 4 bytes outside the view.*argument 1"):
        launch("copy", 9, whole[:8], whole[8:], 4)


def test_through_a_wide_index(sim, launch, whole):
    with pytest.warns(HazardWarning, match=r"element 20 of \w+ \(argument 2"):
        launch("gather", 1, whole[:1], whole[8:16], CudaBuffer.from_array(sim, np.array([20])))


def test_through_a_helper_that_serves_two_arguments(launch, whole):
    with pytest.warns(HazardWarning, match="(?s)write of 4 bytes outside the view.*argument 1"):
        launch("helped", 10, whole[:8], whole[9:])


def test_other_ways_to_the_parent_are_not_held_to_the_view(sim, launch, whole):
    launch("fill", 1, whole[4:8], whole[8:8])
    launch("copy", 4, whole[:4], np.uint64(whole.address), 4)
    table = CudaBuffer.from_array(sim, np.array([whole.address], "u8"))
    launch("listed", 8, whole[24:], table)
    assert whole.to_array()[24:].tolist() == [1] * 8
