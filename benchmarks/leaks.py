"""Host memory, device memory and handles over a million launches and 100,000 lives of each object.

Every object is dropped, never closed, and nothing synchronizes but the library itself. The figures
are the growth from after a warm-up of a tenth as many rounds. Each kind has a process of its own.
"""

import argparse
import gc
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

import pycudadrv as drv

PTX = """.version 8.0
.target sm_75
.address_size 64
.visible .entry count(.param .u64 out) {
    .reg .u64 %out;
    ld.param.u64 %out, [out];
    cvta.to.global.u64 %out, %out;
    red.global.add.u32 [%out], 1;
    ret;
}
"""
#: The backend's methods that make a handle, and that release it. Pooled memory has no such count.
HANDLES = {
    "allocate": "free",
    "allocate_pinned": "free_pinned",
    "load_module": "unload_module",
    "create_stream": "destroy_stream",
    "create_event": "destroy_event",
    "end_capture": "destroy_graph",
    "create_linker": "destroy_linker",
    "create_array": "destroy_array",
    "create_surface": "destroy_surface",
    "create_texture": "destroy_texture",
}
GPU_ONLY = ("linker", "surface", "texture", "wrapped array", "wrapped stream")


class Foreign:
    """Stands for another library's array and stream."""

    def __init__(self, buffer, stream):
        self.__dlpack__, self.__dlpack_device__ = buffer.__dlpack__, buffer.__dlpack_device__
        self.__cuda_stream__ = stream.__cuda_stream__

    def __dlpack__(self):
        """The protocol is looked up on the class."""


def rounds(device):
    """Return, by name, a function that creates an object, uses it and drops it."""
    module, stream, host = drv.CudaModule(device, PTX), drv.CudaStream(device), np.zeros(1, "u4")
    kernel, grid = drv.CudaKernel(module, "count"), drv.CudaGrid(1, 1, stream)
    out, pooled = drv.CudaBuffer.from_array(device, host), drv.CudaBuffer(device, 4, stream)
    foreign = Foreign(out, stream)

    def graph():
        with drv.CudaGraph.capture(stream) as captured:
            kernel.launch(grid, out)
        captured.replay()

    def linker():
        drv.CudaLinker(device).add(drv.CudaJitInputType.PTX, PTX).complete()

    def texture():
        drv.CudaTexture(out)
        kernel.launch(grid, out)

    def pinned():
        out.copy_to(drv.Cuda.allocate_pinned_host_buffer(4, device), stream=stream)

    return {
        "launch": lambda: kernel.launch(grid, out),
        "buffer": lambda: kernel.launch(grid, drv.CudaBuffer(device, 4096)),
        "pooled buffer": lambda: kernel.launch(grid, drv.CudaBuffer(device, 4096, stream)),
        "large pooled buffer": lambda: kernel.launch(grid, drv.CudaBuffer(device, 5 << 20, stream)),
        "pinned buffer": pinned,
        "stream": lambda: kernel.launch(drv.CudaGrid(1, 1, drv.CudaStream(device)), pooled),
        "stream that copies": lambda: out.copy_from(host, stream=drv.CudaStream(device)),
        "event": lambda: drv.CudaEvent(device).record(stream),
        "callback": lambda: stream.add_callback(lambda: None),
        "module": lambda: drv.CudaKernel(drv.CudaModule(device, PTX), "count").launch(grid, out),
        "kernel": lambda: drv.CudaKernel(module, "count").launch(grid, out),
        "graph": graph,
        "linker": linker,
        "surface": lambda: drv.CudaSurface(device, (8, 8), np.float32),
        "texture": texture,
        "wrapped array": lambda: kernel.launch(grid, drv.CudaBuffer.wrap(foreign)),
        "wrapped stream": lambda: drv.CudaEvent(device).record(
            drv.CudaStream.wrap(device, foreign)
        ),
    }


def count_handles(device, patch=setattr):
    """Return the set of the handles that are made from now on and not yet released."""
    drv.CudaBuffer.zeros(device, 1, "u1")  # The device keeps the stream that fills it.
    settle(device)
    backend, live = device._context.backend, set()

    def watch(kind, create, destroy):
        def creating(*args):
            live.add((kind, handle := create(*args)))
            return handle

        def destroying(handle, **how):
            live.discard((kind, handle))
            destroy(handle, **how)

        return creating, destroying

    for names in HANDLES.items():
        watched = watch(names[0], *(getattr(backend, name) for name in names))
        for name, function in zip(names, watched, strict=True):
            patch(backend, name, function)
    return live


def settle(device):
    gc.collect()
    device.synchronize()
    device.synchronize()  # For what the first one's releases have dropped in turn.
    device.get_free_memory()  # This empties the cache of blocks, and trims the pool.


def measure(name, count, seconds, meeting):
    try:
        return row_of(name, count or (1_000_000 if name == "launch" else 100_000), seconds, meeting)
    except BaseException:
        meeting.abort()  # Or the other processes would wait for ever.
        raise


def row_of(name, count, seconds, meeting):
    device = drv.CudaDevice(0)
    live, once = count_handles(device), rounds(device)[name]

    def run(count, seconds):
        done, most, start = 0, 0, time.monotonic()
        while done < count and time.monotonic() < start + seconds:
            for _ in range(100):
                once()
            done, most = done + 100, max(most, len(live))
        took = time.monotonic() - start
        settle(device)
        meeting.wait()
        resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        state = resident, -device.get_free_memory(), len(live), len(gc.get_objects())
        meeting.wait()
        return done, most, took, state

    before = run(count // 10, seconds / 10)[-1]
    done, most, took, after = run(count, seconds)
    host, on_device, handles, objects = (b - a for a, b in zip(before, after, strict=True))
    return (
        f"{name:20}{done:>10,}{host / 1024:>10.0f}{on_device / 1024:>12.0f}{handles:>9}{most:>9}"
        f"{objects:>9}{took:>9.1f}"
    )


def main():
    names = list(rounds(drv.CudaDevice.simulated()))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", metavar="kind", help=f"any of: {', '.join(names)}")
    parser.add_argument("--rounds", type=int, help="more tell a leak from a cache that fills once")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="stop a kind early")
    parser.add_argument(
        "--together", action="store_true", help="all at once; each row has the device's total"
    )
    options = parser.parse_args()
    if unknown := set(options.kinds) - set(names):
        parser.error(f"there is no kind {unknown.pop()!r}")
    print(f"{drv.CudaDevice(0).get_name()}, driver for CUDA {drv.Cuda.get_driver_version()}")
    print(f"{'':20}    rounds  host KiB  device KiB  handles  at most  objects  seconds")
    spawn = multiprocessing.get_context("spawn")
    kinds = options.kinds or names
    jobs = len(kinds) if options.together else 1
    with (
        spawn.Manager() as manager,
        ProcessPoolExecutor(jobs, spawn, max_tasks_per_child=1) as pool,
    ):
        meeting = manager.Barrier(jobs)
        job = partial(measure, count=options.rounds, seconds=options.seconds, meeting=meeting)
        for row in pool.map(job, kinds):
            print(row, flush=True)


if __name__ == "__main__":
    main()
