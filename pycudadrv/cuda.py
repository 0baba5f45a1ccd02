"""`Cuda`: what is known of the machine as a whole."""

from __future__ import annotations

from . import _checks
from ._memory import pinned
from .device import CudaDevice


class Cuda:
    """Static queries. Versions are 1000 * major + 10 * minor, and 0 under the simulator."""

    @staticmethod
    def get_device_count() -> int:
        """Return the number of devices: 0, and no error, where there is no driver."""
        return CudaDevice.get_count()

    @staticmethod
    def get_driver_version() -> int:
        """Return the newest version of CUDA that the driver supports."""
        return CudaDevice.get_driver_version()

    @staticmethod
    def get_runtime_version() -> int:
        """Return the version of CUDA that cuda-python was built for; no runtime is used."""
        return CudaDevice.get_runtime_version()

    @staticmethod
    def allocate_pinned_host_buffer(capacity: int, device: CudaDevice | None = None) -> memoryview:
        """Return `capacity` zero bytes of page-locked memory, which any GPU copies at full speed.

        `np.frombuffer` views it. It is freed when the last view goes. `device`, by default
        device 0, is the one that allocates it.
        """
        owner = CudaDevice(0) if device is None else _checks.instance(device, CudaDevice, "device")
        length = _checks.size(capacity, "capacity")
        owner._context.collect()
        array = pinned.allocate(owner._context, length)
        array.fill(0)
        return array.data

    allocatePinnedHostBuffer = allocate_pinned_host_buffer
    getDeviceCount = get_device_count
    getDriverVersion = get_driver_version
    getRuntimeVersion = get_runtime_version
