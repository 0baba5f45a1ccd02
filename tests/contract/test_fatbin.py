import numpy as np
import pytest

from pycudadrv import CudaGrid, CudaKernel, CudaModule, GpuNotSupportedException
from pycudadrv._image.image import read
from support import KERNELS, capability, zeros


@pytest.mark.parametrize("packing", ["zstd", "lz4", "plain"])
def test_the_ptx_in_a_fatbin_gives_types_and_runs(device, packing):
    module = CudaModule(device, KERNELS / f"targets.{packing}.fatbin")
    kernel, out = CudaKernel(module, "target"), zeros(device, 1, np.int32)
    assert str(kernel.signature) == "target(int8, float64, pointer)"
    kernel.launch(CudaGrid(1, 1), 7, 2, out)
    built_for = (out.item() - 7) / 20
    assert built_for in (80, 86, 90, 100) and built_for <= capability(device)
    assert module.get_global("counter").view(np.int32).item() == 41


def test_types_come_from_the_ptx_that_suits_the_gpu(gpu):
    path = KERNELS / "targets.zstd.fatbin"
    suited = read(path).for_device(capability(gpu))
    assert CudaModule(gpu, path).ptx == suited.text


def test_the_simulator_refuses_a_fatbin_of_machine_code(sim):
    with pytest.raises(GpuNotSupportedException, match="fatbin without PTX.*nvcc -ptx"):
        CudaModule(sim, KERNELS / "targets.machine.fatbin")
