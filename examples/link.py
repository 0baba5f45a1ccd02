"""Link two PTX files into one module: a kernel, and the function that it calls. Needs a GPU."""

from pathlib import Path

import numpy as np

from pycudadrv import (
    CudaBuffer,
    CudaDevice,
    CudaGrid,
    CudaJitInputType,
    CudaKernel,
    CudaLinker,
    CudaModule,
)

KERNELS = Path(__file__).parent / "kernels"


def main() -> None:
    device = CudaDevice(0)
    with CudaLinker(device) as linker:
        linker.add(CudaJitInputType.PTX, KERNELS / "apply.ptx")
        linker.add(CudaJitInputType.PTX, KERNELS / "cube.ptx")
        module = CudaModule(device, linker.complete())
    apply = CudaKernel(module, "apply")

    values = np.arange(100, dtype=np.float32)
    data = CudaBuffer.from_array(device, values)
    apply.launch(CudaGrid(1, len(values)), data)
    np.testing.assert_array_equal(data.to_array(), values**3)
    print(f"{apply.signature}, linked in {linker.get_wall_time():.1f} ms, matches NumPy")


if __name__ == "__main__":
    main()
