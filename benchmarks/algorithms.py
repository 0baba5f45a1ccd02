"""The standard algorithms beside CUB and CuPy, on random float32. Needs a GPU, nvcc and CuPy.

A time is that of a batch of calls and one wait, for each call. pycudadrv and CuPy allocate their
results and scratch memory in the call; CUB is given both. Each sort gets unsorted data of its own.
"""

import ctypes
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cupy
import numpy as np
from timing import describe, medians

from pycudadrv import CudaBuffer, CudaDevice, CudaStream
from pycudadrv import algorithms as alg

HERE = Path(__file__).parent
# The exponent of the size, calls in a batch, and rounds.
SIZES = [(10, 100, 101), (10, 1, 1001), (20, 20, 51), (28, 10, 11)]
TARGETS = {"reduce": 1.05, "transform": 1.05, "scan": 1.15, "merge": 1.25, "sort": 1.25}
# One kernel, which is CuPy's best case; `x * x - 1` on arrays would launch two.
SQUARE_LESS_ONE = cupy.ElementwiseKernel("float32 x", "float32 y", "y = x * x - 1")
OURS = {
    "reduce": lambda policy, x: alg.reduce(policy, x, "a + b"),
    "transform": lambda policy, x: alg.transform(policy, x, "x * x - 1"),
    "scan": lambda policy, x: alg.inclusive_scan(policy, x, "a + b"),
    "min_element": lambda policy, x: alg.min_element(policy, x),
    "merge": lambda policy, halves: alg.merge(policy, *halves),
    "sort": lambda policy, x: alg.sort(policy, x),
}
CUPY = {
    "reduce": lambda x: x.sum(),
    "transform": lambda x: SQUARE_LESS_ONE(x),
    "scan": lambda x: x.cumsum(),
    "min_element": lambda x: x.argmin(),
    "sort": lambda x: x.sort(),
}
FIRST_CALL = """
import sys, time, numpy as np, algorithms as benchmark
from pycudadrv import CudaBuffer, CudaDevice, algorithms as alg
policy, name = alg.ExecutionPolicy(CudaDevice(0)), sys.argv[1]
x = CudaBuffer.from_array(policy.device, np.zeros(8, np.float32))
start = time.perf_counter()
benchmark.OURS[name](policy, (x, x) if name == "merge" else x)
print(time.perf_counter() - start)
"""


def build(folder):
    library = Path(folder, "algorithms.so")
    flags = ["-O3", "-std=c++17", "-arch=native", "-shared", "-Xcompiler=-fPIC"]
    subprocess.run(["nvcc", HERE / "algorithms.cu", *flags, "-o", library], check=True)
    return ctypes.CDLL(str(library))


def cub_caller(function, out, stream):
    """Return a function of one array, which calls CUB with scratch memory that is ready."""
    pointer, size = ctypes.c_void_p, ctypes.c_size_t(1)
    function.argtypes = [pointer, pointer, pointer, pointer, ctypes.c_int, pointer]
    reference, count, target, handle = ctypes.byref(size), out.size, out.data.ptr, stream.ptr
    assert not function(None, reference, None, None, count, handle)
    scratch = cupy.empty(size.value, np.uint8)

    def call(x):
        assert not function(scratch.data.ptr, reference, x.data.ptr, target, count, handle)

    return call


def expected(name, x):
    if name in ("merge", "sort"):
        return cupy.sort(x)
    wide = x.astype(np.float64)
    forms = {"reduce": wide.sum, "scan": wide.cumsum, "min_element": wide.argmin}
    return forms.get(name, lambda: wide * wide - 1)()


def measure(name, count, batch, rounds, policy, cub):
    """Check each caller's result, and return its median seconds."""
    stream = cupy.cuda.get_current_stream()
    fresh = cupy.random.default_rng(0).random(count, np.float32)
    if name == "merge":
        fresh.reshape(2, -1).sort()
    wanted, out = expected(name, fresh), cupy.empty(count, np.float32)
    rows = cupy.tile(fresh, (batch if name == "sort" else 1, 1))
    arrays = [rows[i % len(rows)] for i in range(batch)]
    buffers = [CudaBuffer.wrap(array, policy.stream) for array in arrays]
    if name == "merge":
        buffers = [(each[: count // 2], each[count // 2 :]) for each in buffers]
    ours = OURS[name]
    callers = {"pycudadrv": (lambda x: ours(policy, x), buffers)}
    callers["CUB"] = cub_caller(getattr(cub, name), out, stream), arrays
    if name in CUPY:
        callers["CuPy"] = (lambda x: CUPY[name](x)), arrays
    if name == "sort":
        callers["CUB radix"] = cub_caller(cub.radix_sort, out, stream), arrays

    for label, (call, inputs) in callers.items():
        rows[:] = fresh
        result = call(inputs[0])
        if result is None:
            result = out.view(np.int64) if name == "min_element" else out
            result = arrays[0] if name == "sort" and label != "CUB radix" else result
        result = cupy.from_dlpack(result).ravel()[: wanted.size]
        tolerance = 1e-4 if name in ("reduce", "scan", "transform") else 0
        assert cupy.allclose(result, wanted, tolerance, tolerance / 100), (name, label)

    def timer(call, inputs):
        def run():
            if name == "sort":
                rows[:] = fresh
            stream.synchronize()
            start = time.perf_counter()
            for x in inputs:
                call(x)
            stream.synchronize()
            return (time.perf_counter() - start) / batch

        return run

    return medians({label: timer(*caller) for label, caller in callers.items()}, rounds)


def report(name, exponent, times):
    ours = times["pycudadrv"]
    line = "  ".join(f"{label} {seconds * 1e6:9.1f}" for label, seconds in times.items())
    ratios = "".join(f"  {ours / t:.3f} x {k}" for k, t in times.items() if k != "pycudadrv")
    missed = (exponent == 28 and ours > TARGETS.get(name, np.inf) * times["CUB"]) or (
        exponent == 10 and ours >= times.get("CuPy", np.inf)
    )
    print(f"  {name:12}{line}  |{ratios}{'  MISSED' * missed}")


def first_calls():
    print("First call in a new process, seconds: not cached, cached")
    for name in OURS:
        with tempfile.TemporaryDirectory() as cache:
            # NVRTC keeps results in the driver's cache too.
            settings = {"PYCUDADRV_CACHE_DIR": cache, "CUDA_CACHE_DISABLE": "1"}
            command = [sys.executable, "-c", FIRST_CALL, name]
            times = [
                float(subprocess.check_output(command, cwd=HERE, env=os.environ | settings))
                for _ in range(2)
            ]
        print(f"  {name:12}{times[0]:.3f}  {times[1]:.3f}")


def main():
    device = CudaDevice(0)
    stream = CudaStream(device, CudaStream.FLAG_NON_BLOCKING)
    policy = alg.ExecutionPolicy(device, stream)
    describe(device, cupy)
    with tempfile.TemporaryDirectory() as folder, cupy.cuda.Stream.from_external(stream):
        cub = build(folder)
        print(f"CUB {cub.version()}")
        for exponent, batch, rounds in SIZES:
            print(f"2^{exponent} elements, batches of {batch}: µs for each call")
            for name in OURS:
                calls = min(batch, 2) if (name, exponent) == ("sort", 28) else batch
                report(name, exponent, measure(name, 1 << exponent, calls, rounds, policy, cub))
    first_calls()


if __name__ == "__main__":
    main()
