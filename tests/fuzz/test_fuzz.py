"""A quick, seeded share of the long run in run.py."""

import random

import pytest

from fuzz import targets
from pycudadrv import GpuException

#: The number of cases, and how many of them must be accepted, and refused, for the run to count.
RUNS = {
    targets.module: (400, 40, 40),
    targets.instruction: (1000, 40, 40),
    targets.operand: (1000, 100, 100),
    targets.cubin: (1500, 200, 200),
    targets.fatbin: (600, 100, 100),
    targets.host_file: (500, 100, 100),
    targets.library: (600, 100, 100),
    targets.units: (100, 10, 10),
    targets.symbol: (500, 400, 0),
    targets.declaration: (500, 50, 50),
    targets.cache_entry: (400, 400, 0),
    targets.stored_types: (400, 40, 100),
}


def test_the_seeds_are_sound():
    for text in set(targets.PROGRAMS):
        targets.use_as_for_a_gpu(text)
    targets.simulate(targets.SEED)
    targets.simulate(targets.SEED, strict=True)


@pytest.mark.parametrize("target", targets.TARGETS, ids=lambda target: target.__name__)
def test_only_our_exceptions_come_out(target):
    (count, least_accepted, least_refused), refused = RUNS[target], 0
    for seed in range(count):
        value, use = target(random.Random(seed))
        try:
            use(value)
        except GpuException:
            refused += 1
        except Exception as error:
            error.add_note(f"seed {seed}: {value!r:.3000}")
            raise
    assert least_refused <= refused <= count - least_accepted
