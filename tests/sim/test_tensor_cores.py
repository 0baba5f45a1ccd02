"""Bounds and hazard checks of the matrix instructions. `differential/` holds their results."""

from pathlib import Path

import numpy as np
import pytest

from pycudadrv import (
    CudaBuffer,
    CudaDevice,
    CudaGrid,
    CudaKernel,
    CudaModule,
    GpuNotSupportedException,
    HazardWarning,
    IllegalAddressCudaException,
    IllegalInstructionCudaException,
    LaunchFailedCudaException,
    MisalignedAddressCudaException,
)
from support import capability

SOURCE = Path(__file__).with_name("tensor_cores.cu")
NO_BARRIER, SHORT_STRIDE, LONG_STRIDE, HALF_A_WARP, UNSET_COLUMN, SPIN = range(1, 7)
NO_WAIT, WAIT_FOR_OLDER, NO_FENCE, EARLY_REFILL = range(1, 5)
A, B = np.split(np.random.default_rng(0).integers(-4, 5, (80, 16)).astype("f2"), [64])


def compiled(device):
    return CudaModule.compile(device, SOURCE, ["-arch=sm_90a"])


@pytest.fixture(scope="module")
def strict():
    return compiled(CudaDevice.simulated(strict=True, capability=90))


@pytest.fixture(scope="module")
def anywhere(device, strict):
    if not device.is_simulated and capability(device) != 90:
        pytest.skip("needs compute capability 9.0")
    return strict if device.is_simulated else compiled(device)


def run(module, name, threads, inputs, like, *numbers):
    buffers = [
        CudaBuffer.from_array(module.device, each) for each in (*inputs, np.zeros_like(like))
    ]
    CudaKernel(module, name).launch(CudaGrid(1, threads), *buffers, *numbers)
    return buffers[-1].to_array()


def padded(module, rows=16, bug=0):
    return run(module, "padded", 64, (A, B), A[:rows].astype("f4"), rows, bug)


def transposed(module, missing=0, shift=0):
    return run(module, "transposed", 32, [A], A[:8, :8], missing, shift)


def grouped(module, bug=0, threads=128):
    return run(module, "grouped", threads, (A, B), A[:, :8].astype("f4"), bug)


@pytest.mark.parametrize(("rows", "bug"), [(16, 0), (11, 0), (3, 0), (16, SPIN)])
def test_unset_rows_of_a_tile_spoil_no_others(anywhere, rows, bug):
    np.testing.assert_array_equal(padded(anywhere, rows, bug), A[:rows] @ B)


@pytest.mark.parametrize(
    ("bug", "kind", "message"),
    [
        (NO_BARRIER, IllegalAddressCudaException, "race in shared memory"),
        (SHORT_STRIDE, MisalignedAddressCudaException, "(?s)not aligned to 16.*40 bytes apart"),
        (LONG_STRIDE, IllegalAddressCudaException, "(?s)read of .*shared array .*left"),
        (HALF_A_WARP, IllegalInstructionCudaException, "only 16 of a warp's 32 threads"),
    ],
)
def test_a_bug_around_wmma_raises(strict, bug, kind, message):
    with pytest.raises(kind, match=message):
        padded(strict, bug=bug)


def test_an_unset_factor_reaches_the_result(strict):
    with pytest.warns(HazardWarning, match="(?s)uninitialised read.*left.*is stored"):
        padded(strict, bug=UNSET_COLUMN)


def test_unset_elements_follow_a_transpose(anywhere, strict):
    expected = A[:4].reshape(8, 8).T
    np.testing.assert_array_equal(transposed(anywhere, missing=2)[:, :6], expected[:, :6])
    with pytest.raises(IllegalAddressCudaException, match="(?s)uninitialised read.*ldmatrix"):
        transposed(strict, missing=3)


@pytest.mark.parametrize(
    ("shift", "kind"), [(16, IllegalAddressCudaException), (-8, MisalignedAddressCudaException)]
)
def test_a_bad_row_names_the_thread_that_gave_it(strict, shift, kind):
    with pytest.raises(kind, match=r"(?s)read of 16 bytes.*thread \(7, 0, 0\)"):
        transposed(strict, shift=shift)


def test_descriptors_tell_shared_arrays_apart(anywhere):
    np.testing.assert_array_equal(grouped(anywhere), A @ B[:8].T)


@pytest.mark.parametrize(
    ("bug", "message"),
    [
        (NO_WAIT, "(?s)accumulator is read.*wait_group.*cu:\\d+.*the product is at"),
        (WAIT_FOR_OLDER, "accumulator is read"),
        (NO_FENCE, "fence.proxy.async"),
        (EARLY_REFILL, "wgmma may still be"),
    ],
)
def test_a_bug_around_wgmma_warns(strict, bug, message):
    with pytest.warns(HazardWarning, match=message):
        grouped(strict, bug)


def test_wgmma_needs_four_warps():
    with pytest.raises(LaunchFailedCudaException, match="(?s)warpgroup.*64 of the 128 threads"):
        grouped(compiled(CudaDevice.simulated(capability=90)), threads=64)


@pytest.mark.parametrize(
    "instruction",
    [
        "mma.sp.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16",
        "mma.sp::ordered_metadata.sync.aligned.m16n8k32.row.col.f32.f16.f16.f32",
        "wgmma.mma_async.sp.sync.aligned.m64n8k32.f32.f16.f16",
        "mma.sync.aligned.m16n8k32.row.col.kind::f8f6f4.f32.e2m1.e2m1.f32",
        "mma.sync.aligned.m16n8k32.row.col.f32.f16.f16.f32",
        "stmatrix.sync.aligned.m16n8.x1.trans.shared.b8",
        "tcgen05.mma.cta_group::1.kind::f16",
    ],
)
def test_sparse_and_newer_forms_are_refused_by_name(instruction):
    sim = CudaDevice.simulated(capability=100)
    text = ".version 8.7\n.target sm_100\n.address_size 64\n.entry k() {\n.reg .b32 r;\n%s r, r;\n}"
    with pytest.raises(GpuNotSupportedException, match=f"the instruction {instruction}"):
        CudaKernel(CudaModule(sim, text % instruction), "k").launch(CudaGrid(1, 128))
