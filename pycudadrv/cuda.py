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
    """Static methods that concern the whole machine: its GPUs, its driver and its pinned memory.

    Versions are `1000 * major + 10 * minor`, and 0 if `PYCUDADRV_BACKEND` chooses the simulator.
    """

    @staticmethod
    def get_device_count() -> int:
        """Return the number of devices: 0, and no error, where there is no driver."""
        return CudaDevice.get_count()

    @staticmethod
    def get_driver_version() -> int:
        """Return the newest version of CUDA that the driver supports, such as 13000 for 13.0.

        Raises:
            GpuNotSupportedException: There is no usable driver.
        """
        return CudaDevice.get_driver_version()

    @staticmethod
    def get_runtime_version() -> int:
        """Return the version of CUDA that cuda-python was built for; no runtime is used.

        Raises:
            GpuNotSupportedException: There is no usable driver.
        """
        return CudaDevice.get_runtime_version()

    @staticmethod
    def allocate_pinned_host_buffer(capacity: int, device: CudaDevice | None = None) -> memoryview:
        """Return a `memoryview` of zeroed, page-locked memory, which any GPU copies at full speed.

        `np.frombuffer` views it, and a kernel takes it or its views as arguments. It is freed when
        the last view goes.

        Args:
            capacity: The size in bytes.
            device: The device that allocates it, or None for device 0.

        Raises:
            OutOfMemoryCudaException: The host cannot pin that much.
        """
        owner, length = _owner(device), _checks.size(capacity, "capacity")
        owner._context.collect()
        # At least a byte, so that an empty array is pinned too, and a kernel takes it.
        array = pinned.allocate(owner._context, length or 1)[:length]
        array.fill(0)
        return array.data

    @staticmethod
    def register_host_memory(array: T, device: CudaDevice | None = None) -> _Registered[T]:
        """Pin an array where it lies, so that kernels take it and queued copies of it are fast.

        Registering is slow, so do it once.

        Args:
            array: A writable NumPy array or bytes-like object without gaps.
            device: The device whose kernels will use it, or None for device 0.

        Returns:
            A context manager that gives `array`. Leaving its block, or its `close()`, waits for the
            work that is queued on `device`, and unpins the array.

        Raises:
            IllegalArgumentException: The array is read-only, has gaps, or is already pinned, even
                in part.
            GpuNotSupportedException: The device cannot register memory.
        """
        return _Registered(array, _owner(device))

    allocatePinnedHostBuffer = allocate_pinned_host_buffer
    getDeviceCount = get_device_count
    getDriverVersion = get_driver_version
    getRuntimeVersion = get_runtime_version
