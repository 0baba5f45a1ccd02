import threading

import pytest

from pycudadrv import CudaKernel, CudaModule, CudaStream
from support import KERNELS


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
