"""Memory that nothing has set is reported where it is used, and only there."""

from pathlib import Path

import numpy as np
import pytest

from pycudadrv import CudaBuffer, CudaGrid, CudaKernel, CudaModule, IllegalAddressCudaException
from support import zeros

GRID = CudaGrid(1, 64)
USES = {
    "stored": "is stored",
    "computed": "is stored",
    "masked": "is stored",
    "branch": "decides a branch",
    "chosen": "is stored|decides a branch",
    "address": "forms an address",
    "added": "is an operand",
    "printed": "is used",
    "through_a_call": "is stored",
    "across_recursion": "is stored",
    "through_a_shuffle": r"is stored in block \(0, 0, 0\), thread \(32, ",
    "through_a_vote": "is stored|decides a branch",
    "through_shared_memory": r"is stored in block \(0, 0, 0\), thread \(0, ",
    "through_a_copy": "is stored",
}
HARMLESS = ["hoisted", "masked_away", "guarded_test", "masked_ballot", "staged"]
HARMLESS += ["idle_lanes_of_a_scan", "idle_lanes_of_a_maximum"]
PADDED = np.dtype({"names": ["tag", "number", "last"], "formats": ["i1", "i4", "i2"],
                   "offsets": [0, 4, 8], "itemsize": 16})  # fmt: skip


@pytest.fixture(scope="module", params=["-lineinfo", "-G"])
def kernels(sim, request):
    source = Path(__file__).with_name("unset.cu").read_text()
    return CudaModule.compile(sim, source, ["-std=c++17", request.param])


def run(sim, kernels, name):
    out, given = zeros(sim, 64, "i4"), CudaBuffer.empty(sim, 64, "i4")
    given.fill_int(1, 40)
    CudaKernel(kernels, name).launch(GRID, out, given, 40)
    return out.to_array().tolist()


@pytest.mark.parametrize("name", USES)
def test_a_use_raises_and_names_the_read(sim, kernels, name):
    read = r"uninitialised read of 4 bytes in global.*160 bytes into.*thread \(40, 0, 0\)"
    with pytest.raises(IllegalAddressCudaException, match=f"(?s){read}.*its value ({USES[name]})"):
        run(sim, kernels, name)


@pytest.mark.parametrize("name", HARMLESS)
def test_a_value_that_reaches_no_result_is_no_fault(sim, kernels, name):
    assert run(sim, kernels, name) == [1] * 40 + [0] * 24


@pytest.mark.parametrize("as_words", [0, 1])
@pytest.mark.parametrize("dtype", [PADDED, "u1", None])
def test_padding_and_bit_fields(sim, kernels, dtype, as_words):
    items, twins, flags = CudaBuffer(sim, 1024), CudaBuffer(sim, 1024), CudaBuffer(sim, 256)
    if dtype:
        items, twins = items.view(dtype), twins.view(dtype)
    out, add = zeros(sim, 64, "i4"), CudaKernel(kernels, "add_fields")
    CudaKernel(kernels, "fill").launch(GRID, items, flags)
    CudaKernel(kernels, "copy_whole").launch(GRID, twins, items, as_words)
    add.launch(GRID, out, twins, flags, 0)
    assert out.to_array().tolist() == [11] * 64
    with pytest.raises(IllegalAddressCudaException, match="uninitialised read"):
        add.launch(GRID, out, twins, flags, 1)


def test_a_long_unset_stretch_is_no_padding(sim, kernels):
    items, twins = CudaBuffer(sim, 1024), CudaBuffer(sim, 1024)
    items.fill_byte(0, 512)
    with pytest.raises(IllegalAddressCudaException, match="(?s)uninitialised.*512 bytes into"):
        CudaKernel(kernels, "copy_whole").launch(GRID, twins, items, 1)


def test_a_copy_of_a_module_variable_is_set(sim, kernels):
    variable = CudaModule.compile(sim, "__device__ int table[64] = {7};").get_global("table")
    out, given = zeros(sim, 64, "i4"), CudaBuffer.empty(sim, 64, "i4")
    given.copy_from(variable)
    CudaKernel(kernels, "computed").launch(GRID, out, given, 0)
    assert out.to_array()[:2].tolist() == [22, 1]
