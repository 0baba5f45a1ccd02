"""The simulator's speed and working memory, beside Numba's. Needs NVRTC and numba, and no GPU.

Each time is the median of 5 checked launches. Numba's simulator gets fewer threads, at which it
reaches the same rate in seconds rather than minutes; its best rate over two block sizes counts.
Working memory is the peak that a launch allocates beyond its buffers, as tracemalloc sees it.
"""

import importlib
import os
import platform
import statistics
import time
import tracemalloc
from pathlib import Path

import numpy as np

from pycudadrv import CudaBuffer, CudaDevice, CudaGrid, CudaKernel, CudaModule

SOURCE = Path(__file__).with_suffix(".cu").read_text()
RUNS, NUMBA_THREADS = 5, 1 << 13

os.environ["NUMBA_ENABLE_CUDASIM"] = "1"  # Read when numba is imported.
numba, cuda = map(importlib.import_module, ("numba", "numba.cuda"))


def seconds(launch):
    times = []
    for _ in range(RUNS):
        start = time.perf_counter()
        launch()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def measure(launch):
    """Return seconds and bytes. It launches RUNS + 1 times."""
    elapsed = seconds(launch)
    tracemalloc.start()
    launch()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return elapsed, peak


def saxpy(device, n):
    kernel = CudaKernel(CudaModule.compile(device, SOURCE), "saxpy")
    x, y = (CudaBuffer.from_array(device, np.ones(n, np.float32)) for _ in range(2))
    figures = measure(lambda: kernel.launch(CudaGrid(n // 256, 256), n, 2.0, x, y))
    assert (y.to_array() == 1 + 2 * (RUNS + 1)).all()
    return figures


def matmul(device, n):
    kernel = CudaKernel(CudaModule.compile(device, SOURCE), "matmul")
    a, b = np.random.default_rng(0).random((2, n, n), np.float32)
    buffers = [CudaBuffer.from_array(device, each) for each in (a, b, np.zeros_like(a))]
    figures = measure(lambda: kernel.launch(CudaGrid((n // 16, n // 16), (16, 16)), n, *buffers))
    np.testing.assert_allclose(buffers[2].to_array(), a @ b, rtol=1e-5)
    return figures


@cuda.jit
def numba_saxpy(n, a, x, y):
    i = cuda.grid(1)
    if i < n:
        y[i] = a * x[i] + y[i]


def numba_rate(block):
    n = NUMBA_THREADS
    x, y = (cuda.to_device(np.ones(n, np.float32)) for _ in range(2))
    elapsed = seconds(lambda: numba_saxpy[n // block, block](n, 2.0, x, y))
    assert (y.copy_to_host() == 1 + 2 * RUNS).all()
    return n / elapsed


def main():
    print(
        f"{os.cpu_count()} {platform.machine()} cores, Python {platform.python_version()}, "
        f"NumPy {np.__version__}, Numba {numba.__version__}"
    )
    peer = max(map(numba_rate, (32, 256)))
    print(f"Numba's simulator, saxpy: {peer:,.0f} threads/s\n")
    print(f"{'':34}{'seconds':>8}{'threads/s':>13}{'x Numba':>9}{'MiB':>6}")
    for strict in (False, True):
        device, mode = CudaDevice.simulated(strict=strict), ", strict" * strict
        for label, n in (("2^20", 1 << 20), ("10 x 2^20", 10 << 20)):
            elapsed, peak = saxpy(device, n)
            rates = f"{n / elapsed:13,.0f}{n / elapsed / peer:9,.0f}"
            print(f"{f'saxpy, {label} threads{mode}':34}{elapsed:8.3f}{rates}{peak / 2**20:6.1f}")
        elapsed, peak = matmul(device, 256)
        print(f"{f'tiled 256 x 256 product{mode}':34}{elapsed:8.3f}{peak / 2**20:28.1f}")


if __name__ == "__main__":
    main()
