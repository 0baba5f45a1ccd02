"""The simulator's speed. Needs NVRTC, and no GPU.

`simulator.py OTHER_CHECKOUT [KERNEL ...]` times the kernels of `simulator_kernels.cu` here and
there. Two processes take turns, and a time is the least CPU time of 5 checked launches.

Without arguments it gives speed and working memory on large grids, beside Numba's, which it needs.

Each time is the median of 5 checked launches. Numba's simulator gets fewer threads, at which it
reaches the same rate in seconds rather than minutes; its best rate over two block sizes counts.
Working memory is the peak that a launch allocates beyond its buffers, as tracemalloc sees it.
"""

import importlib
import os
import platform
import statistics
import subprocess
import sys
import time
import tracemalloc
import warnings
from pathlib import Path

import numpy as np
import simulator_kernels

from pycudadrv import CudaBuffer, CudaDevice, CudaGrid, CudaKernel, CudaModule, HazardWarning

SOURCE = Path(__file__).with_suffix(".cu").read_text()
RUNS, NUMBA_THREADS = 5, 1 << 13
MODES = "plain", "strict"
cuda = None  # Numba's, once imported. Its simulator needs a kernel to find it as a global.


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


def histogram(device, n):
    kernel = CudaKernel(CudaModule.compile(device, SOURCE), "histogram")
    values = np.random.default_rng(0).integers(256, size=n, dtype=np.uint8)
    data, bins = (CudaBuffer.from_array(device, each) for each in (values, np.zeros(256, "u4")))
    figures = measure(lambda: kernel.launch(CudaGrid(n // 256, 256), data, bins))
    assert (bins.to_array() == (RUNS + 1) * np.bincount(values)).all()
    return figures


def matmul(device, rows, n=256, name="matmul", dtype="f4", tile=16, block=(16, 16)):
    kernel = CudaKernel(CudaModule.compile(device, SOURCE), name)
    a, b = np.split(np.random.default_rng(0).random((rows + n, n)).astype(dtype), [rows])
    buffers = [CudaBuffer.from_array(device, each) for each in (a, b, np.zeros(a.shape, "f4"))]
    grid = CudaGrid((n // tile, rows // tile), block)
    figures = measure(lambda: kernel.launch(grid, n, *buffers))
    np.testing.assert_allclose(buffers[2].to_array(), a.astype(float) @ b, rtol=1e-5)
    return figures


def square_matmul(device, n):
    return matmul(device, n, n)


def tensor_matmul(device, n):
    return matmul(device, n, n, "tensor_matmul", "f2", 64, 128)


def numba_rate(block):
    @cuda.jit
    def numba_saxpy(n, a, x, y):
        i = cuda.grid(1)
        if i < n:
            y[i] = a * x[i] + y[i]

    n = NUMBA_THREADS
    x, y = (cuda.to_device(np.ones(n, np.float32)) for _ in range(2))
    elapsed = seconds(lambda: numba_saxpy[n // block, block](n, 2.0, x, y))
    assert (y.copy_to_host() == 1 + 2 * RUNS).all()
    return n / elapsed


def against(other, names):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    workers = [
        subprocess.Popen(
            [sys.executable, simulator_kernels.__file__],
            env={**os.environ, "PYTHONPATH": str(checkout), "OPENBLAS_NUM_THREADS": "1"},
            **pipes,
        )
        for checkout in (other, Path(__file__).resolve().parents[1])
    ]

    def ask(worker, *case):
        print(*case, sep=",", file=worker.stdin)
        return 1e3 * float(worker.stdout.readline())

    for shape in simulator_kernels.SHAPES:
        print(
            f"\n{shape + ', ms':20}"
            + "".join(f"{mode + ': other':>15}{'this':>9}{'ratio':>7}" for mode in MODES)
        )
        ratios = {mode: [] for mode in MODES}
        for name in names or simulator_kernels.KERNELS:
            print(f"{name:20}", end="")
            for mode in MODES:
                times = [[ask(each, mode, name, shape) for each in workers] for _ in range(RUNS)]
                theirs, ours = np.min(times, 0)
                ratios[mode].append(theirs / ours)
                print(f"{theirs:15.2f}{ours:9.2f}{theirs / ours:7.1f}", end="")
            print(flush=True)
        means = (statistics.geometric_mean(each) for each in ratios.values())
        print(f"{'geometric mean':20}" + "".join(f"{mean:31.1f}" for mean in means))
    for worker in workers:
        worker.communicate()


def beside_numba():
    global cuda
    os.environ["NUMBA_ENABLE_CUDASIM"] = "1"  # Read when numba is imported.
    numba, cuda = map(importlib.import_module, ("numba", "numba.cuda"))
    warnings.simplefilter("error", HazardWarning)
    print(
        f"{os.cpu_count()} {platform.machine()} cores, Python {platform.python_version()}, "
        f"NumPy {np.__version__}, Numba {numba.__version__}"
    )
    peer = max(numba_rate(block) for block in (32, 256))
    print(f"Numba's simulator, saxpy: {peer:,.0f} threads/s\n")
    print(f"{'':28}{'seconds':>8}{'x Numba':>9}{'MiB':>7}{'strict':>9}{'x plain':>9}{'MiB':>7}")
    for work, *sizes in (
        (saxpy, 1 << 20, 10 << 20),
        (histogram, 1 << 20, 10 << 20),
        (matmul, 256, 2560),
        (square_matmul, 512),
        (tensor_matmul, 512),
    ):
        for n in sizes:
            plain, peak = work(CudaDevice.simulated(), n)
            strict, strict_peak = work(CudaDevice.simulated(strict=True), n)
            rate = f"{n / plain / peer:,.0f}" if work is saxpy else ""
            print(
                f"{f'{work.__name__}, {n:,}':28}{plain:8.3f}{rate:>9}{peak / 2**20:7.1f}"
                f"{strict:9.3f}{strict / plain:9.1f}{strict_peak / 2**20:7.1f}"
            )


if __name__ == "__main__":
    if len(sys.argv) > 1:
        against(Path(sys.argv[1]).resolve(), sys.argv[2:])
    else:
        beside_numba()
