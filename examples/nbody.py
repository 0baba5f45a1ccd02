"""Move gravitating bodies by one time step. A structured dtype describes the kernel's struct."""

import math
from pathlib import Path

import numpy as np

from pycudadrv import CudaModule
from pycudadrv.gpu import Gpu, GpuStructArray, Kernel

SOURCE = Path(__file__).parent / "kernels" / "nbody.cu"
BODY = np.dtype([("position", "f8", 3), ("velocity", "f8", 3), ("mass", "f4")], align=True)
N, THREADS, DT, SOFTENING = 500, 128, 0.01, 0.1


class Gravity(Kernel):
    def step(
        self, before: GpuStructArray, after: GpuStructArray, n: int, dt: float, softening: float
    ) -> None: ...


def main() -> None:
    gpu = Gpu.gpu()
    before, after = gpu.get_struct_array(BODY, N), gpu.get_struct_array(BODY, N)
    bodies, random = before.item, np.random.default_rng(0)
    bodies["position"], bodies["velocity"] = random.normal(size=(2, N, 3))
    bodies["mass"] = random.uniform(0.5, 2, N)
    before.host_to_dev()

    module = gpu.get_module(CudaModule.compile(gpu.device, SOURCE))
    kernel = module.get_kernel(Gravity)
    kernel.set_grid_dim(math.ceil(N / THREADS))
    kernel.set_block_dim(THREADS)
    kernel.step(before, after, N, DT, SOFTENING)
    after.dev_to_host()

    offsets = bodies["position"] - bodies["position"][:, None]
    pulls = bodies["mass"] / ((offsets**2).sum(axis=2) + SOFTENING**2) ** 1.5
    velocity = bodies["velocity"] + DT * np.einsum("ij,ijk->ik", pulls, offsets)
    position = bodies["position"] + DT * velocity
    np.testing.assert_allclose(after.item["velocity"], velocity, atol=1e-12)
    np.testing.assert_allclose(after.item["position"], position, atol=1e-12)
    print(f"{gpu}: one step of {N} bodies matches NumPy")


if __name__ == "__main__":
    main()
