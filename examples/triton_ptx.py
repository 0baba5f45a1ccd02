"""Launch PTX that Triton compiled. Needs Triton, which compiles without a GPU."""

import numpy as np
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from pycudadrv import Cuda, CudaBuffer, CudaDevice, CudaGrid, CudaKernel, CudaModule

ROWS, COLUMNS = 64, 1000


@triton.jit
def row_sums(matrix, sums, columns, WIDTH: tl.constexpr):
    row, offsets = tl.program_id(0), tl.arange(0, WIDTH)
    values = tl.load(matrix + row * columns + offsets, mask=offsets < columns, other=0.0)
    tl.store(sums + row, tl.sum(values))


def main() -> None:
    device = CudaDevice(0) if Cuda.get_device_count() else CudaDevice.simulated()
    types = {"matrix": "*fp32", "sums": "*fp32", "columns": "i32", "WIDTH": "constexpr"}
    source = ASTSource(row_sums, types, {"WIDTH": triton.next_power_of_2(COLUMNS)})
    capability = device.get_attribute(device.ATTRIBUTE_COMPUTE_CAPABILITY)
    compiled = triton.compile(source, GPUTarget("cuda", capability, 32))

    # The shared memory's size is only in Triton's metadata.
    metadata = compiled.metadata
    kernel = CudaKernel(CudaModule(device, compiled.asm["ptx"]), metadata.name)
    grid = CudaGrid(ROWS, 32 * metadata.num_warps, metadata.shared)
    # Triton appends pointers to scratch memory, which this kernel does not use.
    scratch = [None] * (len(kernel.signature) - 3)

    matrix = np.random.default_rng(0).integers(100, size=(ROWS, COLUMNS)).astype(np.float32)
    sums = CudaBuffer.empty(device, ROWS, np.float32)
    kernel.launch(grid, CudaBuffer.from_array(device, matrix), sums, COLUMNS, *scratch)
    np.testing.assert_array_equal(sums.to_array(), matrix.sum(axis=1))
    print(f"{device}: {kernel.signature} matches NumPy")


if __name__ == "__main__":
    main()
