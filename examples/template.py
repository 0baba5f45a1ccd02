"""Compile a templated kernel from source for three element types, launch each, check the results.

Needs NVRTC. The first run compiles; later ones take the result from the disk cache.
"""

from pathlib import Path

import numpy as np

from pycudadrv import Cuda, CudaBuffer, CudaDevice, CudaGrid, CudaKernel, CudaModule

SOURCE = Path(__file__).parent / "kernels" / "template.cu"
N, BLOCK = 100_000, 256
INSTANCES = {
    f"block_sums<int, long long, {BLOCK}>": (np.int32, np.int64),
    f"block_sums<float, double, {BLOCK}>": (np.float32, np.float64),
    f"block_sums<__half, float, {BLOCK}>": (np.float16, np.float32),
}


def run(kernel: CudaKernel, device: CudaDevice, element: type, total: type) -> None:
    # Small whole numbers, so that the sums are exact in every type and order.
    values = np.random.default_rng(0).integers(-1000, 1000, N).astype(element)
    expected = np.add.reduceat(values, range(0, N, BLOCK), dtype=total)
    with (
        CudaBuffer.from_array(device, values) as device_values,
        CudaBuffer.empty(device, len(expected), total) as sums,
    ):
        kernel.launch(CudaGrid(len(expected), BLOCK), N, device_values, sums)
        np.testing.assert_array_equal(sums.to_array(), expected)
    print(f"{kernel.signature} matches NumPy on {N:,} elements")


def main() -> None:
    device = CudaDevice(0) if Cuda.get_device_count() else CudaDevice.simulated()
    if device.is_simulated:
        print("Running on the CPU simulator, not on a GPU.")
    else:
        print(f"Running on {device.get_name()}.")
    source = SOURCE.read_text(encoding="utf-8")
    with CudaModule.compile(device, source, names=list(INSTANCES)) as module:
        for name, (element, total) in INSTANCES.items():
            run(CudaKernel(module, name), device, element, total)


if __name__ == "__main__":
    main()
