"""What the compiled loop does by itself: waves in turn, scattered frames, regions, and the GIL."""

import itertools
import threading
import time
import warnings

import numpy as np
import pytest

from producer import OnCpu
from pycudadrv import (
    CudaBuffer,
    CudaGrid,
    CudaKernel,
    CudaModule,
    HazardWarning,
    IllegalAddressCudaException,
)
from support import zeros

SOURCE = """
#define I (blockIdx.x * blockDim.x + threadIdx.x)
__global__ void stale(int* out, int last) {
    __shared__ int cells[64];
    if (blockIdx.x != last) cells[threadIdx.x] = 1;
    __syncthreads();
    out[I] = cells[63 - threadIdx.x];
}
__global__ void some(const unsigned* x, unsigned* out, unsigned every) {
    unsigned value = x[I];
    if (value % every == 0) value = __brev(value * 3 + x[I ^ 1]) / (value | 1);
    out[I] = value;
}
__global__ void three(int* a, int* b, int* out, int stray) {
    __shared__ int own[64];
    int* to = threadIdx.x % 3 ? (threadIdx.x % 3 == 1 ? a : b) : own;
    to[threadIdx.x == stray ? 64 : threadIdx.x] = threadIdx.x;
    __syncthreads();
    out[threadIdx.x] = to[threadIdx.x];
}
__global__ void late_race(int* out, int last) { out[I == last ? 0 : I] = I; }
// A step has a barrier, and for each thread an access: 1 to read or 2 to write, and the cell.
__global__ void play(const int2* steps, const int* barriers, int count, int* sums) {
    __shared__ int cells[4];
    if (threadIdx.x < 4) cells[threadIdx.x] = 0;
    __syncthreads();
    for (int i = 0; i < count; i++) {
        int2 step = steps[i * blockDim.x + threadIdx.x];
        if (step.x == 1) sums[I] += cells[step.y];
        if (step.x == 2) cells[step.y] = 1 + i * blockDim.x + threadIdx.x;
        if (barriers[i]) __syncthreads();
    }
}
// It reads no flag, so nothing makes it give way.
__global__ void count_until_changed(int* data, int turns) {
    int i = 0;
    while (i < turns && data[i * (turns < 0)] == 0) data[1] = ++i;
}
"""


def kernel(device, name):
    return CudaKernel(CudaModule.compile(device, SOURCE), name)


def test_later_blocks_get_fresh_shared_memory(sim, strict):
    out = zeros(sim, (40, 64), "u4")
    kernel(sim, "stale").launch(CudaGrid(40, 64), out.view("i4"), 37)
    assert out.to_array()[:, 0].tolist() == [1] * 37 + [0xCDCDCDCD, 1, 1]
    with pytest.raises(IllegalAddressCudaException, match=r"(?s)uninitialised.*block \(37, 0, 0\)"):
        kernel(strict, "stale").launch(CudaGrid(40, 64), zeros(strict, (40, 64), "i4"), 37)


def test_a_race_between_distant_waves_names_both(strict):
    with pytest.warns(HazardWarning, match=r"(?s)block \(5000, 0, 0\), thread \(3,.*block \(0, 0"):
        out = zeros(strict, 6000 * 32, "i4")
        kernel(strict, "late_race").launch(CudaGrid(6000, 32), out, 5000 * 32 + 3)


@pytest.mark.parametrize("every", [1, 2, 7, 50])
def test_idle_threads_keep_their_registers(sim, every):
    x = np.random.default_rng(every).integers(1 << 32, size=900, dtype="u4")
    given, out = CudaBuffer.from_array(sim, x), zeros(sim, 900, "u4")
    kernel(sim, "some").launch(CudaGrid(10, 90), given, out, every)
    mixed = (x * 3 + x[np.arange(900) ^ 1]).tolist()
    changed = np.array([int(f"{each:032b}"[::-1], 2) for each in mixed]) // (x | 1)
    assert (out.to_array() == np.where(x % every, x, changed)).all()


def test_one_access_reaches_several_regions_each_with_its_bounds(strict):
    a, b, out = (zeros(strict, 64, "i4") for _ in range(3))
    kernel(strict, "three").launch(CudaGrid(1, 64), a, b, out, -1)
    assert out.to_array().tolist() == list(range(64))
    assert b.to_array().tolist() == [i * (i % 3 == 2) for i in range(64)]
    for stray in 39, 40, 41:
        with pytest.raises(IllegalAddressCudaException, match=rf"(?s)past the end.*\({stray}, 0"):
            kernel(strict, "three").launch(CudaGrid(1, 64), a, b, out, stray)


def test_a_race_in_shared_memory_raises_exactly_if_there_is_one(strict):
    random, play, verdicts = np.random.default_rng(5), kernel(strict, "play"), []
    for _ in range(200):
        barriers, steps = random.integers(2, size=6, dtype="i4"), np.zeros((6, 64, 2), "i4")
        for _ in range(random.integers(2, 9)):
            place = random.integers(6), random.choice([0, 1, 2, 33, 63])
            steps[place] = random.choice([1, 1, 2]), random.integers(2)
        listed = [(*place, *steps[tuple(place)]) for place in np.argwhere(steps[..., 0])]
        verdicts.append(
            any(
                a[1] != b[1]
                and a[3] == b[3]
                and 2 in (a[2], b[2])
                and not barriers[a[0] : b[0]].any()
                for a, b in itertools.combinations(listed, 2)
            )
        )
        buffers = [CudaBuffer.from_array(strict, each) for each in (steps, barriers)]
        with warnings.catch_warnings(action="error"):
            try:
                play.launch(CudaGrid(9, 64), *buffers, 6, zeros(strict, 9 * 64, "i4"))
            except IllegalAddressCudaException as error:
                assert verdicts[-1] and "race in shared memory" in str(error), (listed, barriers)
            else:
                assert not verdicts[-1], (listed, barriers)
    assert 40 < sum(verdicts) < 160


def test_other_threads_run_while_a_kernel_does(sim):
    data, turns = np.zeros(2, "i4"), (1 << 31) - 1
    count = kernel(sim, "count_until_changed")

    def stop():
        while not data[1]:
            time.sleep(0.001)
        data[0] = 1

    (thread := threading.Thread(target=stop)).start()
    count.launch(CudaGrid(1, 1), OnCpu(data), turns)
    thread.join()
    assert 0 < data[1] < turns
