"""The `cuda_device` fixture, in a project that has only installed the package."""

import subprocess
import sys

from pycudadrv import CudaDevice

TESTS = '''
import sys, warnings
import pytest

assert not {"numpy", "pycudadrv"} & set(sys.modules)

import numpy as np
from pycudadrv import *

SOURCE = """__global__ void k(int* p) {
    p[0] += 1;
    p[1] = threadIdx.x;
}"""

def launch(device, threads):
    if threads > 1 and not device.is_simulated:
        pytest.skip()
    out = CudaBuffer.from_array(device, np.zeros(2, "i4"))
    CudaKernel(CudaModule.compile(device, SOURCE), "k").launch(CudaGrid(1, threads), out)
    return out.to_array()[0]

def test_clean(cuda_device):
    warnings.warn("something else")
    assert launch(cuda_device, 1) == 1

@pytest.mark.filterwarnings("ignore")
def test_racy(cuda_device):
    launch(cuda_device, 2)

def test_wrong(cuda_device):
    assert launch(cuda_device, 2) == 2

def test_expected(cuda_device):
    launch(cuda_device, 1) if cuda_device.is_simulated else pytest.skip()
    with pytest.warns(HazardWarning):
        launch(cuda_device, 2)

def test_never_waits(cuda_device):
    array = np.zeros(4) if cuda_device.is_simulated else pytest.skip()
    test_never_waits.kept = CudaBuffer.from_array(cuda_device, array, CudaStream(cuda_device))
    array[0] = 1

def test_on_demand(request):
    assert request.getfixturevalue("cuda_device") == CudaDevice.simulated(strict=True)
'''


def test_a_hazard_fails_the_test_that_has_it(tmp_path, monkeypatch):
    (tmp_path / "test_mine.py").write_text(TESTS)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")  # Other plugins may import NumPy.
    command = [sys.executable, "-m", "pytest", "-v", "-p", "pycudadrv"]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    outcomes = dict(
        line.removeprefix("test_mine.py::test_").split()[:2]
        for line in output.splitlines()
        if line.startswith("test_mine.py::") and "%]" in line and "SKIPPED" not in line
    )
    assert outcomes == {
        "clean[simulator]": "PASSED",
        **({"clean[gpu]": "PASSED"} if CudaDevice.get_count() else {}),
        "racy[simulator]": "FAILED",
        "wrong[simulator]": "FAILED",
        "expected[simulator]": "PASSED",
        "never_waits[simulator]": "FAILED",
        "on_demand": "PASSED",
    }, output
    racy, wrong, never_waits = output.split("_ test_")[1:]
    assert racy.count("race in global memory") == wrong.count("race in global memory") == 2
    assert "assert np.int32(1) == 2" in wrong
    assert "host array was changed" in never_waits
    assert "UserWarning: something else" in output
