"""`Module`: loaded code, with its kernels and global variables."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .. import CudaBuffer, CudaModule, IllegalArgumentException
from .._checks import instance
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


def _check_type(variable: CudaBuffer, name: str, dtype: np.dtype[Any]) -> None:
    if dtype.kind == "V" and dtype.names is None:  # A `Struct` subclass lays out its own bytes.
        return
    try:
        declared = variable.view().dtype
    except IllegalArgumentException:  # The type is not known.
        return
    assert declared is not None
    # Java has no unsigned types, and here no booleans, so signed integers stand for both.
    if dtype.kind == "i" and declared.kind in "bu" and declared.itemsize == dtype.itemsize:
        return
    try:
        variable.copy_to(np.empty(0, dtype))  # It moves nothing, and is checked as any copy is.
    except IllegalArgumentException as error:
        raise IllegalArgumentException(
            f"{name} is declared as {declared}, which does not suit {dtype}; use the type that "
            "the module declares"
        ) from error


class Module:
    """Loaded code, with its kernels and its variables. It comes from `Gpu.get_module`.

        module = gpu.get_module("scale.ptx")
        kernel, count = module.get_kernel(Scale), module.get_int_vbl("count")

    The methods that return a variable mirror a `__device__` or `__constant__` one, named by its
    symbol or its C++ name. They copy nothing: `item` starts as zeros, whatever the device holds.
    Lengths count elements, and a `cpu_length` of None means `length`.

    They raise `NotFoundCudaException` if there is no such variable, and `IllegalArgumentException`
    if its size or its declared type does not suit. A single value must have exactly that size; an
    array may cover only its start. Integers may have either sign. Where the type is not known, an
    `int` passes for a `float`.

    Args:
        module: The `CudaModule` that holds the code.
    """

    def __init__(self, module: CudaModule) -> None:
        self._module = instance(module, CudaModule, "module")

    def get_kernel(self, interface: type[K], name: str | None = None) -> K:
        """Return an instance of an interface, whose one method launches a kernel and waits for it.

        Args:
            interface: A subclass of `Kernel` with one annotated method.
            name: The kernel's name, such as `"ns::fill<int>"`, or None for the method's.

        Raises:
            NotFoundCudaException: The module has no such kernel.
            IllegalArgumentException: The annotations do not suit the kernel's parameters, the
                interface does not have exactly one method, or the name fits several kernels.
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
            _check_type(variable, name, dtype)
            return variable

        return checked

    def get_byte_vbl(self, name: str) -> GpuByteVbl:
        """Mirror the module's variable `name`, which is one int8."""
        return GpuByteVbl._create(self._find(name))

    def get_short_vbl(self, name: str) -> GpuShortVbl:
        """Mirror the module's variable `name`, which is one int16."""
        return GpuShortVbl._create(self._find(name))

    def get_int_vbl(self, name: str) -> GpuIntVbl:
        """Mirror the module's variable `name`, which is one int32."""
        return GpuIntVbl._create(self._find(name))

    def get_long_vbl(self, name: str) -> GpuLongVbl:
        """Mirror the module's variable `name`, which is one int64."""
        return GpuLongVbl._create(self._find(name))

    def get_float_vbl(self, name: str) -> GpuFloatVbl:
        """Mirror the module's variable `name`, which is one float32."""
        return GpuFloatVbl._create(self._find(name))

    def get_double_vbl(self, name: str) -> GpuDoubleVbl:
        """Mirror the module's variable `name`, which is one float64."""
        return GpuDoubleVbl._create(self._find(name))

    def get_byte_array(self, name: str, length: int, cpu_length: int | None = None) -> GpuByteArray:
        """Mirror the first `length` int8 elements of `name`. `item` has `cpu_length`."""
        return GpuByteArray._create(self._find(name), length, cpu_length)

    def get_short_array(
        self, name: str, length: int, cpu_length: int | None = None
    ) -> GpuShortArray:
        """Mirror the first `length` int16 elements of `name`. `item` has `cpu_length`."""
        return GpuShortArray._create(self._find(name), length, cpu_length)

    def get_int_array(self, name: str, length: int, cpu_length: int | None = None) -> GpuIntArray:
        """Mirror the first `length` int32 elements of `name`. `item` has `cpu_length`."""
        return GpuIntArray._create(self._find(name), length, cpu_length)

    def get_long_array(self, name: str, length: int, cpu_length: int | None = None) -> GpuLongArray:
        """Mirror the first `length` int64 elements of `name`. `item` has `cpu_length`."""
        return GpuLongArray._create(self._find(name), length, cpu_length)

    def get_float_array(
        self, name: str, length: int, cpu_length: int | None = None
    ) -> GpuFloatArray:
        """Mirror the first `length` float32 elements of `name`. `item` has `cpu_length`."""
        return GpuFloatArray._create(self._find(name), length, cpu_length)

    def get_double_array(
        self, name: str, length: int, cpu_length: int | None = None
    ) -> GpuDoubleArray:
        """Mirror the first `length` float64 elements of `name`. `item` has `cpu_length`."""
        return GpuDoubleArray._create(self._find(name), length, cpu_length)

    def get_struct_vbl(self, name: str, type: StructType[S]) -> GpuStructVbl[S]:
        """Mirror a variable that is one struct.

        Args:
            name: The variable's symbol or C++ name.
            type: A structured dtype with C's padding, a list of fields, a `ctypes.Structure` or
                `Union`, or a `Struct` subclass.
        """
        return GpuStructVbl._create(self._find(name), struct=type)

    def get_struct_array(
        self, name: str, type: StructType[S], length: int, cpu_length: int | None = None
    ) -> GpuStructArray[S]:
        """Mirror an array of structs, or its start.

        Args:
            name: The variable's symbol or C++ name.
            type: A structured dtype with C's padding, a list of fields, a `ctypes.Structure` or
                `Union`, or a `Struct` subclass.
            length: The structs on the device to cover.
            cpu_length: The structs in `item`, or None for as many.
        """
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
