"""Spread a Monte Carlo estimate of pi over Dask workers, with a device each.

Needs the extras [dask] and [nvrtc]. Without a GPU, two workers each run a simulator.
"""

import logging
import math
import os
from pathlib import Path

import numpy as np
from distributed import Client, Nanny, Scheduler, SpecCluster

from pycudadrv import Cuda, CudaDevice, CudaGrid, CudaKernel, CudaModule

SOURCE = Path(__file__).parent / "kernels" / "pi.cu"
TASKS, DARTS, BLOCKS, THREADS = 8, 250_000, 64, 256


def throw(module: CudaModule, seed: int) -> tuple[int, int]:
    """Run in a worker, where `module` was loaded again on that worker's device 0."""
    hits = module.get_global("hits").view(np.uint64)
    hits.fill_byte(0, hits.get_length())
    CudaKernel(module, "throw_darts").launch(CudaGrid(BLOCKS, THREADS, 8 * THREADS), seed, DARTS)
    return hits.item(), os.getpid()


def environments(device: CudaDevice) -> list[dict[str, str]]:
    """Return each worker's environment, in which it sees one device."""
    if device.is_simulated:
        return [{"PYCUDADRV_BACKEND": "sim"}] * 2
    count, visible = Cuda.get_device_count(), os.environ.get("CUDA_VISIBLE_DEVICES")
    names = visible.split(",")[:count] if visible else map(str, range(count))
    return [{"CUDA_VISIBLE_DEVICES": name} for name in names]


def main() -> None:
    device = CudaDevice(0) if Cuda.get_device_count() else CudaDevice.simulated()
    module = CudaModule.compile(device, SOURCE.read_text(encoding="utf-8"))
    local = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}
    # One thread each, because a worker's tasks share the module's variable.
    options = {"nthreads": 1, "silence_logs": logging.ERROR, **local}
    workers = {
        index: {"cls": Nanny, "options": {"env": environment, **options}}
        for index, environment in enumerate(environments(device))
    }
    with (
        SpecCluster(
            workers, {"cls": Scheduler, "options": local}, silence_logs=logging.ERROR
        ) as cluster,
        Client(cluster) as client,
    ):
        client.wait_for_workers(len(workers))
        shared = client.scatter(module, broadcast=True, hash=False)
        tasks = [client.submit(throw, shared, seed) for seed in range(TASKS)]
        hits, processes = zip(*client.gather(tasks), strict=True)

    estimate = 4 * sum(hits) / (TASKS * DARTS)
    standard_error = math.sqrt(math.pi * (4 - math.pi) / (TASKS * DARTS))
    np.testing.assert_allclose(estimate, math.pi, atol=4 * standard_error)
    print(f"{len(set(processes))} worker(s): pi is {estimate:.4f} +/- {standard_error:.4f}")


if __name__ == "__main__":
    main()
