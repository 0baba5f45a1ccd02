"""The simulator's requests, sectors and wavefronts are those that Nsight Compute counted."""

import pytest

from profiler import accesses
from pycudadrv import CudaDevice

RECORDED = accesses.recorded()
OPERATIONS = {"load": ["ld"], "store": ["st"], "atomic": ["atom", "red"]}
#: Each of our counts, and the metrics that add up to it.
METRICS = {
    f"{space}_{verb}_{what}": [f"l1tex__t_{what}_pipe_lsu_mem_{space}_op_{op}" for op in ops]
    for space in ("global", "local")
    for verb, ops in OPERATIONS.items()
    for what in ("requests", "sectors")
    if (space, verb) != ("local", "atomic")
}
for verb, (op, *_) in OPERATIONS.items():
    METRICS[f"shared_{verb}_requests"] = [f"smsp__inst_executed_op_shared_{op}"]
    METRICS[f"shared_{verb}_wavefronts"] = [f"l1tex__data_pipe_lsu_wavefronts_mem_shared_op_{op}"]
METRICS["shared_load_requests"].append("smsp__inst_executed_op_ldsm")

#: The differences that docs/profiling.md explains, as ours and the GPU's: in each case of a
#: family, or in one case.
DIFFERENCES = {
    "indirect": {"shared_load_requests": (1, 0)},
    "store_matrices": {"shared_store_requests": (1, 0)},
    **{each: {"shared_load_requests": (0, 3)} for each in ("copy", "copy_past_l1", "copy_some")},
    "counter": {"global_atomic_sectors": (3072, 96)},
    "halving": {"shared_load_requests": (300, 1548), "shared_store_requests": (240, 864)},
    "neighbours": {"shared_load_requests": (384, 96), "shared_load_wavefronts": (1536, 384)},
    "shared_sum": dict.fromkeys(
        ("shared_load_requests", "shared_load_wavefronts", "shared_atomic_wavefronts"), (96, 192)
    ),
    ("add_real<8>", "random 0.0"): {"global_atomic_sectors": (31, 32)},
    ("swap<8>", "random 0.6"): {"global_atomic_sectors": (27, 28)},
}


def family(case):
    return case.kernel.partition("<")[0]


@pytest.mark.parametrize("name", sorted({family(case) for case, _ in RECORDED}))
def test_the_counts_are_a_gpus(name):
    device = CudaDevice.simulated(capability=90)
    own = [(case, metrics) for case, metrics in RECORDED if family(case) == name]
    with device.profile() as profile:
        for case, _ in own:
            accesses.launch(device, case)
    for (case, metrics), launch in zip(own, profile.launches, strict=True):
        pairs = {
            count: (getattr(launch.total, count), sum(metrics.get(each, 0) for each in names))
            for count, names in METRICS.items()
        }
        unequal = {count: pair for count, pair in pairs.items() if pair[0] != pair[1]}
        assert unequal == DIFFERENCES.get(name, DIFFERENCES.get(case[:2], {})), case


def test_the_recording_has_every_family():
    wanted = {*accesses.FAMILIES, *(each.partition("<")[0] for each in accesses.WHOLE)}
    assert {family(case) for case, _ in RECORDED} == wanted
