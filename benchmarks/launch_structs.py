"""Host time of a launch with a struct that holds a pointer: python benchmarks/launch_structs.py

Needs a GPU, PyTorch and CuPy. Each caller builds the struct anew for every launch, as a program
whose values change must. A figure is the median of 100 batches of 200 launches.
"""

import timeit

import cupy
import numpy as np
import torch
from timing import describe, medians

from pycudadrv import CudaBuffer, CudaDevice, CudaGrid, CudaKernel, CudaModule

SOURCE = """
struct Line { const float* x; int n; float2 factors; };
extern "C" __global__ void line(float* y, Line l) {
    if (threadIdx.x < l.n) y[threadIdx.x] = l.factors.x * l.x[threadIdx.x] + l.factors.y;
}
"""
LINE = np.dtype(
    {"names": [*"xnab"], "formats": ["u8", "i4", "f4", "f4"], "offsets": [0, 8, 16, 20]}
)
STATEMENTS = {
    "pycudadrv, a tuple with a buffer": "line.launch(grid, by, (bx, 32, (2.0, 0.5)))",
    "pycudadrv, a tuple with a tensor": "line.launch(grid, ty, (tx, 32, (2.0, 0.5)))",
    "pycudadrv, a dict with a tensor": (
        "line.launch(grid, ty, {'x': tx, 'n': 32, 'factors': (2.0, 0.5)})"
    ),
    "CuPy RawKernel, a record": (
        "raw((1,), (32,), (cy, np.array((cx.data.ptr, 32, 2.0, 0.5), LINE)))"
    ),
}
BATCH = 200


def main():
    describe(device := CudaDevice(0), torch, cupy)
    bx, by = (CudaBuffer.from_array(device, np.ones(32, np.float32)) for _ in "xy")
    tx, ty = (torch.ones(32, device="cuda") for _ in "xy")
    cx, cy = (cupy.ones(32, np.float32) for _ in "xy")
    line, raw = (
        CudaKernel(CudaModule.compile(device, SOURCE), "line"),
        cupy.RawKernel(SOURCE, "line"),
    )
    grid = CudaGrid(1, 32)
    scope = globals() | locals()

    def timer(statement):
        batch = timeit.Timer(statement, globals=scope)
        return lambda: (batch.timeit(BATCH), device.synchronize())[0]

    for label, seconds in medians({k: timer(v) for k, v in STATEMENTS.items()}, 100).items():
        print(f"{label:34}{seconds / BATCH * 1e6:6.2f} us")
    assert by.to_array().sum() == ty.sum().item() == cy.sum().item() == 80


if __name__ == "__main__":
    main()
