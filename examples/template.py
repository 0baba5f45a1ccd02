"""Launch one templated kernel for three element types, and check the results.

Needs NVRTC. Each instance is compiled at its first launch; later runs take it from the disk cache.
"""

from pathlib import Path

import numpy as np

from pycudadrv import Cuda, CudaBuffer, CudaDevice, CudaGrid, CudaProgram

N, BLOCK = 100_000, 256
program = CudaProgram.compile(Path(__file__).parent / "kernels" / "template.cu")
block_sums = program.get_kernel("block_sums")


def run(device: CudaDevice, element: type, total: type) -> None:
    # Small whole numbers, so that the sums are exact in every type and order.
    host = np.random.default_rng(0).integers(-1000, 1000, N).astype(element)
    expected = np.add.reduceat(host, range(0, N, BLOCK), dtype=total)
    values = CudaBuffer.from_array(device, host)
    sums = CudaBuffer.empty(device, len(expected), total)
    kernel = block_sums[values.dtype, sums.dtype, BLOCK]
    kernel.launch(CudaGrid(len(sums), BLOCK), N, values, sums)
    np.testing.assert_array_equal(sums.to_array(), expected)
    print(f"{kernel.on(device).signature} matches NumPy on {N:,} elements")


def main() -> None:
    device = CudaDevice(0) if Cuda.get_device_count() else CudaDevice.simulated()
    if device.is_simulated:
        print("Running on the CPU simulator, not on a GPU.")
    else:
        print(f"Running on {device.get_name()}.")
    for element, total in (np.int32, np.int64), (np.float32, np.float64), (np.float16, np.float32):
        run(device, element, total)


if __name__ == "__main__":
    main()
