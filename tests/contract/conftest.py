import functools
import threading

import pytest

from pycudadrv import CudaKernel, CudaModule, CudaStream
from support import KERNELS, capability

CHANGES = (KERNELS / "changes.cu").read_text()


@pytest.fixture
def stream(device):
    with CudaStream(device, CudaStream.FLAG_NON_BLOCKING, 0) as stream:
        yield stream


@pytest.fixture
def other(device):
    with CudaStream(device, CudaStream.FLAG_NON_BLOCKING, 0) as stream:
        yield stream


@pytest.fixture(scope="session")
def features(device):
    return CudaModule.compile(device, (KERNELS / "features.cu").read_text())


@pytest.fixture(scope="session")
def gpu_features(gpu):
    return CudaModule.compile(gpu, (KERNELS / "features.cu").read_text())


@pytest.fixture(scope="session")
def add(features):
    return CudaKernel(features, "add")


@pytest.fixture
def block(device):
    """`block(stream)` holds the stream up until the function that it returns is called."""
    gate, opened = threading.Event(), []

    def hold(stream):
        stream.add_callback(lambda: opened.append(gate.wait(5)))
        return gate.set

    yield hold
    gate.set()
    device.synchronize()
    assert all(opened), "a call waited for a stream that it should only have queued work on"


@pytest.fixture(scope="session")
def changes(device):
    """`changes(name)` is a kernel of changes.cu."""
    return functools.partial(CudaKernel, CudaModule.compile(device, CHANGES))


@pytest.fixture(scope="session")
def hopper(gpu):
    """As `changes`, on a GPU that has tensor maps and dependent launches."""
    if capability(gpu) < 90:
        pytest.skip("needs compute capability 9.0")
    return functools.partial(CudaKernel, CudaModule.compile(gpu, CHANGES))
