"""Records every case's outputs on GPU 0, which needs compute capability 9.0."""

import argparse
import multiprocessing
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from differential import recording
from differential.catalogue import SUITES
from pycudadrv import Cuda, CudaDevice, FatalCudaException, GpuException

WORKERS = 8
PATIENCE = 90  # Seconds for one batch, after which a kernel is taken to hang.


def run_batch(suite, indices):
    """Return the outputs or error of each case, stopping at a fault, which ruins the process."""
    device, outcomes = CudaDevice(0), {}
    for index in indices:
        try:
            outcomes[index] = SUITES[suite][index].run(device)
        except GpuException as error:
            outcomes[index] = f"{type(error).__name__}: {error}"
            if isinstance(error, FatalCudaException):
                break
    return outcomes


def run_suite(suite):
    outcomes = {}
    while waiting := [i for i in range(len(SUITES[suite])) if i not in outcomes]:
        batches = [waiting[i::WORKERS] for i in range(min(WORKERS, len(waiting)))]
        with multiprocessing.get_context("spawn").Pool(WORKERS, maxtasksperchild=1) as pool:
            jobs = [pool.apply_async(run_batch, (suite, batch)) for batch in batches]
            for batch, job in zip(batches, jobs, strict=True):
                try:
                    outcomes |= job.get(PATIENCE)
                except multiprocessing.TimeoutError:
                    outcomes |= dict.fromkeys(batch, "its batch hung or crashed")
    return [(case, outcomes[i]) for i, case in enumerate(SUITES[suite])]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=recording.FOLDER)
    parser.add_argument("--only", choices=SUITES, help="record one suite")
    arguments = parser.parse_args()
    device = CudaDevice(0)
    if device.is_simulated:
        sys.exit("the simulator cannot be its own judge; unset PYCUDADRV_BACKEND")
    origin = {"gpu": device.get_name(), "driver": Cuda.get_driver_version()}
    arguments.folder.mkdir(parents=True, exist_ok=True)
    failures = 0
    for suite in [arguments.only] if arguments.only else SUITES:
        outputs = {}
        for case, outcome in run_suite(suite):
            if isinstance(outcome, bytes):
                outputs[case.name] = case.fingerprint(), outcome
            else:
                failures += 1
                print(f"{case.name}: {outcome}", file=sys.stderr)
        path = arguments.folder / f"{suite}.xz"
        recording.save(path, origin, outputs)
        print(f"{path}: {len(outputs)} cases, {path.stat().st_size} bytes, from {origin}")
    return f"{failures} cases were not recorded" if failures else 0


if __name__ == "__main__":
    sys.exit(main())
