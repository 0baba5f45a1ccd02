"""What the benchmarks share."""

import random
import statistics

import pycudadrv


def medians(timers, rounds):
    """Return the median of what each function returns.

    They take turns, in a shuffled order, so that drift in the machine's speed reaches all alike.
    """
    samples, order = {label: [] for label in timers}, random.Random(0)
    for _ in range(rounds):
        for label in order.sample(list(timers), len(timers)):
            samples[label].append(timers[label]())
    return {label: statistics.median(times) for label, times in samples.items()}


def checked(result):
    """Return the value of a call to cuda.bindings, which must have succeeded."""
    assert not result[0], result[0]
    return result[-1]


def describe(device, *peers):
    versions = "".join(f", {peer.__name__} {peer.__version__}" for peer in peers)
    print(f"{device.get_name()}, driver for CUDA {pycudadrv.Cuda.get_driver_version()}{versions}")
