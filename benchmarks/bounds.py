"""What bounds checks cost: python benchmarks/bounds.py

Needs a GPU; PyTorch for the launches on tensors; and compute-sanitizer on the PATH for its column.
A kernel's figure is the median of 15 launches between two events, taking turns with its checked
self. The libraries and the sanitizer are timed in processes of their own.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import timeit
from pathlib import Path

import numpy as np
from timing import describe, medians

from pycudadrv import CudaBuffer, CudaDevice, CudaEvent, CudaGrid, CudaKernel, CudaModule, blas
from pycudadrv import algorithms as alg

SOURCE = Path(__file__).with_suffix(".cu")
RANDOM = np.random.default_rng(0)
N, SIDE, ROWS, BATCH = 1 << 26, 1 << 13, 1 << 20, 200


def launches(device):
    """Return each kernel's grid and arguments. The last argument is its result."""

    def upload(array):
        return CudaBuffer.from_array(device, array)

    x, out = upload(RANDOM.random(N, np.float32)), CudaBuffer.zeros(device, N, np.float32)
    halves = upload(RANDOM.random(1 << 24, np.float32).astype(np.float16))
    numbers, counts = upload(RANDOM.integers(0, 256, N, np.int32)), out.view(np.int32)
    starts = upload(np.arange(ROWS + 1, dtype=np.int32) * 32)
    columns = upload(RANDOM.integers(0, ROWS, ROWS * 32, np.int32))
    plane, square = CudaGrid((SIDE // 32, SIDE // 8), (32, 8)), CudaGrid((64, 64), (32, 32))
    return {
        "saxpy": (CudaGrid(N // 256, 256), N, 2.0, x, out),
        "stencil": (plane, SIDE, x, out),
        "rms_norm": (CudaGrid(N // 4096, 256), 4096, x, x[:4096], out),
        "naive_product": (square, 2048, x, x, out),
        "tiled_product": (square, 2048, x, x, out),
        "tensor_product": (CudaGrid((64, 64), 128), 4096, halves, halves, out),
        "histogram": (CudaGrid(2048, 256), N, numbers, counts),
        "transpose": (CudaGrid((SIDE // 32, SIDE // 32), (32, 8)), SIDE, x, out),
        "tree_sum": (CudaGrid(N // 512, 256, 1024), x, out),
        "bodies": (CudaGrid(256, 256), 1 << 16, x, out),
        "sparse_product": (CudaGrid(ROWS // 64, 256), starts, columns, x, x, out),
        "convolution": (CudaGrid((128, 512), (32, 8)), 4096, 4, x, out),
        "bitonic_sort": (CudaGrid(1 << 15, 512), x, out),
        "binary_search": (CudaGrid(1 << 16, 256), ROWS, starts, columns, counts),
    }


def milliseconds(device, work):
    start, end = CudaEvent(device), CudaEvent(device)
    start.record()
    work()
    end.record()
    end.synchronize()
    return end.elapsed_time_since(start)


def kernels(device, modes, rounds):
    """Return each kernel's time in each mode. Their results must agree."""
    modules = {mode: CudaModule.compile(device, SOURCE, check_bounds=mode) for mode in modes}
    for module in modules.values():
        module.get_global("taps").view().fill(0.5)
    found = {}
    for name, arguments in launches(device).items():
        timers, results = {}, []
        for mode, module in modules.items():
            launch = CudaKernel(module, name).launch
            timers[mode] = lambda f=launch, a=arguments: milliseconds(device, lambda: f(*a))
            if modes[1:]:
                arguments[-1].fill(0)
                launch(*arguments)
                results.append(arguments[-1][: 1 << 22].to_array())
        assert all(np.array_equal(each, results[0]) for each in results), name
        found[name] = [*medians(timers, rounds).values()]
    return found


def libraries(device):
    policy, side = alg.ExecutionPolicy(device), 4096
    x = CudaBuffer.from_array(device, RANDOM.random(side * side, np.float32))
    out = CudaBuffer.empty(device, side * side, np.float32)
    a, c = x.view(np.float32, (side, side)), out.view(np.float32, (side, side))
    calls = {
        "reduce": lambda: alg.reduce(policy, x),
        "inclusive_scan": lambda: alg.inclusive_scan(policy, x, out=out),
        "sort": lambda: (out.copy_from(x), alg.sort(policy, out)),
        "gemm": lambda: blas.gemm(a, a, c),
    }
    return medians({k: lambda f=f: milliseconds(device, f) for k, f in calls.items()}, 15)


def host_times(device):
    import torch

    modules = (CudaModule.compile(device, SOURCE, check_bounds=mode) for mode in (False, True))
    plain, checked = (CudaKernel(each, "saxpy") for each in modules)
    arrays = CudaBuffer.zeros(device, 32, np.float32), torch.zeros(32, device="cuda")
    for label, x in zip(("buffers", "tensors"), arrays, strict=True):

        def timer(kernel, x=x):
            scope = {"kernel": kernel, "grid": CudaGrid(1, 32), "x": x}
            batch = timeit.Timer("kernel.launch(grid, 32, 2.0, x, x)", globals=scope)
            return lambda: (batch.timeit(BATCH) / BATCH * 1e6, device.synchronize())[0]

        a, b = medians({"plain": timer(plain), "checked": timer(checked)}, 100).values()
        print(f"A launch on {label}: {a:.2f} us, and {b:.2f} checked: {b / a:.2f} times")


def child(part, *before, **environment):
    command = [*before, sys.executable, __file__, part]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, check=True)
    return json.loads(next(each for each in done.stdout.splitlines() if each.startswith(b"{")))


def main():
    describe(device := CudaDevice(0))
    times = kernels(device, (False, True), 15)
    sanitized = child("plain", "compute-sanitizer") if shutil.which("compute-sanitizer") else {}
    print(f"{'':16}{'plain, ms':>10}{'checked':>9}{'sanitizer':>11}")
    for name, (plain, checked) in times.items():
        theirs = f"{sanitized[name][0] / plain:11.0f}" if sanitized else ""
        print(f"{name:16}{plain:10.3f}{checked / plain:9.2f}{theirs}")
    ratios = [checked / plain for plain, checked in times.values()]
    print(f"Geometric mean {statistics.geometric_mean(ratios):.2f}, worst {max(ratios):.2f}")
    plain, checked = (child("libraries", PYCUDADRV_CHECK_BOUNDS=each) for each in "01")
    for name in plain:
        print(f"{name:16}{plain[name]:10.3f}{checked[name] / plain[name]:9.2f}")
    host_times(device)


if __name__ == "__main__":
    if sys.argv[1:] == ["plain"]:
        print(json.dumps(kernels(CudaDevice(0), (False,), 3)))
    elif sys.argv[1:] == ["libraries"]:
        print(json.dumps(libraries(CudaDevice(0))))
    else:
        main()
