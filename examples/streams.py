"""Overlap uploads, kernels and downloads on several streams, and time that with events."""

from pathlib import Path

import numpy as np

from pycudadrv import (
    Cuda,
    CudaBuffer,
    CudaDevice,
    CudaEvent,
    CudaGrid,
    CudaKernel,
    CudaModule,
    CudaStream,
)

PTX = Path(__file__).parent / "kernels" / "saxpy.ptx"
PARTS, BLOCK = 16, 256


def triple(saxpy: CudaKernel, host: np.ndarray, streams: list[CudaStream]) -> float:
    """Send each row of `host` through the device, and return the milliseconds that took."""
    device, n = streams[0].device, host.shape[1]
    data = CudaBuffer.empty(device, host.shape, host.dtype)
    start, ends = CudaEvent(device), [CudaEvent(device) for _ in streams]
    start.record(streams[0])
    for index, row in enumerate(host):
        stream, part = streams[index % len(streams)], data[index : index + 1]
        part.copy_from(row, stream=stream)
        saxpy.launch(CudaGrid(n // BLOCK, BLOCK, stream), n, 2.0, part, part)
        part.copy_to(row, stream=stream)
    for end, stream in zip(ends, streams, strict=True):
        end.record(stream)
    device.synchronize()
    return max(end.elapsed_time_since(start) for end in ends)


def main() -> None:
    device = CudaDevice(0) if Cuda.get_device_count() else CudaDevice.simulated()
    if device.is_simulated:
        print("Running on the CPU simulator: the times say nothing about a GPU.")
    saxpy = CudaKernel(CudaModule(device, PTX), "saxpy")
    n = 1 << (10 if device.is_simulated else 22)
    # The copy engines read and write pinned memory directly.
    pinned = Cuda.allocate_pinned_host_buffer(4 * PARTS * n, device)
    host = np.frombuffer(pinned, np.float32).reshape(PARTS, n)
    for count in (1, 4):
        streams = [CudaStream(device, CudaStream.FLAG_NON_BLOCKING) for _ in range(count)]
        triple(saxpy, host, streams)  # The first use of anything is slow.
        host[:] = np.arange(n)
        milliseconds = triple(saxpy, host, streams)
        assert (host == 3 * np.arange(n)).all()
        print(f"{count} stream(s): {milliseconds:.2f} ms, and the result matches NumPy")


if __name__ == "__main__":
    main()
