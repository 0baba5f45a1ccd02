"""Estimate pi by Monte Carlo. Each block adds its count to a global variable of the module."""

import math
from pathlib import Path

import numpy as np

from pycudadrv import CudaModule
from pycudadrv.gpu import Gpu, Kernel

SOURCE = Path(__file__).parent / "kernels" / "pi.cu"
DARTS, THREADS = 2_000_000, 256


class Darts(Kernel):
    def throw_darts(self, seed: int, darts: int) -> None: ...


def main() -> None:
    gpu = Gpu.gpu()
    module = gpu.get_module(CudaModule.compile(gpu.device, SOURCE))
    hits = module.get_long_vbl("hits")
    hits.item = 0
    hits.host_to_dev()

    kernel = module.get_kernel(Darts)
    kernel.set_grid_dim(4 * gpu.get_multiprocessor_count())
    kernel.set_block_dim(THREADS)
    kernel.set_dynamic_shared_memory_size(8 * THREADS)
    kernel.throw_darts(seed=1, darts=DARTS)

    hits.dev_to_host()
    estimate = 4 * hits.item / DARTS
    standard_error = math.sqrt(math.pi * (4 - math.pi) / DARTS)
    np.testing.assert_allclose(estimate, math.pi, atol=4 * standard_error)
    print(f"{gpu}: pi is {estimate:.4f} +/- {standard_error:.4f} after {DARTS:,} darts")


if __name__ == "__main__":
    main()
