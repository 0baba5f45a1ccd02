"""Each planted cause is found on its line and nowhere else, and good kernels have none."""

import functools
import re
from pathlib import Path

import numpy as np
import pytest

from pycudadrv import CudaBuffer, CudaDevice, CudaGrid, CudaKernel, CudaModule, algorithms, blas

SOURCE = Path(__file__).with_name("planted.cu").resolve()
#: The planted and the mended launch, where those are not the usual one.
GRIDS = {
    "much_shared": (CudaGrid(8, 256, 80_000), CudaGrid(8, 256, 1024)),
    "small_blocks": (CudaGrid(256, 8), CudaGrid(8, 256)),
}


def marked():
    """Return each kernel's findings, as its comments name them."""
    kernels, own = {}, set()
    for number, line in enumerate(SOURCE.read_text().split("\n"), 1):
        if kind := re.search(r"\S  // ([a-z\d ]+)$", line):
            own.add((kind[1], number))
        if head := re.match(r'KERNEL\((\w+)\)|extern "C".* (\w+)\(const', line):
            name = head[1] or head[2]
            kernels[name] = own
        if line == "}" and own is next(reversed(kernels.values())):
            own = set()
    return kernels


MARKED = marked()


@functools.cache
def module(mended):
    return CudaModule.compile(CudaDevice.simulated(), SOURCE, [f"-DMENDED={int(mended)}"])


def launch(name, mended=False):
    device = CudaDevice.simulated()
    x = CudaBuffer.from_array(device, np.random.default_rng(0).random(1 << 16, "f4"))
    grid = GRIDS[name][mended] if name in GRIDS else CudaGrid(8, 256)
    CudaKernel(module(mended), name).launch(grid, x, CudaBuffer.zeros(device, 1 << 16, "f4"), 20)


@pytest.mark.parametrize("name", MARKED)
def test_a_planted_kernel_has_its_findings_and_its_twin_has_none(sim, name):
    with sim.profile() as planted:
        launch(name)
    with sim.profile() as mended:
        launch(name, mended=True)
    assert {(each.kind, each.line) for each in planted.findings} == MARKED[name], planted.findings
    assert all((each.kernel, each.file) == (name, str(SOURCE)) for each in planted.findings)
    assert mended.launches and not mended.findings


def test_every_kind_is_planted():
    kinds = {kind for each in MARKED.values() for kind, _ in each}
    slow = {"uncoalesced", "bank conflict", "divergence", "float64", "spills", "occupancy"}
    assert kinds == {*slow, "nan"}


def test_findings_add_up_over_launches_and_the_costliest_is_first(sim):
    with sim.profile() as profile:
        for name in ("strided_load", "scattered_store", "negative_root", "strided_load"):
            launch(name)
    nan, scattered, strided = profile.findings
    negative = (np.random.default_rng(0).random(2048, "f4") < 0.5).sum()
    assert nan.numbers == {"nans": negative}
    assert scattered.numbers == {"requests": 64, "sectors": 64 * 32, "least": 64 * 4}
    assert strided.numbers == {"requests": 128, "sectors": 128 * 8, "least": 128 * 4}
    assert str(strided).startswith(
        f"{SOURCE}:{strided.line}: uncoalesced in strided_load: 128 global loads took 1,024 "
        "sectors, where 512 would do; let consecutive threads"
    )


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("much_shared", "holds 512 of its 2,048 threads, because of 80,000 bytes of shared"),
        ("small_blocks", "holds 256 of its 2,048 threads, because of blocks of 8 threads"),
        ("many_registers", r"holds 256 of its 2,048 threads, because of \d+ registers"),
    ],
)
def test_low_occupancy_names_its_cause(sim, name, cause):
    with sim.profile() as profile:
        launch(name)
    assert re.search(cause, profile.findings[0].message)


def test_our_own_product_and_sum_have_no_findings(sim):
    a = CudaBuffer.from_array(sim, np.random.default_rng(0).random((256, 256), "f4"))
    with sim.profile() as profile:
        blas.gemm(a, a)
        algorithms.reduce(algorithms.ExecutionPolicy(sim), CudaBuffer.zeros(sim, 100_001, "f4"))
    assert len(profile.launches) >= 2 and not profile.findings


def test_the_kernels_of_algorithms_are_named_by_their_operators(sim):
    x = CudaBuffer.zeros(sim, 100, "f4")
    long = "x" + " + 1" * 20
    with sim.profile() as profile:
        for operator in ("x * 2 /* é */", long, long + " + 1"):
            algorithms.transform(algorithms.ExecutionPolicy(sim), x, operator)
    names = [each.kernel for each in profile.launches]
    assert re.fullmatch("algorithms::transform_float32_x_times_2_[0-9a-f]{6}", names[0])
    assert len(set(names)) == 3
