"""Uninitialised reads and shared-memory races."""

import numpy as np
import pytest

from pycudadrv import CudaBuffer, CudaGrid, IllegalAddressCudaException
from support import zeros

GRID = CudaGrid(3, 64)
RACE = "race in shared memory: this"
BUGS = {
    "half_filled": r"uninitialised read .* shared memory.*252 bytes into.*block \(1, 0, 0\)",
    "stale_local": r"uninitialised read .* local memory.*thread \(3, 0, 0\)",
    "copied_local": r"uninitialised read .* local memory.*thread \(40, 0, 0\)",
    "bit_fields": r"uninitialised read .* local memory",
    "shuffle_is_no_barrier": rf"{RACE} read",
    "fence_is_no_barrier": rf"{RACE} read",
    "read_after_write": rf"{RACE} read .* write;.*\(63, 0, 0\), at PTX line \d+, \S+cu:\d+\n",
    "write_after_read": rf"{RACE} write .* read;.*\), thread \(63, 0, 0\)",
    "write_after_write": rf"{RACE} write .* write;",
    "within_a_warp": rf"{RACE} read .*other is thread \(1, 0, 0\)",
    "across_warps": rf"{RACE} read .*other is thread \(32, 0, 0\)",
    "neighbouring_bytes": rf"{RACE} read",
    "plain_then_atomic": rf"{RACE} atomic update .*other is thread \(0, 0, 0\)",
    "under_a_lock": rf"{RACE} write",
}


@pytest.mark.parametrize("name", BUGS)
def test_bug_is_found_and_its_fix_accepted(sim, strict, kernels, name):
    kernels(sim, name).launch(GRID, zeros(sim, 64, "i4"), False)
    kernel, out = kernels(strict, name), zeros(strict, 64, "i4")
    with pytest.raises(IllegalAddressCudaException, match=f"(?s)^{name}: {BUGS[name]}"):
        kernel.launch(GRID, out, False)
    kernel.launch(GRID, out, True)
    assert out.to_array().tolist() == [1] * 64


def test_global_memory_is_tracked_through_copies(strict, kernels):
    source, twin, out = (CudaBuffer.empty(strict, 8, "i4") for _ in range(3))
    source.copy_from(np.ones(3, "i4"))
    source[3:].fill_int(1, 2)
    source[5:].fill_byte(1, 3)
    twin.copy_from(source)
    copy = kernels(strict, "copy")
    copy.launch(CudaGrid(1, 5), out, twin)
    copy.launch(CudaGrid(1, 5), source, out)
    message = r"(?s)uninitialised read of 4 bytes in global.*20 bytes into.*argument 2.*\(5, 0, 0\)"
    with pytest.raises(IllegalAddressCudaException, match=message):
        copy.launch(CudaGrid(1, 8), out, twin)


def test_accumulating_into_fresh_memory(sim, strict, kernels):
    with pytest.raises(IllegalAddressCudaException, match="uninitialised atomic update"):
        kernels(strict, "count").launch(GRID, CudaBuffer(strict, 4))
    total = CudaBuffer.empty(sim, 1, "u4")
    kernels(sim, "count").launch(GRID, total.view("i4"))
    assert total.item() == 0xCDCDCDCD + 192


def test_padding_is_not_a_value(strict, kernels):
    out = zeros(strict, 4, np.dtype([("tag", "i1"), ("value", "f8"), ("last", "i2")], align=True))
    kernels(strict, "padding").launch(CudaGrid(1, 4), out)
    assert out.to_array().tolist() == [(2, 2, 2), (1, 1, 1)] * 2
