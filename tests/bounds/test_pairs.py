"""Planted overruns are reported and do no harm. Their mended twins are left alone."""

import re
from pathlib import Path

import numpy as np
import pytest

from pycudadrv import CudaBuffer, CudaGrid, CudaKernel, CudaModule, OutOfBoundsException

SOURCE = Path(__file__).with_name("pairs.cu")
LINES = SOURCE.read_text().splitlines()
STARTS = {
    found[1]: at for at, line in enumerate(LINES) if (found := re.match(r"PAIR\((\w+)", line))
}
GUARD = -7.0


def marked(word, start=0):
    return [at + 1 for at, line in enumerate(LINES) if at >= start and line.endswith(f"// {word}")]


@pytest.fixture(scope="module")
def modules(device90):
    return [CudaModule.compile(device90, SOURCE, check_bounds=each) for each in (False, True)]


def run(module, name):
    """Return the memory around x and y, and what was raised."""
    device, start = module.device, np.full(384, GUARD, np.float32)
    start[128:256] = np.arange(128) % 64
    memory = CudaBuffer.from_array(device, start)
    x, y = memory[128:192], memory[192:256]
    rows = CudaBuffer.from_array(device, [x, y, x[:6]])
    bundle = {"tag": 1, "spans": ((x, 64), (y, 64)), "more": (x[32:], y, y[:6])}
    arguments = x, y, 64, bundle, rows, CudaBuffer.from_array(device, [rows]), None
    CudaKernel(module, name).launch(CudaGrid(1, 64, 256), *arguments)
    try:
        device.synchronize()
    except OutOfBoundsException as error:
        return memory.to_array(), str(error)
    return memory.to_array(), ""


@pytest.mark.parametrize("name", STARTS)
def test_a_pair(modules, name):
    plain, checked = modules
    memory, report = run(checked, f"{name}_planted")
    what, where, *_ = report.splitlines()
    assert what.startswith(f"{name}_planted: {LINES[STARTS[name] - 1].removeprefix('// ')}")
    line = int(re.search(r" at \S*pairs\.cu:(\d+)", where)[1])
    assert line in marked("here", STARTS[name])[:1] + marked("called")
    assert (memory[:128] == GUARD).all() and (memory[256:] == GUARD).all()

    memory, report = run(checked, f"{name}_mended")
    assert not report
    np.testing.assert_array_equal(memory, run(plain, f"{name}_mended")[0])


def test_a_debug_build_is_checked_too(device90):
    """There, every address is generic, and many pointers go through calls and local memory."""
    names = ["member", "table", "local_neighbours", "struct_in_a_call", "swapped", "shared_atomic"]
    # These arrays lie next to temporaries, which count as part of them.
    names = names if device90.is_simulated else sorted({*STARTS} - {"local", "local_in_a_call"})
    text = re.sub(
        r"(?ms)^PAIR\((\w+)\).*?\n\n(?=\S)",
        lambda m: m[0] * (m[1] in names),
        SOURCE.read_text() + "\n//",
    )
    module = CudaModule.compile(device90, text, ["-G"], check_bounds=True)
    for name in names:
        assert (
            LINES[STARTS[name] - 1].partition(" of ")[0].removeprefix("// ")
            in run(module, f"{name}_planted")[1]
        ), name
        assert not run(module, f"{name}_mended")[1], name
