"""A launch inside jax.jit, beside XLA's own operation. Needs a GPU, JAX and NVRTC."""

import time
from functools import partial

import jax
import numpy as np
from timing import describe, medians

from pycudadrv import CudaDevice, CudaGrid, CudaKernel, CudaModule
from pycudadrv.jax import launch

SOURCE = """__global__ void axpy(int n, float a, const float* x, const float* y, float* out) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = a * x[i] + y[i];
}
// Four elements a thread, for the bandwidth of wide loads.
__global__ void axpy4(int n, float a, const float4* x, const float4* y, float4* out) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    float4 p = x[i], q = y[i];
    out[i] = {a * p.x + q.x, a * p.y + q.y, a * p.z + q.z, a * p.w + q.w};
}"""
ROUNDS, CALLS, CHAIN, BATCH = 31, 50, 40, 32


def chained(operation):
    def run(x, y):
        for _ in range(CHAIN):  # XLA would otherwise fuse its own operations into one.
            y = jax.lax.optimization_barrier(operation(x, y))
        return y

    return jax.jit(run)


def microseconds(function, x, y):
    start = time.perf_counter()
    for _ in range(CALLS):
        function(x, y).block_until_ready()
    return (time.perf_counter() - start) / CALLS * 1e6


def main():
    describe(device := CudaDevice(0), jax)
    module = CudaModule.compile(device, SOURCE)

    def ours(kernel, width, x, y):
        out, count = jax.ShapeDtypeStruct(x.shape, x.dtype), x.size // width
        return launch(kernel, CudaGrid.covering(count), count, 2.0, x, y, out)

    def theirs(x, y):
        return 2 * x + y

    cases = {
        "In jit, 1,024 floats": (jax.jit, [1 << 10]),
        "In jit, 2^20 floats": (jax.jit, [1 << 20]),
        "In jit, 2^26 floats": (jax.jit, [1 << 26]),
        f"In jit, {CHAIN} in a chain, 1,024 floats": (chained, [1 << 10]),
        f"In jit, vmap over {BATCH} of 1,024": (lambda f: jax.jit(jax.vmap(f)), [BATCH, 1 << 10]),
        "Eager, 1,024 floats": (lambda f: f, [1 << 10]),
    }
    kernels = {1: CudaKernel(module, "axpy"), 4: CudaKernel(module, "axpy4")}
    operations = theirs, *(partial(ours, kernel, width) for width, kernel in kernels.items())
    print(f"{'µs for a call and a wait':40}{'XLA':>10}{'float':>10}{'float4':>10}   ratios")
    for label, (transform, shape) in cases.items():
        x, y = (jax.random.uniform(jax.random.key(seed), shape) for seed in (0, 1))
        functions = [*map(transform, operations)]
        for each in functions[1:]:
            np.testing.assert_allclose(each(x, y), functions[0](x, y), rtol=1e-5)
        timers = {at: partial(microseconds, each, x, y) for at, each in enumerate(functions)}
        times = [*medians(timers, ROUNDS).values()]
        ratios = (f"{each / times[0]:.2f}" for each in times[1:])
        print(f"{label:40}{''.join(f'{each:10.1f}' for each in times)}  ", *ratios)


if __name__ == "__main__":
    main()
