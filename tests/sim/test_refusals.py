"""What a GPU refuses for its capability, its registers or its stack, the simulator refuses too."""

import re

import numpy as np
import pytest

from differential.families import FAMILIES
from pycudadrv import (
    CudaBuffer,
    CudaDevice,
    CudaException,
    CudaGrid,
    CudaJitOptions,
    CudaKernel,
    CudaModule,
    GpuException,
    HardwareStackErrorCudaException,
    InvalidPtxCudaException,
)
from pycudadrv._compiler import link, resources
from pycudadrv._image import ptx
from pycudadrv._image.ptx_body import parse_body
from pycudadrv.sim.isa.capabilities import least_capability
from support import zeros

HUNGRY = """__global__ void k(float* data, int turns) {
    float a[150];
#pragma unroll
    for (int i = 0; i < 150; i++) a[i] = data[i];
    for (int turn = 0; turn < turns; turn++) {
#pragma unroll
        for (int i = 0; i < 150; i++) a[i] = a[i] * a[(i + 1) % 150] + 1;
    }
#pragma unroll
    for (int i = 0; i < 150; i++) if (!threadIdx.x) data[150 + i] = a[i];
}"""
DEEP = """__device__ __noinline__ int deep(int n, const int* from) {
    int here[16];
    for (int i = 0; i < 16; i++) here[i] = from[i] + 1;
    return n ? deep(n - 1, here) + here[n % 16] : 0;
}
__global__ void k(int* data, int n) { data[0] = deep(n, data); }"""


def kernel_for(target, body):
    return (
        f".version 8.8\n.target {target}\n.address_size 64\n.entry k(.param .u64 p) {{\n"
        ".reg .b64 a; .reg .b32 r; .shared .align 16 .b8 s[16]; ld.param.u64 a, [p];\n"
        f"{body}\n}}\n"
    )


@pytest.mark.parametrize(
    ("capability", "target", "body", "cure"),
    [
        (75, "sm_75", "cp.async.ca.shared.global [s], [a], 4;", 80),
        (75, "sm_80", "", 80),
        (80, "sm_90", "barrier.cluster.arrive; barrier.cluster.wait;", 90),
        (80, "sm_90", "mov.u32 r, %cluster_ctarank;", 90),
        (80, "sm_90a", "", 90),
        (120, "sm_90a", "", 90),
        (120, "sm_100f", "", 100),
    ],
)
def test_newer_code_is_refused_with_the_capability_that_runs_it(capability, target, body, cure):
    text = kernel_for(target, body)
    with pytest.raises(InvalidPtxCudaException, match=rf"simulated\(capability={cure}\)"):
        CudaModule(CudaDevice.simulated(capability=capability), text)
    device = CudaDevice.simulated(capability=cure)
    CudaKernel(CudaModule(device, text), "k").launch(CudaGrid(1, 1), zeros(device, 4))


def test_a_kernel_that_is_declared_with_clusters_needs_them(sim):
    with pytest.raises(InvalidPtxCudaException, match="declared with clusters.*capability=90"):
        CudaModule(sim, kernel_for("sm_90", "").replace("p) {", "p) .reqnctapercluster 2 {"))


def test_the_default_takes_any_target_whose_instructions_it_has(sim):
    CudaKernel(CudaModule(sim, kernel_for("sm_120", "")), "k").launch(CudaGrid(1, 1), zeros(sim, 4))


