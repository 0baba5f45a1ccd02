"""The toolkit's libraries synchronise across blocks without a finding."""

import re
from pathlib import Path

import pytest

from pycudadrv import CudaBuffer, CudaGrid, CudaKernel, CudaModule
from support import zeros

SOURCE = Path(__file__).with_name("libraries.cu").read_text()


@pytest.fixture(scope="module")
def kernels(device):
    return CudaModule.compile(device, SOURCE, ["-std=c++17"])


@pytest.mark.parametrize("name", re.findall(r"(?m)^KERNEL\((\w+)", SOURCE))
def test_it_is_right_and_silent(device, kernels, name):
    out, scratch = zeros(device, 40 * 64, "i4"), CudaBuffer(device, 12288)
    CudaKernel(kernels, name).launch(CudaGrid(40, 64, cooperative=True), out, scratch)
    assert out.to_array().tolist() == list(range(1, 40 * 64 + 1))
