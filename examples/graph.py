"""Capture many small launches as a graph, and replay them with one call."""

from pathlib import Path

import numpy as np

from pycudadrv import (
    Cuda,
    CudaBuffer,
    CudaDevice,
    CudaGraph,
    CudaGrid,
    CudaKernel,
    CudaModule,
    CudaStream,
)

PTX = Path(__file__).parent / "kernels" / "saxpy.ptx"
N, LAUNCHES, REPLAYS = 256, 100, 5


def main() -> None:
    device = CudaDevice(0) if Cuda.get_device_count() else CudaDevice.simulated()
    saxpy, stream = CudaKernel(CudaModule(device, PTX), "saxpy"), CudaStream(device)
    x = CudaBuffer.empty(device, N, np.float32)
    y = CudaBuffer.from_array(device, np.zeros(N, np.float32))

    with CudaGraph.capture(stream) as graph:  # The launches are checked here, but do not run.
        for _ in range(LAUNCHES):
            saxpy.launch(CudaGrid(1, N, stream), N, 1.0, x, y)

    for value in range(REPLAYS):
        x.fill_float(value, N, stream=stream)  # The arguments are fixed; their contents are not.
        graph.replay()
    np.testing.assert_array_equal(y.to_array(), LAUNCHES * sum(range(REPLAYS)))
    print(f"{device}: {REPLAYS} replays of {LAUNCHES} launches match NumPy")


if __name__ == "__main__":
    main()
