"""Records Nsight Compute's counts of accesses.cu, on GPU 0 of compute capability 9.0."""

import argparse
import csv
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

BATCH = 400
METRICS = [
    *(
        f"l1tex__t_{what}_pipe_lsu_mem_{space}_op_{op}"
        for what in ("requests", "sectors")
        for space, ops in (("global", ("ld", "st", "atom", "red")), ("local", ("ld", "st")))
        for op in ops
    ),
    *(f"smsp__inst_executed_op_shared_{op}" for op in ("ld", "st", "atom")),
    *(f"smsp__inst_executed_op_{op}" for op in ("ldgsts", "ldsm", "stsm", "generic_ld")),
    *(f"l1tex__data_pipe_lsu_wavefronts_mem_shared_op_{op}" for op in ("ld", "st", "atom")),
    "l1tex__data_pipe_lsu_wavefronts_mem_shared",
]


def measure(batch, metrics):
    """Run this script under ncu, and return the metrics of each case."""
    command = ["ncu", "--csv", "--page", "raw", "--print-units", "base", "--clock-control", "none"]
    command += ["--metrics", ",".join(f"{each}.sum" for each in metrics)]
    command += [sys.executable, __file__, "--launch"]
    run = subprocess.run(command, input=json.dumps(batch), capture_output=True, text=True)
    rows = [*csv.DictReader(line for line in run.stdout.splitlines() if line.startswith('"'))][1:]
    if run.returncode or len(rows) != len(batch):
        sys.exit(f"ncu counted {len(rows)} of {len(batch)}:\n{run.stdout[:2000]}{run.stderr}")
    return [
        {each: n for each in metrics if (n := int(float(row[f"{each}.sum"].replace(",", ""))))}
        for row in rows
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, default=accesses.RECORDING)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--launch", action="store_true", help="launch the cases on standard input")
    arguments, device = parser.parse_args(), CudaDevice(0)
    if device.is_simulated:
        sys.exit("the simulator cannot be its own judge; unset PYCUDADRV_BACKEND")
    if arguments.launch:
        for case in json.load(sys.stdin):
            accesses.launch(device, accesses.Case(*case))
        return device.synchronize()
    known = subprocess.check_output(["ncu", "--query-metrics"], text=True).split()
    print("unknown", set(METRICS) - set(known), flush=True)
    metrics = [each for each in METRICS if each in known]
    cases, rows = [case for seed in arguments.seeds for case in accesses.cases(seed)], []
    random.Random(0).shuffle(cases)  # So that a run which is cut short has some of each kind.
    start = time.time()
    while batch := cases[len(rows) :][: BATCH if rows else 100]:
        rows += zip(batch, measure(batch, metrics), strict=True)
        text = json.dumps({"gpu": device.get_name(), "cases": sorted(rows, key=lambda r: r[0])})
        arguments.file.write_bytes(lzma.compress(text.encode()))
        print(f"{len(rows)} of {len(cases)} cases", time.time() - start, flush=True)


if __name__ == "__main__":
    main()
