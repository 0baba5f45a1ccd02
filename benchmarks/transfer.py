"""Copies between an ordinary NumPy array and a GPU, beside the driver, CuPy and PyTorch.

Each caller copies between the same host array and the same device memory, both already touched,
and the copy is complete on return. "pinned" is the driver's copy from pinned memory: the limit.
The figure is the median of shuffled rounds. Needs 9 GiB of host memory.
"""

import os
import resource
import timeit

import cupy
import numpy as np
import torch
from cuda.bindings import driver
from timing import checked, describe, medians

from pycudadrv import Cuda, CudaBuffer, CudaDevice

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
SIZES = [KIB << shift for shift in (0, 4, 6, 8, 10, 11, 12, 13, 14, 16, 18, 20, 22)]
PEERS = ("driver", "CuPy", "PyTorch")
UPLOADS = {
    "pycudadrv": "buffer.copy_from(host)",
    "driver": "to_device(address, pointer, size); synchronize(stream)",
    "CuPy": "in_cupy.set(host); cupy_stream.synchronize()",
    "PyTorch": "in_torch.copy_(torch_host)",
    "pinned": "to_device(address, pinned_pointer, size); synchronize(stream)",
}
DOWNLOADS = {
    "pycudadrv": "buffer.copy_to(host)",
    "driver": "to_host(pointer, address, size); synchronize(stream)",
    "CuPy": "in_cupy.get(out=host)",
    "PyTorch": "torch_host.copy_(in_torch)",
    "pinned": "to_host(pinned_pointer, address, size); synchronize(stream)",
}


def scope(buffer, host, pinned):
    """The names that the statements use. All that a peer can prepare is prepared."""
    return {
        "buffer": buffer,
        "host": host,
        "size": host.nbytes,
        "address": driver.CUdeviceptr(buffer.address),
        "pointer": host.ctypes.data,
        "pinned_pointer": pinned.ctypes.data,
        "to_device": driver.cuMemcpyHtoD,
        "to_host": driver.cuMemcpyDtoH,
        "synchronize": driver.cuStreamSynchronize,
        "stream": driver.CUstream(0),
        "in_cupy": cupy.ndarray(host.shape, host.dtype, foreign(buffer)),
        "cupy_stream": cupy.cuda.Stream.null,
        "in_torch": torch.from_dlpack(cupy.ndarray(host.shape, host.dtype, foreign(buffer))),
        "torch_host": torch.from_numpy(host),
    }


def foreign(buffer):
    """By address, as the peers only borrow the memory to copy it, and queue nothing on it."""
    memory = cupy.cuda.UnownedMemory(buffer.address, buffer.get_length(), buffer)
    return cupy.cuda.MemoryPointer(memory, 0)


def verify(buffer, host, pinned):
    """Check that every statement moves the bytes."""
    names = scope(buffer, host, pinned)
    for label in UPLOADS:
        ours = pinned if label == "pinned" else host
        ours[:] = values = np.random.default_rng(len(label)).integers(1 << 31, size=host.size)
        buffer.fill_byte(0, host.nbytes)
        exec(UPLOADS[label], names)
        ours[:] = 0
        exec(DOWNLOADS[label], names)
        assert (ours == values).all() and (buffer.to_array() == values).all(), label


def measure(statements, names):
    size = names["size"]
    repeats, rounds = max(1, min(50, 4 * MIB // size)), max(3, min(31, 4 * GIB // size + 1))
    timers = {label: timeit.Timer(code, globals=names) for label, code in statements.items()}
    return medians(
        {label: lambda t=t: t.timeit(repeats) / repeats for label, t in timers.items()}, rounds
    )


def peak_mib():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def extra_memory(buffer, host):
    """Return by how many MiB the first large copies, of any layout, raise the process's peak."""
    before = peak_mib()
    for array in (host, host[::-1], host.view(host.dtype.newbyteorder())):
        buffer.copy_from(array)
        buffer.copy_to(array)
    return peak_mib() - before


def spell(size):
    return next(
        f"{size // unit} {name}"
        for unit, name in ((GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB"))
        if size >= unit
    )


def main():
    device = CudaDevice(0)
    describe(device, cupy, torch)
    print(f"{len(os.sched_getaffinity(0))} cores")
    host = np.ones(SIZES[-1] // 4, np.uint32)
    buffer = CudaBuffer.empty(device, host.shape, host.dtype)
    checked(driver.cuCtxSynchronize())
    print(f"extra host memory at {spell(host.nbytes)}: {extra_memory(buffer, host):.0f} MiB")
    pinned = np.frombuffer(Cuda.allocate_pinned_host_buffer(host.nbytes, device), host.dtype)

    def first(size):
        return (each[: size // 4] for each in (buffer, host, pinned))

    for size in (KIB, 16 * MIB):
        verify(*first(size))
    for title, statements in (("upload, us", UPLOADS), ("download, us", DOWNLOADS)):
        columns = (*statements, "GB/s", "x best peer", "of pinned")
        print(f"\n{title:13}" + "".join(f"{column:>12}" for column in columns))
        for size in SIZES:
            times = measure(statements, scope(*first(size)))
            ours, raw = times["pycudadrv"], times["driver"]
            print(
                f"{spell(size):13}"
                + "".join(f"{time * 1e6:12.1f}" for time in times.values())
                + f"{size / ours / 1e9:12.1f}{min(times[peer] for peer in PEERS) / ours:12.2f}"
                + f"{times['pinned'] / ours:12.0%}"
                + "  SLOWER THAN THE DRIVER" * (ours > max(1.1 * raw, raw + 3e-6))
            )


if __name__ == "__main__":
    main()
