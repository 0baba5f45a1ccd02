"""Normalise the rows of a matrix: three bodies, written once, run under four policies.

Needs NVRTC. With --source, prints the kernel that each policy generates.
"""

import sys

import numpy as np

from pycudadrv import Cuda, CudaBuffer, CudaDevice
from pycudadrv import loops as lp
from pycudadrv.loops import For, Kernel, Lambda, Param, Reduce

ROWS, COLS = 45, 130
BODIES = [
    "sum = 0;",
    "sum += x[row * cols + col];",
    "y[row * cols + col] = x[row * cols + col] / sum;",
]


def policy(rows: lp.LoopMapping, cols: lp.LoopMapping, *combine: lp.Statement) -> lp.Statement:
    add, scale = For("col", cols, Lambda(1)), For("col", cols, Lambda(2))
    return For("row", rows, Lambda(0), add, *combine, scale)


POLICIES = {
    "one thread": policy(lp.seq, lp.seq),
    "a thread for each row": policy(lp.global_x_direct, lp.seq),
    "a warp for each row": policy(lp.global_y_loop, lp.warp_loop, Reduce("warp", "a + b", "sum")),
    "a block for each row": policy(
        lp.block_x_loop, lp.thread_x_loop, Reduce("block", "a + b", "sum")
    ),
}


def main() -> None:
    device = CudaDevice(0) if Cuda.get_device_count() else CudaDevice.simulated(strict=True)
    print("Running on", "the CPU simulator." if device.is_simulated else f"{device.get_name()}.")
    host = np.random.default_rng(0).random((ROWS, COLS))
    x, segments = CudaBuffer.from_array(device, host), [range(ROWS), range(COLS)]
    for title, statement in POLICIES.items():
        kernel = Kernel(
            device,
            statement,
            indices=("row", "col"),
            arguments="const double* x, double* y, int cols",
            params={"sum": Param("double")},
            bodies=BODIES,
        )
        y = CudaBuffer.from_array(device, np.zeros_like(host))
        kernel.launch(segments, x, y, COLS)
        np.testing.assert_allclose(y.to_array(), host / host.sum(axis=1, keepdims=True))
        print(f"{title} matches NumPy: {kernel.grid(segments)}")
        if "--source" in sys.argv:
            print(kernel.source)


if __name__ == "__main__":
    main()
