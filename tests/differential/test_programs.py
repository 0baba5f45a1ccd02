"""CUDA C++ kernels against a GPU's recorded results, which no choice of build may change."""

import pytest

from differential.programs import PROGRAMS
from differential.recording import recorded
from differential.report import differences
from pycudadrv import CudaDevice
from support import capability

# Each gives the simulator a different style of PTX.
BUILDS = {
    "75": (75,),
    "80-lineinfo": (80, "-lineinfo", "--jump-table-density=0"),  # A switch becomes brx.idx.
    "90-G": (90, "-G"),
    "120": (120,),
}

every_program = pytest.mark.parametrize("case", PROGRAMS, ids=lambda case: case.name)


def check(device, case, *options):
    if capability(device) < case.capability:
        pytest.skip(f"{case.name} needs sm_{case.capability}")
    if report := differences(case, recorded(case), case.run(device, options)):
        pytest.fail(report, pytrace=False)


@every_program
def test_default_build(device, case):
    check(CudaDevice.simulated(strict=True) if device.is_simulated else device, case)


@every_program
def test_debug_build_on_a_gpu(gpu, case):
    check(gpu, case, "-G")


@pytest.mark.parametrize(
    ("case", "target", "options"),
    [
        pytest.param(case, target, options, id=f"{build}-{case.name}")
        for build, (target, *options) in BUILDS.items()
        for case in PROGRAMS
        if case.capability <= target
    ],
)
def test_other_builds_on_the_simulator(case, target, options):
    device = CudaDevice.simulated(strict=True, capability=target)
    check(device, case, f"-arch=compute_{target}", *options)
