"""What the simulator refuses, and what it does not claim."""

import tracemalloc

import numpy as np
import pytest

from pycudadrv import (
    Cuda,
    CudaBuffer,
    CudaDevice,
    CudaGrid,
    CudaKernel,
    CudaModule,
    GpuNotSupportedException,
    InvalidPtxCudaException,
)
from support import CONTRACT_PTX, EXAMPLE_KERNELS, HEADER, capability, zeros

ONE = CudaGrid(1, 1)
TILE = "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
TWO_KERNELS = """
.extern .func elsewhere();
.global .texref picture;
.entry good(.param .u64 out) {{
    .reg .b64 p; ld.param.u64 p, [out]; st.global.u32 [p], 1;
}}
.entry bad(.param .u64 out) {{
    .reg .b64 p; .reg .b32 r<4>; .reg .pred never; ld.param.u64 p, [out]; st.global.u32 [p], 2;
    setp.eq.u64 never, p, 0;
    @never {}
}}
"""


@pytest.mark.parametrize(
    ("statement", "named"),
    [
        ("frobnicate.b32 r0, r1;", "frobnicate.b32"),
        ("add.future.s32 r0, r1, r2;", "add.future.s32"),
        ("ld.global.future.b32 r0, [p];", "ld.global.future.b32"),
        ("add.s32 r0, r1, r2, r3;", "4 operands"),
        ("txq.filter_mode.b32 r0, [picture];", "txq.filter_mode"),
        ("ldmatrix.sync.aligned.m16n16.x1.trans.shared.b8 {r0, r1}, [p];", "ldmatrix"),
        ("st.async.release.gpu.global.u32 [p], r0;", "st.async.release"),
        ("st.bulk.weak [p], 16, 0;", "st.bulk"),
        (f"{TILE}.im2col [r0], [p, {{r1, r2, r3}}], [r0], {{r1}};", "im2col"),
        (f"{TILE}.tile::gather4 [r0], [p, {{r1, r2, r3}}], [r0];", "gather4"),
        (f"{TILE}.cta_group::2 [r0], [p, {{r1, r2, r3}}], [r0];", "cta_group::2"),
        ("tensormap.replace.tile.swizzle_atomicity.b1024.b32 [p], 0;", "swizzle_atomicity"),
        ("mov.u32 r0, %pm0;", "special register %pm0"),
        ("call elsewhere;", "external function elsewhere"),
    ],
)
def test_unknown_instruction_is_refused_before_anything_runs(statement, named):
    sim = CudaDevice.simulated(capability=90)
    module, out = CudaModule(sim, HEADER + TWO_KERNELS.format(statement)), zeros(sim, 1, "i4")
    bad = CudaKernel(module, "bad")
    for _ in range(2):
        with pytest.raises(GpuNotSupportedException, match=f"bad: PTX line 13 .*{named}") as caught:
            bad.launch(ONE, out)
    assert str(caught.value).endswith(f"on a GPU:\n    @never {statement}")
    assert out.item() == 0
    CudaKernel(module, "good").launch(ONE, out)
    assert out.item() == 1


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("add.s32 r0, r1, r9;", "r9 is not declared"),
        ("add.s64 p, r1, r2;", "r1 has the wrong type"),
        ("add.s32 1, r1, r2;", "no declared register"),
        ("add.s32 r0, r1, 1.5;", "1.5 is no .s32"),
        ("ld.global.v2.b32 {r0, r1, r2}, [p];", "needs 2 elements"),
        ("ld.global.b32 r0, p;", "address in brackets"),
        ("bra nowhere;", "no label nowhere"),
    ],
)
def test_invalid_instruction_names_its_line(sim, statement, cause):
    bad = CudaKernel(CudaModule(sim, HEADER + TWO_KERNELS.format(statement)), "bad")
    with pytest.raises(InvalidPtxCudaException, match=f"PTX line 13, .*{cause}"):
        bad.launch(ONE, None)


@pytest.mark.parametrize(
    ("declaration", "cause"),
    [
        (".global .u32 a[2] = {1, 2, 3};", "line 4"),
        (".global .u64 a = missing;", "line 4"),
        (".global .u32 a; .const .b8 b[65537];", "65537 bytes of constant memory"),
    ],
)
def test_invalid_variable_leaks_nothing(sim, declaration, cause):
    free = sim.get_free_memory()
    with pytest.raises(InvalidPtxCudaException, match=cause):
        CudaModule(sim, HEADER + declaration + "\n")
    assert sim.get_free_memory() >= free


def test_too_much_static_shared_memory(sim):
    module = CudaModule(sim, HEADER + ".entry k { .shared .b8 s[49153]; ret; }")
    with pytest.raises(InvalidPtxCudaException, match="49153 bytes of static shared.*49152"):
        CudaKernel(module, "k")


def test_machine_code_is_refused_with_the_way_out(sim):
    with pytest.raises(GpuNotSupportedException, match="is a cubin.*nvcc -ptx"):
        CudaModule(sim, EXAMPLE_KERNELS / "saxpy.sm_80.cubin")


def test_any_version_and_target(sim):
    text = ".version 99.9\n.target sm_999\n.address_size 64" + TWO_KERNELS.format("ret;")
    out = zeros(sim, 1, "i4")
    CudaKernel(CudaModule(sim, text), "bad").launch(ONE, out)
    assert out.item() == 2


def test_does_not_pose_as_a_gpu(sim):
    saxpy = CudaKernel(CudaModule(sim, CONTRACT_PTX), "saxpy")
    assert "simulator" in sim.get_name() and capability(sim) == 80

    assert saxpy.get_attribute(saxpy.ATTRIBUTE_BINARY_VERSION) == 0


def test_environment_variable_makes_it_device_0(monkeypatch, sim, strict):
    assert CudaDevice(0) != sim != strict
    for name, device in (("sim", sim), ("sim-strict", strict)):
        monkeypatch.setenv("PYCUDADRV_BACKEND", name)
        assert CudaDevice(0) == device and Cuda.get_device_count() == 1


def test_a_launch_keeps_no_wave_alive(sim):
    saxpy, n = CudaKernel(CudaModule(sim, CONTRACT_PTX), "saxpy"), 1 << 16
    x = CudaBuffer.from_array(sim, np.ones(n, "f4"))
    saxpy.launch(CudaGrid(1, 1), 0, 1, x, x)
    tracemalloc.start()
    saxpy.launch(CudaGrid(n // 256, 256), n, 1, x, x)
    arrays = tracemalloc.take_snapshot().filter_traces([tracemalloc.DomainFilter(False, 0)])
    tracemalloc.stop()
    assert len(arrays.traces) == 0 and (x.to_array() == 2).all()
