"""The long run: PYTHONPATH=tests python -m fuzz.run SECONDS [TARGET ...]

Prints each distinct fault with its seed. Set FIRST_SEED to go on from an earlier run, or to repeat
a case.
"""

import faulthandler
import itertools
import os
import random
import resource
import sys
import time
import traceback
import warnings

from differential.program import OPTIONS, SOURCES
from fuzz import targets
from pycudadrv import GpuException
from pycudadrv._compiler import nvrtc

SLOW_SECONDS, HUNG_SECONDS, MOST_BYTES, LONGEST_SEED = 2, 120, 6 << 30, 20_000


def add_compiled_seeds():
    for name, build in itertools.product(("language", "blocks", "warps"), ("-lineinfo", "-G")):
        source = (SOURCES / f"{name}.cu").read_text()
        text = nvrtc.compile_source(source, [*OPTIONS, build], [], 90, False).ptx
        targets.PROGRAMS += [each for each in targets.kernels_of(text) if len(each) < LONGEST_SEED]
    targets.PROGRAMS += [targets.SEED] * len(targets.PROGRAMS)


def fuzz(target, seconds, first_seed):
    """Return the number of distinct faults."""
    seen, refused, end = set(), 0, time.process_time() + seconds
    for count, seed in enumerate(itertools.count(first_seed)):
        if (start := time.process_time()) > end:
            print(f"{target.__name__}: {count} cases, {refused} refused, {len(seen)} faults")
            return len(seen)
        faulthandler.dump_traceback_later(HUNG_SECONDS, exit=True)
        value, use = target(random.Random(seed))
        try:
            use(value)
        except GpuException:
            refused += 1
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            place = [f for f in frames if "site-packages" not in f.filename][-1]
            if (fault := (type(error), place.filename, place.lineno)) not in seen:
                seen.add(fault)
                print(f"seed {seed}: {place.filename}:{place.lineno}: {error!r:.150}")
        if (took := time.process_time() - start) > SLOW_SECONDS:
            print(f"seed {seed}: took {took:.1f} s")


def main(seconds, *names):
    chosen = [t for t in targets.TARGETS if t.__name__ in names or not names]
    if targets.module in chosen:
        add_compiled_seeds()
    faulthandler.enable()
    warnings.simplefilter("error")
    sys.stdout.reconfigure(line_buffering=True)
    resource.setrlimit(resource.RLIMIT_AS, (MOST_BYTES, MOST_BYTES))
    first_seed = int(os.environ.get("FIRST_SEED", 0))
    return sum(fuzz(target, float(seconds), first_seed) for target in chosen) > 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
