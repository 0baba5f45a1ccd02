"""Copies between an ordinary NumPy array and a GPU, beside the driver, CuPy and PyTorch.

Each caller copies between the same host array and the same device memory, both already touched,
and the copy is complete on return. "pinned" is the driver's copy from pinned memory: the limit.
Later tables time one copy after an idle pause, the calls that also make their result, and host
arrays of other layouts, which the peers must have NumPy pack.
The figure is the median of shuffled rounds. Needs twice the largest size in host memory, and 1 GiB.
"""

import argparse
import os
import resource
import time
import timeit

import cupy
import numpy as np
import torch
from cuda.bindings import driver
from timing import checked, describe, medians

from pycudadrv import Cuda, CudaBuffer, CudaDevice

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
SIZES = [n * KIB for n in (1, 16, 64, 256)] + [n * MIB for n in (1, 2, 4, 8, 16, 24, 64, 256)]
SIZES += [GIB, 4 * GIB]
PAUSE_SECONDS = 0.01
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
NEW_UPLOADS = {
    "pycudadrv": "new = CudaBuffer.from_array(buffer.device, host)",
    "CuPy": "new = cupy.asarray(host); cupy_stream.synchronize()",
    "PyTorch": "new = torch_host.cuda()",
}
NEW_DOWNLOADS = {
    "pycudadrv": "new = buffer.to_array()",
    "CuPy": "new = in_cupy.get()",
    "PyTorch": "new = in_torch.cpu()",
}
LAYOUTS = {
    "reversed": lambda host: host[::-1],
    "every other": lambda host: host[::2],
    "half of each row": lambda host: host.reshape(-1, 2000)[:, :1000],
    "transposed": lambda host: host.reshape(-1, 2000).T,
    "BGR to RGB": lambda host: host.view(np.uint8).reshape(-1, 4)[:, 2::-1],
    "byte-swapped": lambda host: host.view(host.dtype.newbyteorder()),
}
LAYOUT_COPIES = {
    "upload": "buffer.copy_from(host)",
    "CuPy's": "in_cupy.set(np.ascontiguousarray(host, buffer.dtype)); cupy_stream.synchronize()",
    "download": "buffer.copy_to(host)",
    "CuPy's ": "host[...] = in_cupy.get(out=packed)",
}


def scope(buffer, host, pinned):
    """The names that the statements use. All that a peer can prepare is prepared."""
    return {
        "CudaBuffer": CudaBuffer,
        "cupy": cupy,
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
    for label in NEW_UPLOADS:
        for code in (NEW_UPLOADS[label], NEW_DOWNLOADS[label]):
            host[:] = values
            exec(code, names)
            assert (on_host(names.pop("new")) == values).all(), code


def on_host(array):
    if isinstance(array, CudaBuffer):
        return array.to_array()
    return array.cpu().numpy() if isinstance(array, torch.Tensor) else cupy.asnumpy(array)


def measure(statements, names, pause):
    size = names["size"]
    repeats, rounds = max(1, min(50, 4 * MIB // size)), max(3, min(31, 4 * GIB // size + 1))
    if pause or "pinned" not in statements:
        rounds = min(rounds, 11, max(3, GIB // size))

    def timer(code):
        timed = timeit.Timer(code, lambda: pause and time.sleep(pause), globals=names)
        return lambda: timed.timeit(repeats) / repeats

    return medians({label: timer(code) for label, code in statements.items()}, rounds)


def table(title, statements, scopes, pause=0):
    has_limit = "pinned" in statements
    columns = (*statements, "GB/s", "x best peer", *["of pinned"] * has_limit)
    print(f"\n{title}, us\n{'':9}" + "".join(f"{column:>12}" for column in columns))
    for names in scopes:
        times, size = measure(statements, names, pause), names["size"]
        ours, best = times["pycudadrv"], min(times[peer] for peer in PEERS if peer in times)
        line = f"{spell(size):9}" + "".join(f"{each * 1e6:12.1f}" for each in times.values())
        line += f"{size / ours / 1e9:12.1f}{best / ours:12.2f}"
        if has_limit:
            raw = times["driver"]
            line += f"{times['pinned'] / ours:12.0%}"
            line += "  SLOWER THAN THE DRIVER" * (ours > max(1.1 * raw, raw + 3e-6))
        print(line)


def layouts(device, size):
    whole = np.random.default_rng(0).integers(1 << 31, size=size // 8000 * 2000, dtype=np.uint32)
    print(f"\nviews of {spell(size)}, us\n{'':18}" + "".join(f"{c:>12}" for c in LAYOUT_COPIES))
    for label, view in LAYOUTS.items():
        buffer = CudaBuffer.from_array(device, host := view(whole))
        buffer.copy_to(target := view(np.zeros_like(whole)))
        packed = buffer.to_array()
        assert (packed == host).all() and (target == host).all(), label
        names = {"np": np, "buffer": buffer, "host": host, "packed": packed, "size": size}
        names["in_cupy"] = cupy.ndarray(packed.shape, packed.dtype, foreign(buffer))
        names["cupy_stream"] = cupy.cuda.Stream.null
        times = measure(LAYOUT_COPIES, names, 0)
        print(f"{label:18}" + "".join(f"{times[c] * 1e6:12.0f}" for c in LAYOUT_COPIES))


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
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--largest", type=int, choices=(1, 4), default=4, help="size, in GiB")
    sizes = [size for size in SIZES if size <= parser.parse_args().largest * GIB]
    device = CudaDevice(0)
    describe(device, cupy, torch)
    print(f"{len(os.sched_getaffinity(0))} cores")
    host = np.ones(sizes[-1] // 4, np.uint32)
    buffer = CudaBuffer.empty(device, host.shape, host.dtype)
    checked(driver.cuCtxSynchronize())
    print(f"extra host memory at {spell(host.nbytes)}: {extra_memory(buffer, host):.0f} MiB")
    pinned = np.frombuffer(Cuda.allocate_pinned_host_buffer(host.nbytes, device), host.dtype)

    def first(size):
        return (each[: size // 4] for each in (buffer, host, pinned))

    for size in (KIB, 16 * MIB):
        verify(*first(size))

    def scopes(sizes):
        return (scope(*first(size)) for size in sizes)

    table("upload", UPLOADS, scopes(sizes))
    table("download", DOWNLOADS, scopes(sizes))
    table("one upload after a pause", UPLOADS, scopes((4 * MIB, 16 * MIB)), PAUSE_SECONDS)
    table("one download after a pause", DOWNLOADS, scopes((4 * MIB, 16 * MIB)), PAUSE_SECONDS)
    table("upload to a new array", NEW_UPLOADS, scopes((4 * MIB, 16 * MIB, 256 * MIB)))
    table("download to a new array", NEW_DOWNLOADS, scopes((4 * MIB, 16 * MIB, 256 * MIB)))
    for size in (16 * MIB, 256 * MIB):
        layouts(device, size)


if __name__ == "__main__":
    main()
