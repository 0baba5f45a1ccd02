"""Real processes without a GPU. Where the machine has one, it is hidden from them."""

import pytest

from support import ROOT, run_python

SCRIPT = """
from pycudadrv import Cuda, CudaBuffer, CudaDevice, CudaStream, GpuNotSupportedException

print(Cuda.get_device_count())
device = CudaDevice(0)
for use in (device.get_name, lambda: CudaBuffer(device, 4), lambda: CudaStream(device)):
    try:
        use()
    except GpuNotSupportedException as error:
        print(error)
"""


def test_there_are_no_devices_and_using_one_says_why():
    result = run_python("-c", SCRIPT, CUDA_VISIBLE_DEVICES="")
    assert (result.returncode, result.stderr) == (0, "")
    count, *messages = result.stdout.splitlines()
    assert count == "0" and len(messages) == 3
    for message in messages:
        assert "no NVIDIA driver" in message or "CUDA_ERROR_NO_DEVICE" in message
        assert "PYCUDADRV_BACKEND=sim" in message


@pytest.mark.parametrize(
    ("flags", "status", "outcome", "absent"),
    [((), 0, "skipped", "error"), (("--require-gpu",), 1, "error", "skipped")],
    ids=["skips", "fails"],
)
def test_require_gpu(flags, status, outcome, absent):
    tests = ROOT / "tests" / "contract" / "test_streams.py"
    command = ["-m", "pytest", "-qx", "-rs", "-p", "no:cacheprovider", tests, "-k", "gpu"]
    result = run_python(*command, *flags, CUDA_VISIBLE_DEVICES="", PYTEST_ADDOPTS="")
    summary = result.stdout.splitlines()[-1]
    assert result.returncode == status, result.stdout + result.stderr
    assert outcome in summary and absent not in summary and "passed" not in summary
    assert "no GPU can be used" in result.stdout
