"""Hazards within a launch: each planted one is reported, and its mended twin is not."""

import re

import pytest

from hazards.pairs import KERNELS, PAIRS
from pycudadrv import CudaDevice, HazardWarning
from support import capability

BUILDS = {"default": (), "90": ("-arch=compute_90",), "90-G": ("-arch=compute_90", "-G")}

every_pair = pytest.mark.parametrize(
    ("pair", "options"),
    [
        pytest.param(pair, options, id=f"{build}-{pair.name}")
        for build, options in BUILDS.items()
        for pair in PAIRS
        if options or pair.capability == 80
    ],
)


def simulator(options):
    return CudaDevice.simulated(strict=True, capability=90 if options else 80)


def test_every_kernel_is_listed():
    text = "".join(path.read_text() for path in KERNELS.glob("*.cu"))
    assert sorted(re.findall(r"(?m)^KERNEL\((\w+)", text)) == sorted(pair.name for pair in PAIRS)


@every_pair
def test_the_hazard_is_reported(pair, options):
    with pytest.warns(HazardWarning) as caught:
        pair.run(simulator(options), options, fixed=False)
    text = "\n".join(str(warning.message) for warning in caught)
    assert re.search(f"(?s)^{pair.name}: .*{pair.report}", text), text
    if "-G" not in options:  # Which leaves the toolkit's functions as calls.
        named = {int(line) for line in re.findall(r"source\.cu:(\d+)", text)}
        assert named == pair.marked_lines(), text
    assert {warning.filename for warning in caught} == {str(KERNELS.parent / "pairs.py")}


@every_pair
def test_its_twin_is_not(pair, options):
    assert pair.run(simulator(options), options, fixed=True) == pair.total


@pytest.mark.parametrize("pair", PAIRS, ids=lambda pair: pair.name)
def test_its_twin_is_right_on_a_gpu(gpu, pair):
    if capability(gpu) < pair.capability or (pair.file == "hopper" and capability(gpu) > 90):
        pytest.skip(f"it needs sm_{pair.capability}")
    assert pair.run(gpu, (), fixed=True) == pair.total
