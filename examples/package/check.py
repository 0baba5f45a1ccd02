"""Uses the installed wheel. Run it with python -P, which passes over the folder beside it."""

import fastops
import numpy as np

from pycudadrv import CudaBuffer, CudaDevice, CudaGrid

device, random = CudaDevice(0), np.random.default_rng(0)

data = CudaBuffer.from_array(device, np.ones(100, np.float32))
fastops.kernels.affine(CudaGrid.covering(100), data=data, line={"scale": 2, "shift": 0.5}, n=100)
assert np.all(data.to_array() == 2.5)

for dtype in np.float32, np.float16:
    logits, target = random.normal(size=(8, 300)).astype(dtype), random.integers(300, size=8)
    arrays = [CudaBuffer.from_array(device, each) for each in (logits, target)]
    fastops.cross_entropy(*arrays, loss := CudaBuffer.empty(device, 8, np.float32))
    exact = logits.astype(np.float64)
    wanted = np.log(np.exp(exact).sum(axis=1)) - exact[range(8), target]
    assert np.allclose(loss.to_array(), wanted, rtol=1e-5)

print(f"The wheel's kernels match NumPy on {device.get_name()}")
