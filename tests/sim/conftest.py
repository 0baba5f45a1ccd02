import functools

import pytest

from pycudadrv import CudaDevice, CudaKernel, CudaModule
from pycudadrv._compiler import nvrtc


@functools.cache
def _ptx(path, options):
    return nvrtc.compile_source(path.read_text(), list(options), [], 80, False).ptx


@pytest.fixture(scope="session")
def strict():
    return CudaDevice.simulated(strict=True)


@pytest.fixture(scope="session", params=["-lineinfo", "-G"])
def build(request):
    return request.param


@pytest.fixture
def kernels(request, build):
    """Finds kernels in the .cu file that is named after the test module."""
    path = request.path.with_name(request.path.stem.removeprefix("test_") + ".cu")
    return lambda device, name: CudaKernel(CudaModule(device, _ptx(path, (build,))), name)
