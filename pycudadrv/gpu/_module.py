"""`Module`: loaded code, with its kernels and global variables."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .. import CudaBuffer, CudaModule, IllegalArgumentException
from .._common.arguments import instance
from ._kernel import K, implement
from ._structs import S, StructType
from ._typed import (
    GpuByteArray,
    GpuByteVbl,
    GpuDoubleArray,
    GpuDoubleVbl,
    GpuFloatArray,
    GpuFloatVbl,
    GpuIntArray,
    GpuIntVbl,
    GpuLongArray,
    GpuLongVbl,
    GpuShortArray,
    GpuShortVbl,
    GpuStructArray,
    GpuStructVbl,
)
from ._variables import Source


class Module:
    """Comes from `Gpu.get_module`.

    The variables mirror its `__device__` and `__constant__` ones. A single value must be of the
    variable's size; an array may cover only its start.
    """

    def __init__(self, module: CudaModule) -> None:
        self._module = instance(module, CudaModule, "module")

    def get_kernel(self, interface: type[K], name: str | None = None) -> K:
        """Return an instance of `interface` whose one method launches the kernel.

        The kernel has the method's name, unless `name` gives another, such as `"ns::fill<int>"`.
        """
        return implement(interface, self._module, name)

    def _find(self, name: str) -> Source:
        def checked(shape: tuple[int, ...], dtype: np.dtype[Any]) -> CudaBuffer:
            variable = self._module.get_global(name)
            size, wanted = variable.get_length(), math.prod(shape) * dtype.itemsize
            if wanted > size or size % dtype.itemsize or (not shape and wanted < size):
                raise IllegalArgumentException(
                    f"{name} has {size} bytes, which does not suit {math.prod(shape)} of "
                    f"{dtype.itemsize}; use the type and length that the module declares"
                )
            return variable

        return checked

    def get_byte_vbl(self, name: str) -> GpuByteVbl:
        return GpuByteVbl._create(self._find(name))

    def get_short_vbl(self, name: str) -> GpuShortVbl:
        return GpuShortVbl._create(self._find(name))

    def get_int_vbl(self, name: str) -> GpuIntVbl:
        return GpuIntVbl._create(self._find(name))

    def get_long_vbl(self, name: str) -> GpuLongVbl:
        return GpuLongVbl._create(self._find(name))

    def get_float_vbl(self, name: str) -> GpuFloatVbl:
        return GpuFloatVbl._create(self._find(name))

    def get_double_vbl(self, name: str) -> GpuDoubleVbl:
        return GpuDoubleVbl._create(self._find(name))

    def get_byte_array(self, name: str, length: int, cpu_length: int | None = None) -> GpuByteArray:
        return GpuByteArray._create(self._find(name), length, cpu_length)

    def get_short_array(
        self, name: str, length: int, cpu_length: int | None = None
    ) -> GpuShortArray:
        return GpuShortArray._create(self._find(name), length, cpu_length)

    def get_int_array(self, name: str, length: int, cpu_length: int | None = None) -> GpuIntArray:
        return GpuIntArray._create(self._find(name), length, cpu_length)

    def get_long_array(self, name: str, length: int, cpu_length: int | None = None) -> GpuLongArray:
        return GpuLongArray._create(self._find(name), length, cpu_length)

    def get_float_array(
        self, name: str, length: int, cpu_length: int | None = None
    ) -> GpuFloatArray:
        return GpuFloatArray._create(self._find(name), length, cpu_length)

    def get_double_array(
        self, name: str, length: int, cpu_length: int | None = None
    ) -> GpuDoubleArray:
        return GpuDoubleArray._create(self._find(name), length, cpu_length)

    def get_struct_vbl(self, name: str, type: StructType[S]) -> GpuStructVbl[S]:
        """`type` is a structured dtype, a `ctypes.Structure` or a `Struct` subclass."""
        return GpuStructVbl._create(self._find(name), struct=type)

    def get_struct_array(
        self, name: str, type: StructType[S], length: int, cpu_length: int | None = None
    ) -> GpuStructArray[S]:
        return GpuStructArray._create(self._find(name), length, cpu_length, struct=type)

    def __repr__(self) -> str:
        return f"Module({self._module})"

    getKernel = get_kernel
    getByteVbl = get_byte_vbl
    getShortVbl = get_short_vbl
    getIntVbl = get_int_vbl
    getLongVbl = get_long_vbl
    getFloatVbl = get_float_vbl
    getDoubleVbl = get_double_vbl
    getByteArray = get_byte_array
    getShortArray = get_short_array
    getIntArray = get_int_array
    getLongArray = get_long_array
    getFloatArray = get_float_array
    getDoubleArray = get_double_array
    getStructVbl = get_struct_vbl
    getStructArray = get_struct_array
