"""Times the kernels of `simulator_kernels.cu`, and checks their results against NumPy's.

As a program it serves `simulator.py`: it answers each line of input with a CPU time.
"""

import sys
import time
import warnings
from pathlib import Path

import numpy as np

from pycudadrv import CudaBuffer, CudaDevice, CudaGrid, CudaKernel, CudaModule, HazardWarning

SOURCE = Path(__file__).with_suffix(".cu").read_text()
#: The blocks, their threads, and the elements.
SHAPES = {
    "32 threads": (1, 32, 1 << 12),
    "128 threads": (1, 128, 1 << 14),
    "wide": (512, 256, 1 << 17),
}


def reals(dtype):
    return lambda rng, n: rng.random(n).astype(dtype)


def indices(rng, n):
    return np.append(1, rng.integers(n, size=n - 1)).astype(np.int32)


def padded(values, n):
    return np.append(values, np.zeros(n - len(values)))


def stencil(x):
    return np.pad(x[:-128] + x[63:-65] + x[65:-63] + x[128:] - 4 * x[64:-64], 64)


def softmax(x):
    rows = np.exp(x.reshape(-1, 32))
    return rows / rows.sum(1, keepdims=True)


def collatz(value):
    return 0 if value == 1 else 1 + collatz(3 * value + 1 if value % 2 else value // 2)


def compact(x):
    rows = x.reshape(-1, 32)
    return np.take_along_axis(rows * (rows & 1), np.argsort(~rows & 1, 1, kind="stable"), 1)


#: What makes each kernel's input, and its output from that.
KERNELS = {
    "axpy": (reals("f4"), lambda x: 2 * x),
    "vector_copy": (reals("f4"), lambda x: x),
    "stencil": (reals("f8"), stencil),
    "gather": (indices, lambda x: x[x[x]]),
    "histogram": (indices, lambda x: padded(np.bincount(x % 64), len(x))),
    "tree_sum": (reals("f4"), lambda x: padded([x.sum()], len(x))),
    "softmax": (reals("f4"), softmax),
    "binary_search": (
        lambda rng, n: np.sort(indices(rng, n)),
        lambda x: np.searchsorted(x, x[np.arange(len(x)) * 7919 % len(x)]),
    ),
    "insertion_sort": (indices, lambda x: np.sort(x.reshape(-1, 8))),
    "collatz": (indices, lambda x: np.array([*map(collatz, range(1, 65))])[x % 64]),
    "half_scale": (reals("f2"), lambda x: 2 * x + 1),
    "circulant": (
        reals("f4"),
        lambda x: x.reshape(-1, 32) @ x[np.add.outer(*[range(32)] * 2) % 32],
    ),
    "compact": (indices, compact),
    "recursion": (indices, lambda x: (x[:, None] >= 10 ** np.arange(9)).sum(1)),
    "last_block": (indices, lambda x: padded([(x & 1).sum()], len(x))),
    "tensor_tiles": (
        reals("f2"),
        lambda x: x.reshape(-1, 16) @ x[:256].reshape(16, 16).astype("f8"),
    ),
}


def seconds(module, name, shape):
    """Return the CPU time of one launch."""
    (blocks, threads, n), (make, expected) = SHAPES[shape], KERNELS[name]
    x, kernel = make(np.random.default_rng(0), n), CudaKernel(module, name)
    given, result = (CudaBuffer.from_array(module.device, each) for each in (x, np.zeros_like(x)))
    start = time.process_time()
    kernel.launch(CudaGrid(blocks, threads), n, given, result)
    elapsed = time.process_time() - start
    np.testing.assert_allclose(result.to_array(), np.ravel(expected(x)), rtol=1e-3, atol=1e-9)
    return elapsed


if __name__ == "__main__":
    warnings.simplefilter("error", HazardWarning)
    modules = {
        mode: CudaModule.compile(CudaDevice.simulated(strict=mode == "strict"), SOURCE)
        for mode in ("plain", "strict")
    }
    for line in sys.stdin:
        mode, name, shape = line.strip().split(",")
        print(seconds(modules[mode], name, shape), flush=True)
