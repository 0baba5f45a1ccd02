"""Merges and narrow sums, with no peers, to compare two versions in seconds. Needs a GPU.

Each time is the median of single calls, with their waits. Every result is checked.
"""

import time
from functools import partial

import numpy as np
from timing import describe, medians

from pycudadrv import CudaBuffer, CudaDevice, CudaStream
from pycudadrv import algorithms as alg

# The exponent of the size, and rounds.
SIZES = [(20, 201), (22, 101), (27, 15)]
SCATTER = "unsigned long long h = x * 0x9E3779B97F4A7C15; h = (h ^ h >> 31) * 0xBF58476D1CE4E5B9;"
# Only "a < b" and "a > b" go to the radix sort.
BY_MERGING = "b > a"


def drawn(policy, count, dtype, expression="h >> 40"):
    array = CudaBuffer.empty(policy.device, count, dtype, policy.stream)
    alg.for_each_index(policy, 0, count, 1, f"{SCATTER} d[x] = {expression}", values={"d": array})
    return array


def assert_sorted(policy, keys):
    falls = alg.transform_reduce(policy, keys[:-1], "a + b", "a > b", other=keys[1:])
    assert falls.item() == 0


def sorting(policy, count, dtype, by_key=False):
    """Like each row, return the call, what to do before it, and the check of its result."""
    fresh, keys = (drawn(policy, count, dtype) for _ in range(2))
    call = partial(alg.sort, policy, keys, BY_MERGING)
    if by_key:
        call = partial(alg.sort_by_key, policy, keys, drawn(policy, count, np.int32), BY_MERGING)
    refresh = partial(keys.copy_from, fresh, stream=policy.stream)
    return call, refresh, lambda _: assert_sorted(policy, keys)


def merging(policy, count):
    sides = [drawn(policy, count // 2, np.float32, f"h >> {bits} & 0xffffff") for bits in (40, 16)]
    for side in sides:
        alg.sort(policy, side, BY_MERGING)
    return partial(alg.merge, policy, *sides), None, partial(assert_sorted, policy)


def summing(policy, count, algorithm, element, dtype):
    data = drawn(policy, count, element)

    def check(result):
        assert result[-1].item() == data.to_array().sum(dtype=result.dtype)

    return partial(algorithm, policy, data, dtype=dtype), None, check


ROWS = {
    "merge sort, float32": (sorting, np.float32),
    "merge sort, float64": (sorting, np.float64),
    "merge sort by key": (sorting, np.float32, True),
    "merge, float32": (merging,),
    "sum, uint8": (summing, alg.reduce, np.uint8, None),
    "sum, uint8 in uint8": (summing, alg.reduce, np.uint8, np.uint8),
    "sum, int16": (summing, alg.reduce, np.int16, None),
    "scan, uint8 in uint8": (summing, alg.inclusive_scan, np.uint8, np.uint8),
}


def microseconds(stream, call, prepare):
    if prepare:
        prepare()
    stream.synchronize()
    start = time.perf_counter()
    call()
    stream.synchronize()
    return (time.perf_counter() - start) * 1e6


def main():
    device = CudaDevice(0)
    policy = alg.ExecutionPolicy(device, stream := CudaStream(device))
    describe(device)
    print(f"{'us':24}" + "".join(f"{f'2^{exponent}':>10}" for exponent, _ in SIZES))
    for name, (row, *arguments) in ROWS.items():
        line = f"{name:24}"
        for exponent, rounds in SIZES:
            call, prepare, check = row(policy, 1 << exponent, *arguments)
            check(call())
            timer = partial(microseconds, stream, call, prepare)
            line += f"{medians({name: timer}, rounds)[name]:10.1f}"
        print(line)


if __name__ == "__main__":
    main()
