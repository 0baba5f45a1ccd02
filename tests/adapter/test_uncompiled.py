"""An installation without the extension says so, once, and only where it costs speed."""

import shutil
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

import pytest

import pycudadrv
from support import ROOT, backend_of, run_python

PROGRAM = """
import warnings
warnings.simplefilter("always")
from pycudadrv import CudaBuffer, CudaDevice
for _ in range(2):
    print(CudaBuffer.from_array(CudaDevice(0), [7]).item())
"""
TWO_GPUS = """
import sys, warnings
sys.path.append(sys.argv[1])
import stand_in
sys.modules["cuda.bindings.driver"] = cu = stand_in.StandIn()
cu.script["cuInit"] = [(0,)] * 100
warnings.simplefilter("always")
from pycudadrv import CudaDevice
CudaDevice(0).synchronize()
CudaDevice(1).synchronize()
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs Python beside a copy of the package that has no extension."""
    source, left_out = Path(pycudadrv.__file__).parent, shutil.ignore_patterns("*.so", "*.c")
    shutil.copytree(source, tmp_path / "pycudadrv", ignore=left_out)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYCUDADRV_COMPILED", raising=False)

    def run(*args, **environment):
        result = run_python(*args, **environment)
        assert result.returncode == 0, result.stderr
        return result

    return run


def test_it_works_and_warns_only_on_a_gpu(run, device):
    result = run("-c", PROGRAM, **backend_of(device))
    assert result.stdout == "7\n7\n"
    assert result.stderr.count("extension was not built") == (not device.is_simulated)


def test_two_gpus_draw_one_warning_at_the_users_line(run):
    printed = run("-c", TWO_GPUS, ROOT / "tests").stderr
    assert printed.startswith("<string>:9: GpuWarning: pycudadrv's extension was not built")
    assert printed.count("GpuWarning") == 1 and "--force-reinstall --no-cache-dir" in printed


def test_turning_the_extension_off_is_quiet(run):
    assert not run("-c", TWO_GPUS, ROOT / "tests", PYCUDADRV_COMPILED="0").stderr


def test_doctor_gives_the_reason_why_an_extension_does_not_load(run):
    Path("pycudadrv/_native", f"_compiled{EXTENSION_SUFFIXES[0]}").write_bytes(b"cut")
    printed = run("-m", "pycudadrv", "doctor", PYCUDADRV_BACKEND="sim").stdout
    assert "cannot be loaded" in printed and "file too short" in printed
