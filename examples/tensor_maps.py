"""Transpose a matrix there and back through tensor maps, with a dependent launch.

Needs a GPU of compute capability 9.0, or the simulator.
"""

from pathlib import Path

import numpy as np

from pycudadrv import (
    CudaBuffer,
    CudaDevice,
    CudaGrid,
    CudaKernel,
    CudaModule,
    CudaStream,
    CudaTensorMap,
)

SOURCE = Path(__file__).parent / "kernels" / "tiled_transpose.cu"
ROWS, COLUMNS, TILE = 1000, 604, 32  # The copy engine clips the tiles at the edges.


def main() -> None:
    device = CudaDevice(0)
    if device.is_simulated:
        device = CudaDevice.simulated(capability=90)
    kernel = CudaKernel(CudaModule.compile(device, SOURCE.read_text()), "transpose")
    stream = CudaStream(device)

    def transpose(matrix: CudaBuffer, out: CudaBuffer) -> None:
        rows, columns = len(matrix), len(out)
        blocks = -(-columns // TILE), -(-rows // TILE)
        maps = (CudaTensorMap(each, (TILE, TILE), swizzle=128) for each in (matrix, out))
        kernel.launch(CudaGrid(blocks, (TILE, 8), stream, dependent=True), *maps)

    host = np.random.default_rng(0).random((ROWS, COLUMNS), np.float32)
    matrix = CudaBuffer.from_array(device, host)
    turned = CudaBuffer.zeros(device, (COLUMNS, ROWS), np.float32)
    wider = CudaBuffer.zeros(device, (ROWS, COLUMNS + 8), np.float32)
    transpose(matrix, turned)
    transpose(turned, wider[:, 4:-4])  # A map takes a strided view as it lies.

    np.testing.assert_array_equal(turned.to_array(), host.T)
    np.testing.assert_array_equal(wider.to_array(), np.pad(host, ((0, 0), (4, 4))))
    print(f"{device}: both transposes of {ROWS} x {COLUMNS} match NumPy")


if __name__ == "__main__":
    main()
