"""Random programs against a plain statement of the rule, and the same at a grid's full width."""

import itertools
import warnings

import numpy as np
import pytest

from pycudadrv import (
    CudaBuffer,
    CudaDevice,
    CudaGrid,
    CudaKernel,
    CudaModule,
    HazardWarning,
    IllegalAddressCudaException,
)
from support import zeros

SOURCE = """
// A step has a barrier, and for each thread an access: its kind, size, offset and value.
__global__ void play(char* cells, const int4* steps, const int* barriers, int count, int* sums) {
    int thread = blockIdx.x * blockDim.x + threadIdx.x, sum = 0;
    for (int i = 0; i < count; i++) {
        int4 step = steps[i * gridDim.x * blockDim.x + thread];
        char* at = cells + step.z;
        if (step.x == 1) sum += step.y == 1 ? *at : *(int*)at;
        if (step.x == 2 && step.y == 1) *at = step.w;
        if (step.x == 2 && step.y == 4) *(int*)at = step.w * 0x01010101;
        if (step.x == 3) atomicAdd((int*)at, 0);
        if (step.x == 4) atomicAdd_block((int*)at, 0);
        if (barriers[i] == 1) __syncwarp();
        if (barriers[i] == 2) __syncthreads();
    }
    sums[thread] = sum;
}
__global__ void ends(char* cells, size_t far) {
    if (!threadIdx.x && (blockIdx.x == 0 || blockIdx.x == gridDim.x - 1)) {
        cells[0] = 1;
        cells[far] = blockIdx.x;
    }
}
__global__ void total(int* out, int* partial, unsigned* done) {
    __shared__ bool last;
    if (threadIdx.x == 0) {
        partial[blockIdx.x] = 1;
        __threadfence();
        last = atomicInc(done, gridDim.x) == gridDim.x - 1;
    }
    __syncthreads();
    if (!last) return;
    __threadfence();
    for (int i = threadIdx.x; i < gridDim.x; i += blockDim.x) atomicAdd(out, partial[i]);
    if (threadIdx.x == 7) *done = 0;
}
__global__ void two_races(int* out, int rounds, int at) {
    for (int i = 0; i < rounds; i++) out[0] += i + 1;
    out[1] = threadIdx.x;
    out[at] = 0;
}
"""
READ, WRITE, ATOMIC, BLOCK_ATOMIC = range(1, 5)
THREADS, STEPS = (0, 1, 2, 32, 33, 64, 65), 5


@pytest.fixture(scope="module")
def kernels(sim):
    module = CudaModule.compile(sim, SOURCE)
    return lambda name: CudaKernel(module, name)


def races(one, other, barriers):
    (step, thread, kind, size, at), (later, second, its_kind, its_size, its_at) = one, other
    kinds, same_block = {kind, its_kind}, thread // 64 == second // 64
    between = max(barriers[step:later], default=0)
    return not (
        thread == second
        or at + size <= its_at
        or its_at + its_size <= at
        or kinds in ({READ}, {ATOMIC})
        or (same_block and (kinds <= {ATOMIC, BLOCK_ATOMIC} or between == 2))
        or (thread // 32 == second // 32 and between == 1)
    )


def test_a_race_is_reported_exactly_if_there_is_one(sim, kernels):
    random, verdicts = np.random.default_rng(20), []
    for _ in range(400):
        barriers, accesses = random.choice([0, 1, 2, 2], STEPS).astype("i4"), {}
        threads = THREADS[: random.choice([3, 5, 5, 7])]
        for _ in range(random.integers(2, 9)):
            kind = random.choice([READ, READ, READ, WRITE, ATOMIC, BLOCK_ATOMIC])
            size = random.choice([1, 4]) if kind <= WRITE else 4
            place = random.integers(STEPS), random.choice(threads)
            accesses[place] = kind, size, random.integers(8) // size * size
        listed = sorted((*place, *access) for place, access in accesses.items())
        steps = np.zeros((STEPS, 128, 4), "i4")
        for value, (step, thread, *access) in enumerate(listed, 1):
            steps[step, thread] = *access, value
        arrays = np.zeros(8, "i1"), steps, barriers
        buffers = [CudaBuffer.from_array(sim, array) for array in arrays]
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            kernels("play").launch(CudaGrid(2, 64), *buffers, STEPS, zeros(sim, 128, "i4"))
        verdicts.append(any(races(*pair, barriers) for pair in itertools.combinations(listed, 2)))
        assert bool(caught) == verdicts[-1], (listed, barriers)
    assert 100 < sum(verdicts) < 300


def test_the_ends_of_a_long_grid_and_a_large_buffer(sim, kernels):
    cells = CudaBuffer(sim, 3 << 30)
    report = r"(?s)byte 3221225471 of.*block \(999, 0, 0\).*block \(0, 0, 0\)"
    with pytest.warns(HazardWarning, match=report) as caught:
        kernels("ends").launch(CudaGrid(1000, 256), cells, (3 << 30) - 1)
    assert len(caught) == 1


def test_a_last_block_knows_all_the_others(sim, kernels):
    out, done = zeros(sim, 1, "i4"), zeros(sim, 1, "u4")
    kernels("total").launch(CudaGrid(3000, 32), out, CudaBuffer.empty(sim, 3000, "i4"), done)
    assert (out.item(), done.item()) == (3000, 0)


def test_each_pair_of_lines_is_reported_once_in_each_launch(sim, kernels):
    for _ in range(2):
        with pytest.warns(HazardWarning) as caught:
            kernels("two_races").launch(CudaGrid(100, 256), zeros(sim, 3, "i4"), 9, 2)
        assert len(caught) == 2


def test_a_fault_is_raised_even_where_warnings_are_errors(sim, kernels):
    with pytest.raises(IllegalAddressCudaException, match="check the index"):
        kernels("two_races").launch(CudaGrid(1, 32), zeros(sim, 3, "i4"), 1, 3)


def test_the_plain_simulator_reports_none():
    plain = CudaDevice.simulated()
    out = zeros(plain, 3, "i4")
    CudaKernel(CudaModule.compile(plain, SOURCE), "two_races").launch(CudaGrid(1, 32), out, 1, 2)
    assert out.to_array().tolist() == [1, 31, 0]


@pytest.mark.parametrize("name", ['a"b', "größe"])
def test_any_working_directory_compiles(sim, tmp_path, monkeypatch, name):
    (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / name)
    kernel = CudaKernel(CudaModule.compile(sim, "__global__ void k(int* p) { *p += 1; }"), "k")
    with pytest.warns(HazardWarning, match="race in global memory"):
        kernel.launch(CudaGrid(1, 2), zeros(sim, 1, "i4"))
