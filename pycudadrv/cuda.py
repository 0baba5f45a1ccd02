"""`Cuda`: what is known of the machine as a whole."""

from __future__ import annotations

from typing import Any, Generic, TypeVar

from . import _checks
from ._bases import Unique
from ._memory import mapped, pinned
from .device import CudaDevice

T = TypeVar("T")


class _Registered(Unique, Generic[T]):
    """Host memory that stays pinned until this is closed or collected."""

    def __init__(self, array: T, device: CudaDevice) -> None:
        self._array: Any = array
        self._memory = mapped.register(device._context, array, self)

    def __enter__(self) -> T:
        self._memory.check()
        return self._array  # type: ignore[no-any-return]

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Wait for queued work, and unpin the memory. Closing twice is harmless."""
        self._memory.close()
        self._array = None


def _owner(device: CudaDevice | None) -> CudaDevice:
    return CudaDevice(0) if device is None else _checks.instance(device, CudaDevice, "device")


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

        `np.frombuffer` views it, and a kernel takes it or its views as arguments. It is freed when
        the last view goes. `device`, by default device 0, is the one that allocates it.
        """
        owner, length = _owner(device), _checks.size(capacity, "capacity")
        owner._context.collect()
        # At least a byte, so that an empty array is pinned too, and a kernel takes it.
        array = pinned.allocate(owner._context, length or 1)[:length]
        array.fill(0)
        return array.data

    @staticmethod
    def register_host_memory(array: T, device: CudaDevice | None = None) -> _Registered[T]:
        """Pin an array where it lies, for a `with` block, so that kernels take it as an argument.

        Leaving the block waits for the work that is queued on `device`, by default device 0.
        """
        return _Registered(array, _owner(device))

    allocatePinnedHostBuffer = allocate_pinned_host_buffer
    getDeviceCount = get_device_count
    getDriverVersion = get_driver_version
    getRuntimeVersion = get_runtime_version
