"""Checks of a device."""

from .. import CudaDevice, GpuNotSupportedException
from .._checks import instance


def require_real_times(device: object, action: str = "tune") -> None:
    if instance(device, CudaDevice, "device").is_simulated:
        raise GpuNotSupportedException(
            f"the simulator's times say nothing of a GPU's, so it cannot {action}; use a GPU"
        )
