"""The harness notices what it exists to notice."""

import dataclasses
import re

import numpy as np
import pytest

from differential import recording
from differential.catalogue import SUITES
from differential.program import SOURCES
from differential.report import differences
from differential.tolerance import Tolerance
from differential.values import KINDS

INSTRUCTIONS = {case.name: case for case in SUITES["instructions"]}
ONE, NORMAL, NAN = 0x3F800000, 0x00800000, 0x7FFFFFFF


@pytest.mark.parametrize("suite", SUITES)
def test_a_recording_holds_each_case_once_and_names_its_gpu(suite):
    origin, outputs = recording.load(recording.FOLDER / f"{suite}.xz")
    assert sorted(outputs) == sorted(case.name for case in SUITES[suite])
    assert "NVIDIA" in origin["gpu"]


def test_every_kernel_is_launched():
    source = "".join(path.read_text() for path in SOURCES.glob("*.cu"))
    names = re.findall(r"^KERNEL (\w+)", source, re.MULTILINE)
    for function in re.findall(r"^BOTH\((\w+)", source, re.MULTILINE):
        names += [f"{function}_f32", f"{function}_f64"]
    assert sorted(names) == sorted(case.name for case in SUITES["programs"])


def test_a_missing_or_stale_recording_says_how_to_record(tmp_path):
    case = INSTRUCTIONS["add.s32"]
    with pytest.raises(pytest.fail.Exception, match="no recording of add.s32.*record.py"):
        recording.recorded(case, tmp_path)
    with pytest.raises(pytest.fail.Exception, match="other inputs.*record.py"):
        recording.recorded(dataclasses.replace(case, kinds=(KINDS["f32"],) * 2))


def test_one_wrong_bit_is_reported_with_its_operands():
    case = INSTRUCTIONS["add.s32"]
    expected = recording.recorded(case)
    report = differences(case, expected, b"\x01" + expected[1:])
    assert "a=00000000 b=00000000  expected d=00000000  actual d=00000001" in report


@pytest.mark.parametrize(
    ("bounds", "operand", "expected", "actual", "passes"),
    [
        ({"ulps": 1}, ONE, ONE, ONE - 2, True),
        ({"ulps": 1}, ONE, ONE, ONE + 3, False),
        ({"ulps": 1}, ONE, ONE, ONE | 1 << 31, False),
        ({"ulps": 1}, ONE, NAN, NAN - 1, False),
        ({"ulps": 1}, 0, ONE, ONE + 1, False),
        ({"flushes": True}, ONE, 0, NORMAL, True),
        ({"flushes": True}, ONE, NORMAL, NORMAL - 1, False),
        ({"relative": 2**-11}, ONE, ONE, ONE + 4096, True),
        ({"relative": 2**-11}, ONE, ONE, ONE + 4100, False),
        ({"absolute": 2**-20}, ONE, 0, NORMAL | 1 << 31, True),
        ({"absolute": 2**-20}, ONE, 0, ONE, False),
    ],
)
def test_tolerances(bounds, operand, expected, actual, passes):
    operands, expected, actual = np.array([[operand], [expected], [actual]], "u4")
    assert Tolerance("f32", **bounds).accepts(expected, actual, [operands])[0] == passes
