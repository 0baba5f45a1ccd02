"""This checkout beside another, in one run: python benchmarks/against.py OTHER_CHECKOUT

Both need their extension built in place. Launches need a GPU and PyTorch, and with
PYCUDADRV_BACKEND=sim only compiling is timed. Each checkout gets several processes, since one
process may be a few percent off. They take turns, and a figure is the median.
"""

import ctypes
import os
import random
import statistics
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import kernel_types
import numpy as np

from pycudadrv import CudaBuffer, CudaDevice, CudaGrid, CudaKernel, CudaModule

HERE = Path(__file__).resolve().parent
PROCESSES, BATCH = 3, 200
LAUNCHES = {
    "no arguments": "args0.launch(grid)",
    "4 arguments": "args4.launch(grid, 32, 1.0, bx, by)",
    "16 arguments": f"args16.launch(grid{', 32, 1.0, bx, by' * 4})",
    "3 tensors": "axpy3.launch(grid, 32, 1.0, x, y, z)",
    "4 arguments, in Python": "args4.launch(grid, ctypes.c_int(32), 1.0, bx, by)",
}


def launcher(device):
    import torch

    module = CudaModule.compile(device, HERE / "launch.cu")
    scope = {name: CudaKernel(module, name) for name in module.function_names}
    scope |= {name: CudaBuffer.zeros(device, 32, np.float32) for name in ("bx", "by")}
    scope |= {name: torch.ones(32, device="cuda") for name in "xyz"}
    scope |= {"grid": CudaGrid(1, 32), "ctypes": ctypes}
    timers = {label: timeit.Timer(each, globals=scope) for label, each in LAUNCHES.items()}

    def time(label):
        batches = [(timers[label].timeit(BATCH), device.synchronize())[0] for _ in range(5)]
        return [statistics.median(batches) / BATCH * 1e6]

    return time


def serve():
    """Time what each line of input names."""
    device = CudaDevice(0)
    launch = None if device.is_simulated else launcher(device)
    kernel_types.cold_then_cached(device, kernel_types.SOURCES["a struct"])
    for label in map(str.strip, sys.stdin):
        if label in LAUNCHES:
            print(*launch(label), flush=True)
        else:
            _, cold, _, _, cached, _ = kernel_types.cold_then_cached(
                device, kernel_types.SOURCES[label]
            )
            print(1e3 * cold, 1e3 * cached, flush=True)


def start(checkout, cache):
    environment = {**os.environ, "PYCUDADRV_CACHE_DIR": tempfile.mkdtemp(dir=cache)}
    environment["PYTHONPATH"] = os.pathsep.join([str(checkout), os.environ.get("PYTHONPATH", "")])
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    return subprocess.Popen([sys.executable, __file__], env=environment, **pipes)


def main(other, cache):
    workers = [start(each, cache) for each in (other, HERE.parent) for _ in range(PROCESSES)]
    order = random.Random(0)
    print(f"{'':34}{'other':>10}{'this':>10}{'ratio':>7}")
    for label in [*([] if CudaDevice(0).is_simulated else LAUNCHES), *kernel_types.SOURCES]:
        samples = [], []
        for _ in range(30 if label in LAUNCHES else 1 if "CUB" in label else 7):
            for at in order.sample(range(len(workers)), len(workers)):
                print(label, file=workers[at].stdin)
                samples[at // PROCESSES].append(
                    [*map(float, workers[at].stdout.readline().split())]
                )
        theirs, ours = np.median(samples, axis=1)
        units = ["us"] if label in LAUNCHES else ["cold ms", "cached ms"]
        for unit, before, now in zip(units, theirs, ours, strict=True):
            print(
                f"{f'{label}, {unit}':34}{before:10.2f}{now:10.2f}{now / before:7.2f}", flush=True
            )
    for worker in workers:
        worker.communicate()


if __name__ == "__main__":
    if len(sys.argv) == 1:
        serve()
    else:
        with tempfile.TemporaryDirectory() as folder:
            main(Path(sys.argv[1]).resolve(), folder)
