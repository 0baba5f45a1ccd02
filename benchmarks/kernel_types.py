"""What it costs to learn a kernel's types and names: python benchmarks/kernel_types.py

Runs on device 0, or with PYCUDADRV_BACKEND=sim. NVRTC is loaded. Each round has a source of its
own, which is compiled and then taken from the cache. A figure is the median.
"""

import itertools
import os
import statistics
import tempfile
import time

from timing import describe

from pycudadrv import CudaDevice, CudaKernel, CudaModule

_ONE_LINE = "__global__ void k(int* data, int n) { data[n] += SALT; }"
_SCAN = """
#include <cub/block/block_scan.cuh>
%s __global__ void k(int* data) {
    cub::BlockScan<int, 128>().InclusiveSum(data[threadIdx.x] + SALT, data[threadIdx.x]);
}
"""
SOURCES = {
    "one line": _ONE_LINE,
    'one line, extern "C"': f'extern "C" {_ONE_LINE}',
    "a struct": """
struct Body { float3 at, speed; float mass; int id; };
__global__ void k(Body* all, Body one) { all[threadIdx.x].mass += one.mass * SALT; }
""",
    "CUB": _SCAN % "",
    'CUB, extern "C"': _SCAN % 'extern "C"',
}
SALTS = itertools.count(1)


def steps(device, source):
    """Return the seconds until there is a module, a kernel, and its printed signature."""
    start = time.perf_counter()
    module = CudaModule.compile(device, source)
    compiled = time.perf_counter()
    kernel = CudaKernel(module, "k")
    ready = time.perf_counter()
    assert "*" in str(kernel.signature)
    return [each - start for each in (compiled, ready, time.perf_counter())]


def cold_then_cached(device, source):
    source = source.replace("SALT", str(next(SALTS)))
    return steps(device, source) + steps(device, source)


def main():
    describe(device := CudaDevice(0))
    cold_then_cached(device, SOURCES["a struct"])
    print(f"{'ms':22}" + "   compile   + kernel    + names" * 2 + "  (cold, then cached)")
    for name, source in SOURCES.items():
        rounds = [cold_then_cached(device, source) for _ in range(3 if "CUB" in name else 15)]
        medians = map(statistics.median, zip(*rounds, strict=True))
        print(f"{name:22}" + "".join(f"{1e3 * each:10.2f} " for each in medians))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["PYCUDADRV_CACHE_DIR"]:
        main()
