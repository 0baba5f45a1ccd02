"""Fixtures that a conftest.py adopts, so that its simulator finds races and unset reads."""

import pytest

from pycudadrv import CudaDevice


@pytest.fixture(scope="session")
def sim():
    return CudaDevice.simulated(strict=True)


@pytest.fixture(scope="session", params=["gpu", "sim"])
def device(request):
    """Defined again, because the suite's fixture keeps the simulator that it found first."""
    return request.getfixturevalue(request.param)
