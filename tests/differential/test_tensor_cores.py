"""The matrix instructions against a GPU's recorded results."""

import pytest

from differential.recording import recorded
from differential.report import differences
from differential.suites.tensor_cores import CASES
from support import capability


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_matrix_instruction(device90, case):
    if capability(device90) != 90:
        pytest.skip("the generated PTX targets sm_90a")
    if report := differences(case, recorded(case), case.run(device90)):
        pytest.fail(f"{report}\n{case.body}", pytrace=False)
