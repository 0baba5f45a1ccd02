"""Tunes a transpose once for each GPU, stores the result, and runs what the database says.

Needs NVRTC. The simulator cannot tune, so it runs the default.
"""

import tempfile
from pathlib import Path

import numpy as np

from pycudadrv import CudaBuffer, CudaDevice, CudaGrid, CudaKernel, CudaModule, tuning

SOURCE = (Path(__file__).parent / "kernels" / "transpose.cu").read_text()
DEFAULT = {"TILE": 16, "ROWS": 16, "PADDING": 0}

device = CudaDevice(0)
n = 100 if device.is_simulated else 4000
matrix = np.random.default_rng(0).random((n, n), np.float32)
out = CudaBuffer.from_array(device, np.zeros_like(matrix))
arguments = n, CudaBuffer.from_array(device, matrix), out


def grid(p):
    blocks = -(-n // p["TILE"])
    return CudaGrid((blocks, blocks), (p["TILE"], p["ROWS"]))


with tempfile.TemporaryDirectory() as folder:
    database = tuning.Database(Path(folder, "tuning.json"))  # Database() would keep it for good.
    key = tuning.Key.of(device, "transpose", np.float32)
    if database.lookup(key, DEFAULT).level != "device" and not device.is_simulated:
        results = tuning.tune(
            device,
            SOURCE,
            "transpose",
            space={"TILE": [16, 32, 64], "ROWS": [2, 4, 8, 16, 32], "PADDING": [0, 1]},
            constraints=[lambda p: p["ROWS"] <= p["TILE"], lambda p: p["TILE"] * p["ROWS"] <= 1024],
            grid=grid,
            arguments=arguments,
            expected={2: matrix.T},
            budget=10,
        )
        database.store(key, results.best.parameters, results.best.milliseconds)
    match = database.lookup(key, DEFAULT)

print(f"Using {match.parameters}: {match}")
module = CudaModule.compile(device, SOURCE, tuning.defines(match.parameters))
CudaKernel(module, "transpose").launch(grid(match.parameters), *arguments)
np.testing.assert_array_equal(out.to_array(), matrix.T)
print("The transpose matches NumPy")
