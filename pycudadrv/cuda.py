"""`Cuda`: what is known of the machine as a whole."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from . import _checks, _pinned
from ._backend import loader
from .errors import IllegalArgumentException

if TYPE_CHECKING:
    from .device import CudaDevice

_STRICTNESS = {"": None, "gpu": None, "sim": False, "sim-strict": True}


def _simulation() -> bool | None:
    """Return None for real GPUs, or whether PYCUDADRV_BACKEND asks for the strict simulator."""
    name = os.environ.get("PYCUDADRV_BACKEND", "")
    if name not in _STRICTNESS:
        raise IllegalArgumentException(
            f"PYCUDADRV_BACKEND is {name!r}; set it to gpu, sim or sim-strict, or unset it"
        )
    return _STRICTNESS[name]


def _launches_wait() -> bool:
    value = os.environ.get("PYCUDADRV_SYNC", "")
    if value not in ("", "0", "1"):
        raise IllegalArgumentException(
            f"PYCUDADRV_SYNC is {value!r}; set it to 1 or 0, or unset it"
        )
    return value == "1"


class Cuda:
    """Static queries. Versions are 1000 * major + 10 * minor, and 0 under the simulator."""

    @staticmethod
    def get_device_count() -> int:
        """Return the number of devices: 0, and no error, where there is no driver."""
        return loader.device_count() if _simulation() is None else 1

    @staticmethod
    def get_driver_version() -> int:
        """Return the newest version of CUDA that the driver supports."""
        return loader.driver_version() if _simulation() is None else 0

    @staticmethod
    def get_runtime_version() -> int:
        """Return the version of CUDA that cuda-python was built for; no runtime is used."""
        return loader.bindings_version() if _simulation() is None else 0

    @staticmethod
    def allocate_pinned_host_buffer(capacity: int, device: CudaDevice | None = None) -> memoryview:
        """Return `capacity` zero bytes of page-locked memory, which any GPU copies at full speed.

        `np.frombuffer` views it. It is freed when the last view goes. `device`, by default
        device 0, is the one that allocates it.
        """
        from .device import CudaDevice  # That module needs this one.

        owner = CudaDevice(0) if device is None else _checks.instance(device, CudaDevice, "device")
        length = _checks.size(capacity, "capacity")
        owner._context.collect()
        array = _pinned.allocate(owner._context, length)
        array.fill(0)
        return array.data

    allocatePinnedHostBuffer = allocate_pinned_host_buffer
    getDeviceCount = get_device_count
    getDriverVersion = get_driver_version
    getRuntimeVersion = get_runtime_version
