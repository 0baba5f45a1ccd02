"""`CacheConfig`, under the driver's names."""

from __future__ import annotations

import enum

from .. import CudaDevice
from .._checks import instance, integer


class CacheConfig(enum.Enum):
    """How to divide on-chip memory between the L1 cache and shared memory.

    It is a preference, for `Gpu.set_cache_config` and `Kernel.set_cache_config`.
    """

    CU_FUNC_CACHE_PREFER_NONE = 0
    CU_FUNC_CACHE_PREFER_SHARED = 1
    CU_FUNC_CACHE_PREFER_L1 = 2
    CU_FUNC_CACHE_PREFER_EQUAL = 3

    @classmethod
    def of(cls, value: int) -> CacheConfig:
        """Return the member whose number is `value`. Raises `IndexError` unless that is 0 to 3."""
        if not 0 <= integer(value, "value") < len(cls):
            raise IndexError(f"there is no CacheConfig {value}; give 0 to {len(cls) - 1}")
        return cls(value)


def for_binding(config: CacheConfig) -> CudaDevice.CacheConfig:
    if isinstance(config, CudaDevice.CacheConfig):  # Refusing a namesake would only puzzle.
        return config
    return CudaDevice.CacheConfig(instance(config, CacheConfig, "config").value)
