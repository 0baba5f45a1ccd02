"""The `cuda_device` fixture, in a project that has only installed the package."""

import re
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
    from pycudadrv import Cuda
    array = Cuda.allocate_pinned_host_buffer(4, cuda_device)
    cuda_device.is_simulated or pytest.skip()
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


WITHOUT_THE_FIXTURE = """
import warnings
import pytest

def launch(threads):
    from pycudadrv import CudaBuffer, CudaDevice, CudaGrid, CudaKernel, CudaModule
    module = CudaModule.compile(CudaDevice(0), "__global__ void k(int* p) { *p += 1; }")
    out = CudaBuffer.zeros(CudaDevice(0), 1, "i4")
    CudaKernel(module, "k").launch(CudaGrid(1, threads), out)

@pytest.fixture
def racy():
    launch(2)

def test_first_import_fails():
    launch(2)

def test_same_again_fails():
    launch(2)

def test_clean_passes():
    launch(1)

@pytest.mark.filterwarnings("ignore")
def test_ignored_fails():
    launch(2)

def test_in_a_fixture_error(racy):
    pass

def test_expected_passes():
    with pytest.warns(RuntimeWarning, match="race"):
        launch(2)

def test_recorded_passes(recwarn):
    launch(2)
    assert len(recwarn) == 1

@pytest.mark.filterwarnings("error")
def test_caught_passes():
    with pytest.raises(RuntimeWarning, match="race"):
        launch(2)

def test_never_waits_fails():
    from pycudadrv import Cuda, CudaBuffer, CudaDevice, CudaStream
    array, stream = Cuda.allocate_pinned_host_buffer(4), CudaStream(CudaDevice(0))
    launch.kept = stream, CudaBuffer.from_array(CudaDevice(0), array, stream)
    array[0] = 1
"""


def test_it_does_so_without_the_fixture(tmp_path, monkeypatch):
    (tmp_path / "test_mine.py").write_text(WITHOUT_THE_FIXTURE)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("PYCUDADRV_BACKEND", "sim-strict")
    command = [sys.executable, "-m", "pytest", "-v", "-p", "pycudadrv"]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    outcomes = re.findall(r"(?m)^test_mine.py::\w+_([a-z]+) ([A-Z]+) +\[", output)
    assert len(outcomes) == 9, output
    assert all(wanted[:4].upper() == found[:4] for wanted, found in outcomes), output
