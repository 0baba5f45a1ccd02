"""Algorithms called on small tensors as they are, beside PyTorch's own. Needs a GPU and PyTorch.

A time is that of a batch of calls and one wait, for each call.
"""

import time
from functools import partial

import torch
from timing import describe, medians

from pycudadrv import CudaDevice
from pycudadrv import algorithms as alg

BATCH, ROUNDS = 100, 31
ROWS = {
    "sum": (alg.reduce, torch.sum),
    "square": (partial(alg.transform, op="x * x"), torch.square),
    "inclusive sum": (alg.inclusive_scan, partial(torch.cumsum, dim=0)),
    "argsort": (alg.argsort, partial(torch.argsort, stable=True)),
}


def microseconds(call):
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(BATCH):
        call()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / BATCH * 1e6


def main():
    policy = alg.ExecutionPolicy(CudaDevice(0))
    describe(policy.device, torch)
    print(f"{'us':24}{'pycudadrv':>10}{'PyTorch':>10}")
    for exponent in 10, 20:
        x = torch.rand(1 << exponent, device="cuda")
        for name, (ours, theirs) in ROWS.items():
            calls = partial(ours, policy, x), partial(theirs, x)
            for _ in range(2):  # The second time, it may have remembered its checks.
                found, wanted = torch.from_dlpack(calls[0]()), calls[1]()
                torch.testing.assert_close(found, wanted.ravel(), rtol=1e-4, atol=0)
            times = medians({call: partial(microseconds, call) for call in calls}, ROUNDS)
            print(f"{f'{name}, 2^{exponent}':24}" + "".join(f"{t:10.1f}" for t in times.values()))


if __name__ == "__main__":
    main()
