"""Compute the outer product of two vectors into a matrix, on a two-dimensional grid."""

import math
from pathlib import Path

import numpy as np

from pycudadrv import CudaModule
from pycudadrv.gpu import Gpu, GpuDoubleArray, GpuDoubleMatrix, Kernel

SOURCE = Path(__file__).parent / "kernels" / "outer_product.cu"
ROWS, COLS, TILE = 300, 500, 16


class OuterProduct(Kernel):
    def outer_product(
        self, a: GpuDoubleArray, b: GpuDoubleArray, c: GpuDoubleMatrix, rows: int, cols: int
    ) -> None: ...


def main() -> None:
    gpu = Gpu.gpu()
    a, b = gpu.get_double_array(ROWS), gpu.get_double_array(COLS)
    c = gpu.get_double_matrix(ROWS, COLS)
    random = np.random.default_rng(0)
    for vector in (a, b):
        vector.item = random.random(vector.length())
        vector.host_to_dev()

    module = gpu.get_module(CudaModule.compile(gpu.device, SOURCE))
    kernel = module.get_kernel(OuterProduct)
    kernel.set_grid_dim(math.ceil(COLS / TILE), math.ceil(ROWS / TILE))
    kernel.set_block_dim(TILE, TILE)
    kernel.outer_product(a, b, c, ROWS, COLS)

    c.dev_to_host()
    np.testing.assert_array_equal(c.item, np.outer(a.item, b.item))
    print(f"{gpu}: the {ROWS} x {COLS} outer product matches NumPy")


if __name__ == "__main__":
    main()
