"""Host time to allocate on a stream and release it, beside the driver, cuda.core and CuPy.

The figure is the median over shuffled batches, with a synchronize between them, outside the timing.
"""

import timeit

import cupy
from cuda import core
from cuda.bindings import driver
from timing import describe, medians

from pycudadrv import CudaBuffer, CudaDevice, CudaStream

BATCH, ROUNDS = 200, 101
# Small blocks are kept for reuse, so the largest size shows the driver itself.
SIZES = (1 << 20, 8 << 20, 128 << 20)
STATEMENTS = {
    "pycudadrv, pooled": "CudaBuffer(device, SIZE, stream=stream).close()",
    "pycudadrv, pooled and dropped": "CudaBuffer(device, SIZE, stream=stream)",
    "pycudadrv, not pooled": "CudaBuffer(device, SIZE).close()",
    "cuda.bindings": "free(allocate(SIZE, raw_stream)[1], raw_stream)",
    "cuda.core": "pool.allocate(SIZE, stream=core_stream).close()",
    "CuPy's own pool": "cupy_allocate(SIZE)",
}


def main():
    device, core_device = CudaDevice(0), core.Device(0)
    describe(device, core, cupy)
    core_device.set_current()
    stream = CudaStream(device, CudaStream.FLAG_NON_BLOCKING)
    core_stream = core_device.create_stream(stream)
    names = {
        "CudaBuffer": CudaBuffer,
        "device": device,
        "stream": stream,
        "allocate": driver.cuMemAllocAsync,
        "free": driver.cuMemFreeAsync,
        "raw_stream": core_stream.handle,
        "pool": core_device.memory_resource,
        "core_stream": core_stream,
        "cupy_allocate": cupy.cuda.alloc,
    }

    def batch(timer):
        stream.synchronize()
        timer.timeit(1)  # A pool may have given its memory back at the synchronize.
        return timer.timeit(BATCH) / BATCH * 1e6

    timers = {label: timeit.Timer(code, globals=names) for label, code in STATEMENTS.items()}
    for size in SIZES:
        names["SIZE"] = size
        times = medians({label: lambda t=t: batch(t) for label, t in timers.items()}, ROUNDS)
        print(f"\n{f'{size >> 20} MiB':30}{'us':>8}{'x cuda.core':>13}")
        for label, time in times.items():
            print(f"{label:30}{time:8.2f}{time / times['cuda.core']:13.2f}")


if __name__ == "__main__":
    main()
