"""Records Nsight Compute's counts of accesses.cu, on GPU 0 of compute capability 9.0.

ncu takes long over each launch, so one runs several cases: the first once, the second `base` times,
the third `base ** 2` times. Their counts are then the digits of ncu's, in that base.
"""

import argparse
import csv
import itertools
import json
import lzma
import random
import subprocess
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from profiler import accesses
from pycudadrv import CudaDevice

BATCH = 120  # Launches.
METRICS = [
    *(
        f"l1tex__t_{what}_pipe_lsu_mem_{space}_op_{op}"
        for what in ("requests", "sectors")
        for space, ops in (("global", ("ld", "st", "atom", "red")), ("local", ("ld", "st")))
        for op in ops
    ),
    *(f"smsp__inst_executed_op_shared_{op}" for op in ("ld", "st", "atom")),
    "smsp__inst_executed_op_ldsm",
    *(f"l1tex__data_pipe_lsu_wavefronts_mem_shared_op_{op}" for op in ("ld", "st", "atom")),
]


def grouped(cases):
    """Yield each launch's base, which is above any count of one case, and its cases."""
    for kernel, group in itertools.groupby(sorted(cases), lambda case: case.kernel):
        base, most = (129, 3) if kernel.startswith(("local", "swap", "exchange")) else (33, 4)
        own, most = list(group), 1 if kernel in accesses.WHOLE else most
        random.Random(0).shuffle(own)
        yield from ((base, own[at : at + most]) for at in range(0, len(own), most))


def measure(launches):
    """Run this script under ncu, and yield each case with its metrics."""
    command = ["ncu", "--csv", "--page", "raw", "--print-units", "base", "--clock-control", "none"]
    command += ["--cache-control", "none", "--metrics", ",".join(f"{m}.sum" for m in METRICS)]
    command += [sys.executable, __file__, "--launch"]
    run = subprocess.run(command, input=json.dumps(launches), capture_output=True, text=True)
    rows = [*csv.DictReader(line for line in run.stdout.splitlines() if line.startswith('"'))][1:]
    if run.returncode or len(rows) != len(launches):
        sys.exit(f"ncu counted {len(rows)} of {len(launches)}:\n{run.stdout[:2000]}{run.stderr}")
    for (base, cases), row in zip(launches, rows, strict=True):
        left = {each: int(float(row[f"{each}.sum"].replace(",", ""))) for each in METRICS}
        for case in cases[:-1]:
            yield case, {each: n % base for each, n in left.items() if n % base}
            left = {each: n // base for each, n in left.items()}
        yield cases[-1], {each: n for each, n in left.items() if n}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, default=accesses.RECORDING)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--launch", action="store_true", help="make the launches on standard input")
    arguments, device = parser.parse_args(), CudaDevice(0)
    if device.is_simulated:
        sys.exit("the simulator cannot be its own judge; unset PYCUDADRV_BACKEND")
    if arguments.launch:
        for base, cases in json.load(sys.stdin):
            accesses.launch(device, *(accesses.Case(*case) for case in cases), base=base)
        return device.synchronize()
    launches, rows = [], []
    for seed in arguments.seeds:
        own = list(grouped(accesses.cases(seed)))
        launches += random.Random(0).sample(own, len(own))  # A run may be cut short.
    for at in range(0, len(launches), BATCH):
        rows += measure(launches[at : at + BATCH])
        text = json.dumps({"gpu": device.get_name(), "cases": sorted(rows, key=lambda r: r[0])})
        arguments.file.write_bytes(lzma.compress(text.encode()))
        print(f"{time.strftime('%X')}: {len(rows)} cases", flush=True)


if __name__ == "__main__":
    main()
