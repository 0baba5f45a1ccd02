"""What is counted, for which line, and in which profile."""

import dataclasses
import functools
import threading
from pathlib import Path

import numpy as np
import pytest

from pycudadrv import (
    CudaBuffer,
    CudaDevice,
    CudaGraph,
    CudaGrid,
    CudaKernel,
    CudaModule,
    CudaStream,
    GpuNotSupportedException,
    IllegalAddressCudaException,
    IllegalStateException,
    ProfileCounts,
)

SOURCE = Path(__file__).with_name("counted.cu")
GUARDED = """.version 8.0
.target sm_80
.address_size 64
.visible .entry guarded(.param .u64 x) {
    .reg .pred p; .reg .u32 t; .reg .u64 a; .reg .f64 d;
    mov.u32 t, %tid.x;
    setp.lt.u32 p, t, 3;
    ld.param.u64 a, [x];
    @p st.global.u32 [a], t;
    cvt.rn.f64.u32 d, t;
    ret;
}
"""


@functools.cache
def module(device):
    return CudaModule.compile(device, SOURCE)


def launch(device, name, n=1, threads=32, stream=None, x=None):
    x = CudaBuffer.zeros(device, 4096, "f4") if x is None else x
    CudaKernel(module(device), name).launch(CudaGrid(1, threads, 0, stream), x, n)


def profiled(device, *arguments, **keywords):
    with device.profile() as profile:
        launch(device, *arguments, **keywords)
    return profile.launches[0]


def at(launched, mark):
    lines = SOURCE.read_text().split("\n")
    return launched.lines[
        SOURCE, next(n for n, s in enumerate(lines, 1) if s.endswith(f"// {mark}"))
    ]


def test_a_gpu_is_refused_with_what_to_use():
    with pytest.raises(GpuNotSupportedException, match=r"CudaDevice.simulated\(\).*Nsight Compute"):
        CudaDevice(0).profile()


def test_instructions_count_for_warps_and_lanes_and_ptx_has_its_own_lines(sim):
    with sim.profile() as profile:
        kernel = CudaKernel(CudaModule(sim, GUARDED), "guarded")
        kernel.launch(CudaGrid(5, 40), CudaBuffer.zeros(sim, 1, "u4"))
    (launched,) = profile.launches
    stores = {
        f"{p}global_store_{n}": 5
        for p, n in [("", "requests"), ("", "sectors"), ("least_", "sectors")]
    }
    assert launched.total == ProfileCounts(6 * 10, 6 * 200, 10, **stores)
    assert launched.lines["<ptx>", 9] == ProfileCounts(10, 200, **stores)
    assert launched.total.least_instructions == 38


def test_a_line_is_found_by_any_name_of_its_file(sim):
    launched = profiled(sim, "strided", 2)
    assert at(launched, "strided").global_load_sectors == 8
    assert at(launched, "strided") is launched.lines["counted.cu", 7]
    assert launched.lines["counted.cu", 1] == ProfileCounts()
    for key in (("other.cu", 7), 7):
        with pytest.raises(KeyError, match="with a file among .*counted.cu"):
            launched.lines[key]


def test_each_warp_counts_by_its_own_alignment(sim):
    """The warps' addresses differ only by a shift, so the engine would like to reuse a count."""
    source = "__global__ void k(float* x) { x[blockIdx.x * 33 + threadIdx.x] = 1; }"
    with sim.profile() as profile:
        kernel = CudaKernel(CudaModule.compile(sim, source), "k")
        kernel.launch(CudaGrid(800, 32), CudaBuffer.zeros(sim, 800 * 33, "f4"))
    total = profile.launches[0].total
    assert (total.global_store_sectors, total.least_global_store_sectors) == (3900, 3200)


def test_a_generic_access_counts_in_each_space_that_it_reaches(sim):
    counts = at(profiled(sim, "either_space"), "either")
    assert (counts.shared_load_requests, counts.shared_load_wavefronts) == (1, 2)
    assert (counts.global_load_requests, counts.global_load_sectors) == (1, 3)


def test_lanes_meet_again_after_a_loop_that_may_be_waiting(sim):
    assert at(profiled(sim, "after_a_loop", 100), "after").global_store_requests == 1
    assert 1 < profiled(sim, "waiting").total.global_store_requests < 200


def test_a_function_of_the_toolkit_counts_for_the_lines_that_call_it(sim):
    launched = profiled(sim, "powers", 3)
    once, often = (at(launched, mark).float64_instructions for mark in ("once", "often"))
    assert once > 50 and 2.8 < often / once < 3.2
    assert {file for file, _ in launched.lines} == {str(SOURCE.resolve())}
    assert sum(each.instructions for each in launched.lines.values()) == launched.total.instructions


def test_only_new_nans_count(sim):
    values = np.ones(32, "f4")
    values[:6] = 0, 0, np.inf, np.nan, np.nan, np.nan
    launched = profiled(sim, "dividing", 9, x=CudaBuffer.from_array(sim, values))
    assert at(launched, "divided").nans == launched.total.nans == 3


@pytest.mark.filterwarnings("ignore::pycudadrv.HazardWarning")
@pytest.mark.parametrize("name", ["either_space", "after_a_loop", "powers", "unset_operand"])
def test_strict_mode_counts_the_same(sim, name):
    """It tries an instruction on unset bits several times."""
    n = int(name != "unset_operand")
    plain, strict = (profiled(each, name, n).total for each in (sim, sim.simulated(strict=True)))
    assert dataclasses.asdict(plain) == dataclasses.asdict(strict)


def test_it_has_the_launches_of_its_device_and_its_block(sim):
    x = CudaBuffer.zeros(sim, 4096, "f4")
    launch(sim, "strided")
    with sim.profile() as outer, CudaStream(sim) as stream:
        launch(sim.simulated(strict=True), "strided")
        with CudaGraph.capture(stream) as graph:
            launch(sim, "dividing", stream=stream, x=x)
        assert not outer.launches
        graph.replay(stream)
        with sim.profile() as inner:
            thread = threading.Thread(target=launch, args=(sim, "parent", 1, 1))
            thread.start()
            thread.join()
    launch(sim, "strided")
    assert [each.kernel for each in outer.launches] == ["dividing", "parent", "strided"]
    assert [each.total for each in inner.launches] == [each.total for each in outer.launches[1:]]


def test_a_launch_that_faults_keeps_its_counts_and_the_profile_ends(sim):
    with pytest.raises(IllegalAddressCudaException), sim.profile() as profile:
        launch(sim, "strided", 4096)
    launch(sim, "strided")
    assert [each.total.global_load_sectors for each in profile.launches] == [32]


def test_one_that_never_began_is_not_taken_for_clean(sim):
    with pytest.raises(IllegalStateException, match="with device.profile"):
        _ = sim.profile().findings