def test_the_assembler_agrees_on_which_capability_has_what():
    """It names the least target of each line that it refuses for the oldest."""
    cases = [case for family in FAMILIES.values() for case in family]
    bodies = [re.search(r"(?s)\.visible \.entry.*", case.ptx())[0] for case in cases]
    head = re.sub(r"sm_\w+", "sm_75", cases[0].ptx().partition(".visible .entry")[0])
    text = head + "".join(
        re.sub(r"\.entry \w+", f".entry k{n}", b, count=1) for n, b in enumerate(bodies)
    )
    with pytest.raises(CudaException) as refusal:
        link.link_inputs([("all", "PTX", text.encode() + b"\0")], "sm_75", "all")
    theirs, ours = {}, {}
    for line, least in re.findall(r"line (\d+);.*requires \.target sm_(\d+)", refusal.value.log):
        theirs[int(line)] = max(int(least), theirs.get(int(line), 0))
    for function in ptx.parse(text).functions.values():
        for each in parse_body(function):
            ours[each.line] = max(
                least_capability(each.opcode, each.modifiers), ours.get(each.line, 0)
            )
    lines = text.split("\n")
    assert len(theirs) > 100
    assert not {
        (lines[n - 1], least, theirs.get(n, 0))
        for n, least in ours.items()
        if least != theirs.get(n, 0)
    }


def test_registers_limit_a_block_and_its_occupancy():
    device = CudaDevice.simulated(capability=90)
    kernel, data = CudaKernel(CudaModule.compile(device, HUNGRY), "k"), zeros(device, 300)
    registers = kernel.get_attribute(kernel.ATTRIBUTE_NUM_REGS)
    assert 150 < registers <= 168  # Of which a multiprocessor has enough for 12 warps.
    assert kernel.get_attribute(kernel.ATTRIBUTE_MAX_THREADS_PER_BLOCK) == 384
    assert (kernel.occupancy(128), kernel.occupancy(256)) == (12 / 64, 8 / 64)
    kernel.launch(CudaGrid(1, 384), data, 1)
    with pytest.raises(GpuException, match=f"{registers} registers x 1024 threads.*maxrregcount"):
        kernel.launch(CudaGrid(1, 1024), data, 1)


@pytest.mark.parametrize("how", ["option", "jit", "bounds"])
def test_fewer_registers_make_room_and_spill(sim, how):
    source = (
        HUNGRY.replace("void k", "void __launch_bounds__(1024) k") if how == "bounds" else HUNGRY
    )
    module = CudaModule.compile(sim, source, ["--maxrregcount=64"] * (how == "option"))
    if how == "jit":
        module = CudaModule(sim, module.ptx, CudaJitOptions().set_max_registers(64))
    kernel = CudaKernel(module, "k")
    kernel.launch(CudaGrid(1, 1024), zeros(sim, 300), 1)
    assert 0 < kernel.get_attribute(kernel.ATTRIBUTE_NUM_REGS) <= 64
    assert kernel.get_attribute(kernel.ATTRIBUTE_LOCAL_SIZE_BYTES) > 0


def test_a_small_block_needs_no_assembler(sim, monkeypatch):
    monkeypatch.delattr(resources, "assemble")
    CudaKernel(CudaModule.compile(sim, HUNGRY), "k").launch(CudaGrid(1, 256), zeros(sim, 300), 1)


def test_without_an_assembler_registers_set_no_limit(sim, monkeypatch):
    monkeypatch.setattr(resources, "_library", lambda: None)
    kernel = CudaKernel(CudaModule.compile(sim, HUNGRY), "k")
    assert (kernel.get_attribute(kernel.ATTRIBUTE_NUM_REGS), kernel.occupancy(1024)) == (0, 1)


def test_recursion_overflows_the_stack_until_that_is_raised(sim):
    kernel = CudaKernel(CudaModule.compile(sim, DEEP), "k")

    def run(depth):
        data = CudaBuffer.from_array(sim, np.zeros(16, "i4"))
        kernel.launch(CudaGrid(1, 1), data, depth)
        return data[0].item()

    assert run(5) == 15
    with pytest.raises(HardwareStackErrorCudaException, match=r"(?s)1024 bytes.*STACK_SIZE.*each"):
        run(100)
    sim.set_limit(CudaDevice.Limit.STACK_SIZE, 16 << 10)
    try:
        assert run(100) == 5050
    finally:
        sim.set_limit(CudaDevice.Limit.STACK_SIZE, 1024)
