"""What it costs to learn the types of `extern "C"` kernels: python benchmarks/kernel_types.py

Runs on device 0, or with PYCUDADRV_BACKEND=sim. The time is that of `CudaModule.compile` and one
`CudaKernel`, with NVRTC loaded, beside the same with the questions to the compiler turned off. Each
round has a source of its own, which is compiled and then taken from the cache. A figure is the
median.
"""

import contextlib
import itertools
import os
import tempfile
import time
from functools import partial
from unittest import mock

from timing import describe, medians

from pycudadrv import CudaDevice, CudaKernel, CudaModule
from pycudadrv._compiler import questions

SOURCES = {
    "one line": 'extern "C" __global__ void k(int* data, int n) { data[n] += SALT; }',
    "a struct": """
struct Body { float3 at, speed; float mass; int id; };
extern "C" __global__ void k(Body* all, Body one) { all[threadIdx.x].mass += one.mass * SALT; }
""",
    "from a macro": """
#define KERNEL(name) extern "C" __global__ void name(int* data, int n) { data[n] += SALT; }
KERNEL(k)
""",
    "CUB": """
#include <cub/block/block_scan.cuh>
extern "C" __global__ void k(int* data) {
    cub::BlockScan<int, 128>().InclusiveSum(data[threadIdx.x] + SALT, data[threadIdx.x]);
}
""",
    "CUB, from a macro": """
#include <cub/block/block_scan.cuh>
#define KERNEL(name) extern "C" __global__ void name(int* data)
KERNEL(k) { cub::BlockScan<int, 128>().InclusiveSum(data[threadIdx.x] + SALT, data[threadIdx.x]); }
""",
    "a wrong guess": """
#if defined(ONE)
#define NAME one
#elif !defined(OTHER)
#define NAME k
#else
#define NAME other
#endif
extern "C" __global__ void NAME(int* data, int n) { data[n] += SALT; }
""",
}
SALTS = itertools.count(1)


def seconds(device, source, *, asking, cached):
    source = source.replace("SALT", str(next(SALTS)))
    silent = mock.patch.multiple(questions, guessed=lambda *_: [], is_open=lambda _: False)
    with contextlib.nullcontext() if asking else silent:
        for _ in range(1 + cached):
            start = time.perf_counter()
            kernel = CudaKernel(CudaModule.compile(device, source), "k")
            taken = time.perf_counter() - start
    assert kernel.signature[0].type.endswith("*") == asking
    return taken


def main():
    describe(device := CudaDevice(0))
    seconds(device, SOURCES["one line"], asking=True, cached=False)
    for name, source in SOURCES.items():
        timers = {
            case: partial(seconds, device, source, cached=case[0], asking=case[1])
            for case in itertools.product((False, True), repeat=2)
        }
        found = [1e3 * each for each in medians(timers, 3 if "CUB" in name else 15).values()]
        print(
            f"{name:18} cold {found[0]:7.1f} ms, with types {found[1]:7.1f} "
            f"(x{found[1] / found[0]:.2f}); cached {found[2]:5.2f} ms, with types {found[3]:5.2f}"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["PYCUDADRV_CACHE_DIR"]:
        main()
