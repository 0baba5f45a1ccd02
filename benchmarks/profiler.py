"""What a profile and coverage add to the simulator's time, on the kernels of simulator_kernels.cu.

Each figure is a multiple of plain mode's CPU time for one launch: the best of several of each.
"""

import contextlib
import functools
import os
import statistics
import sys
import time

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Its idle threads spin, which counts as CPU time.

import numpy as np
from simulator_kernels import KERNELS, SHAPES, SOURCE, seconds

from pycudadrv import CudaBuffer, CudaDevice, CudaGrid, CudaKernel, CudaModule, algorithms, blas
from pycudadrv._coverage.collector import LineCollector

ROUNDS = 15
# The worst for a profile: nothing but loads, each with a new pattern, which hit the CPU's cache.
CHASES = """
__device__ void chase(const int* next, int* out) {
    int at = blockIdx.x * 256 + threadIdx.x & 1023;
    for (int turn = 0; turn < 256; ++turn) at = next[at];
    out[threadIdx.x] = at;
}
__global__ void chase_global(const int* next, int* out) { chase(next, out); }
__global__ void chase_shared(const int* next, int* out) {
    __shared__ int copy[1024];
    for (int i = threadIdx.x; i < 1024; i += 256) copy[i] = next[i];
    __syncthreads();
    chase(copy, out);
}"""
device, coverage = CudaDevice.simulated(), LineCollector()


@contextlib.contextmanager
def covering():
    coverage.start()
    yield
    coverage.stop()


def timed(call):
    def run():
        start = time.process_time()
        call()
        return time.process_time() - start

    return run


def cases():
    with covering():
        module, chases = (CudaModule.compile(device, each) for each in (SOURCE, CHASES))
    order = CudaBuffer.from_array(device, np.random.default_rng(0).permutation(1024).astype("i4"))
    for name in ("chase_global", "chase_shared"):
        chase, ends = CudaKernel(chases, name), CudaBuffer.zeros(device, 256, "i4")
        yield name, timed(functools.partial(chase.launch, CudaGrid(32, 256), order, ends))
    for name in KERNELS:
        for shape in SHAPES:
            yield f"{name}, {shape}", lambda name=name, shape=shape: seconds(module, name, shape)
    x = CudaBuffer.from_array(device, np.random.default_rng(0).random((256, 256), "f4"))
    policy, flat = (
        algorithms.ExecutionPolicy(device),
        CudaBuffer.from_array(device, x.to_array().ravel()),
    )
    yield "blas.gemm", timed(lambda: blas.gemm(x, x))
    yield "algorithms.argsort", timed(lambda: algorithms.argsort(policy, flat))
    yield "algorithms.inclusive_scan", timed(lambda: algorithms.inclusive_scan(policy, flat))
    axpy, y = CudaKernel(module, "axpy"), CudaBuffer.zeros(device, 32, "f4")
    tiny = timed(lambda: [axpy.launch(CudaGrid(1, 32), 32, flat, y) for _ in range(100)])
    yield "100 launches of one warp", tiny

    def from_the_start():
        loaded = CudaModule.compile(device, SOURCE)
        CudaKernel(loaded, "softmax").launch(CudaGrid(1, 32), 32, flat, y)

    yield "loading and a first launch", timed(from_the_start)


def main():
    modes, ratios = (contextlib.nullcontext, device.profile, covering), []
    print(f"{'':32}{'plain, ms':>10}{'profile':>9}{'coverage':>9}")
    for label, run in cases():
        if not label.startswith(tuple(sys.argv[1:]) or ""):
            continue
        best = [float("inf")] * len(modes)
        for _ in range(ROUNDS):
            for at, mode in enumerate(modes):
                with mode():
                    best[at] = min(best[at], run())
        ratios.append([each / best[0] for each in best[1:]])
        print(f"{label:32}{1000 * best[0]:10.2f}", *(f"{each:8.2f}" for each in ratios[-1]))
    for summary in (statistics.median, max):
        print(f"{summary.__name__:42}", *(f"{summary(e):8.2f}" for e in zip(*ratios, strict=True)))


if __name__ == "__main__":
    main()
