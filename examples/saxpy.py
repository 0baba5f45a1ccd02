"""Load a kernel from PTX and from a cubin, launch it, check the result, print its attributes."""

from pathlib import Path

import numpy as np

from pycudadrv import (
    Cuda,
    CudaBuffer,
    CudaDevice,
    CudaGrid,
    CudaKernel,
    CudaModule,
    IllegalArgumentException,
)

KERNELS = Path(__file__).parent / "kernels"
N = 1_000_000


def run(device: CudaDevice, image: Path) -> None:
    x, y = np.random.default_rng(0).random((2, N), np.float32)
    with (
        CudaModule(device, image) as module,
        CudaBuffer.from_array(device, x) as device_x,
        CudaBuffer.from_array(device, y) as device_y,
    ):
        saxpy = CudaKernel(module, "saxpy")
        grid = CudaGrid((N + 255) // 256, 256)
        saxpy.launch(grid, N, 2.0, device_x, device_y)
        np.testing.assert_array_equal(device_y.to_array(), 2 * x + y)
        print(f"\n{image.name}: {saxpy.signature} matches NumPy on {N:,} elements")

        names = ["MAX_THREADS_PER_BLOCK", "SHARED_SIZE_BYTES", "LOCAL_SIZE_BYTES", "PTX_VERSION"]
        if not device.is_simulated:  # Only machine code has these.
            names += ["NUM_REGS", "BINARY_VERSION"]
        for name in names:
            print(f"  {name:22} {saxpy.get_attribute(getattr(saxpy, 'ATTRIBUTE_' + name))}")

        try:
            saxpy.launch(grid, 2.5, N, device_x, device_y)
        except IllegalArgumentException as error:
            print(f"  swapped arguments are refused: {error}")


def main() -> None:
    device = CudaDevice(0) if Cuda.get_device_count() else CudaDevice.simulated()
    images = [KERNELS / "saxpy.ptx"]
    if device.is_simulated:
        print("Running on the CPU simulator, not on a GPU.")
    else:
        print(f"Running on {device.get_name()}.")
        # A cubin also runs on the later devices of its major version.
        capability = device.get_attribute(CudaDevice.ATTRIBUTE_COMPUTE_CAPABILITY)
        images += KERNELS.glob(f"saxpy.sm_{capability // 10}?.cubin")
    for image in images:
        run(device, image)


if __name__ == "__main__":
    main()
