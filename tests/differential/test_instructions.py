"""Each instruction spelling against a GPU's recorded results."""

import pytest

from differential.families import FAMILIES
from differential.instruction import CAPABILITY
from differential.recording import recorded
from differential.report import differences
from pycudadrv import CudaDevice
from support import capability

CASES = {f"{family}-{case.name}": case for family, cases in FAMILIES.items() for case in cases}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_instruction(device, case):
    if device.is_simulated:
        device = CudaDevice.simulated(capability=CAPABILITY)
    elif capability(device) < CAPABILITY:
        pytest.skip(f"the generated PTX targets sm_{CAPABILITY}")
    if report := differences(case, recorded(case), case.run(device)):
        pytest.fail(f"{report}\n{case.body}", pytrace=False)
