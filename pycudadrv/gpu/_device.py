"""`Gpu`: a device, and the factory of its variables and modules."""

from __future__ import annotations

import math
import os
import threading
from collections import Counter
from collections.abc import Iterable
from typing import IO, Any

import numpy as np

from .. import (
    Cuda,
    CudaBuffer,
    CudaDevice,
    CudaModule,
    GpuException,
    IllegalArgumentException,
    IllegalStateException,
)
from .._checks import instance, integer, refusal
from ._cache_config import CacheConfig, for_binding
from ._module import Module
from ._structs import S, StructType
from ._typed import (
    GpuByteArray,
    GpuByteMatrix,
    GpuDoubleArray,
    GpuDoubleMatrix,
    GpuFloatArray,
    GpuFloatMatrix,
    GpuIntArray,
    GpuIntMatrix,
    GpuLongArray,
    GpuLongMatrix,
    GpuShortArray,
    GpuShortMatrix,
    GpuStructArray,
    GpuStructVbl,
)

_Image = str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes]
_lock = threading.Lock()
_allowed: list[int] | None = None
_taken: Counter[CudaDevice] = Counter()


def _ordinals() -> list[int]:
    return list(range(Cuda.get_device_count())) if _allowed is None else _allowed


class Gpu:
    """A device, which makes variables and loads modules. `Gpu.gpu()` takes the next free one.

        gpu = Gpu.gpu()
        values = gpu.get_float_array(1000)
        module = gpu.get_module("scale.ptx")

    In the methods that make a variable, sizes count elements and are at least 1. The `cpu_` ones
    size the host's copy, `item`: from 0 up to the device's size, which is what None means. Any
    other size raises `IllegalArgumentException`, and a lack of device memory
    `OutOfMemoryCudaException`. New device memory is uninitialised, and `item` starts as zeros.

    Args:
        device: The `CudaDevice` to use, which may be the simulator. This does not take it, and it
            may be one that `gpu()` took.
    """

    def __init__(self, device: CudaDevice) -> None:
        self._device = instance(device, CudaDevice, "device")
        self._capability = divmod(device.get_attribute(device.ATTRIBUTE_COMPUTE_CAPABILITY), 10)

    @staticmethod
    def device_count() -> int:
        """Return the number of devices: 0 where there is no driver."""
        return Cuda.get_device_count()

    @staticmethod
    def set_device_numbers(numbers: Iterable[int] | None) -> None:
        """Set the devices that `gpu` may take, for the whole process.

        Args:
            numbers: Their ordinals, in order, or None for all. One listed twice can be taken twice.

        Raises:
            IndexError: There is no device of one of those ordinals.
        """
        global _allowed
        if numbers is not None and not isinstance(numbers, Iterable):
            raise refusal("numbers", "a list of ordinals or None", numbers)
        ordinals = None if numbers is None else [integer(n, "an ordinal") for n in numbers]
        count = Cuda.get_device_count()
        for ordinal in ordinals or ():
            if not 0 <= ordinal < count:
                raise IndexError(f"there is no device {ordinal}; device_count() is {count}")
        _allowed = ordinals

    @staticmethod
    def allowed_device_count() -> int:
        """Return how many devices `gpu` may take, those already taken included."""
        return len(_ordinals())

    @staticmethod
    def gpu() -> Gpu:
        """Take the next allowed device that no earlier call took, for the rest of the process.

        Raises:
            IllegalStateException: None is left. Keep the first result, or use `Gpu(device)`.
            GpuNotSupportedException: There is no usable GPU or driver.
        """
        with _lock:
            devices = [CudaDevice(ordinal) for ordinal in _ordinals()]
            for index, device in enumerate(devices):
                if devices[: index + 1].count(device) > _taken[device]:
                    gpu = Gpu(device)
                    _taken[device] += 1
                    return gpu
        if not Cuda.get_device_count():
            CudaDevice(0).get_name()  # Raises, and says what is missing.
        raise IllegalStateException(
            f"no device is left of the {len(devices)} allowed; keep the Gpu that Gpu.gpu() "
            "returned, or share a device with Gpu(CudaDevice(0))"
        )

    @property
    def device(self) -> CudaDevice:
        """The `CudaDevice`, for the rest of pycudadrv."""
        return self._device

    def ensure_compute_capability(self, major: int, minor: int) -> None:
        """Raise `GpuException` if the device's compute capability is below `major`.`minor`."""
        if self._capability < (integer(major, "major"), integer(minor, "minor")):
            raise GpuException(f"{self} is older than {major}.{minor}; use a newer device")

    def get_multiprocessor_count(self) -> int:
        """Return how many multiprocessors the device has."""
        return self._device.get_attribute(CudaDevice.ATTRIBUTE_MULTIPROCESSOR_COUNT)

    def get_cache_config(self) -> CacheConfig:
        """Return the device's preference between the L1 cache and shared memory."""
        return CacheConfig(self._device.get_cache_config().value)

    def set_cache_config(self, config: CacheConfig) -> None:
        """Make `config` the preference of the device's kernels that have none of their own.

        That includes other libraries' kernels, which share the device's primary context.
        """
        self._device.set_cache_config(for_binding(config))

    def get_module(self, image: CudaModule | _Image) -> Module:
        """Load compiled code, and return it as a `Module`.

        Args:
            image: PTX, a cubin or a fatbin, in any form that `CudaModule` takes: a path, bytes, a
                binary file or PTX text. Or a `CudaModule`, such as one from `CudaModule.compile`.

        Raises:
            FileNotFoundCudaException: The file cannot be read.
            CudaException: The image is damaged, or does not suit the device; see `CudaModule`.
            IllegalArgumentException: The `CudaModule` is on another device.
        """
        module = image if isinstance(image, CudaModule) else CudaModule(self._device, image)
        if module.device != self._device:
            raise IllegalArgumentException(
                f"the module is on {module.device}, not {self._device}; load it on gpu.device"
            )
        return Module(module)

    def _allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> CudaBuffer:
        return CudaBuffer(self._device, math.prod(shape) * dtype.itemsize)

    def get_byte_array(self, length: int, cpu_length: int | None = None) -> GpuByteArray:
        """Allocate `length` int8 elements. `item` has `cpu_length`, or for None as many."""
        return GpuByteArray._create(self._allocate, length, cpu_length)

    def get_short_array(self, length: int, cpu_length: int | None = None) -> GpuShortArray:
        """Allocate `length` int16 elements. `item` has `cpu_length`, or for None as many."""
        return GpuShortArray._create(self._allocate, length, cpu_length)

    def get_int_array(self, length: int, cpu_length: int | None = None) -> GpuIntArray:
        """Allocate `length` int32 elements. `item` has `cpu_length`, or for None as many."""
        return GpuIntArray._create(self._allocate, length, cpu_length)

    def get_long_array(self, length: int, cpu_length: int | None = None) -> GpuLongArray:
        """Allocate `length` int64 elements. `item` has `cpu_length`, or for None as many."""
        return GpuLongArray._create(self._allocate, length, cpu_length)

    def get_float_array(self, length: int, cpu_length: int | None = None) -> GpuFloatArray:
        """Allocate `length` float32 elements. `item` has `cpu_length`, or for None as many."""
        return GpuFloatArray._create(self._allocate, length, cpu_length)

    def get_double_array(self, length: int, cpu_length: int | None = None) -> GpuDoubleArray:
        """Allocate `length` float64 elements. `item` has `cpu_length`, or for None as many."""
        return GpuDoubleArray._create(self._allocate, length, cpu_length)

    def get_byte_matrix(
        self, rows: int, cols: int, cpu_rows: int | None = None, cpu_cols: int | None = None
    ) -> GpuByteMatrix:
        """Allocate `rows` by `cols` int8 elements. `item` is `cpu_rows` by `cpu_cols`."""
        return GpuByteMatrix._create(self._allocate, rows, cols, cpu_rows, cpu_cols)

    def get_short_matrix(
        self, rows: int, cols: int, cpu_rows: int | None = None, cpu_cols: int | None = None
    ) -> GpuShortMatrix:
        """Allocate `rows` by `cols` int16 elements. `item` is `cpu_rows` by `cpu_cols`."""
        return GpuShortMatrix._create(self._allocate, rows, cols, cpu_rows, cpu_cols)

    def get_int_matrix(
        self, rows: int, cols: int, cpu_rows: int | None = None, cpu_cols: int | None = None
    ) -> GpuIntMatrix:
        """Allocate `rows` by `cols` int32 elements. `item` is `cpu_rows` by `cpu_cols`."""
        return GpuIntMatrix._create(self._allocate, rows, cols, cpu_rows, cpu_cols)

    def get_long_matrix(
        self, rows: int, cols: int, cpu_rows: int | None = None, cpu_cols: int | None = None
    ) -> GpuLongMatrix:
        """Allocate `rows` by `cols` int64 elements. `item` is `cpu_rows` by `cpu_cols`."""
        return GpuLongMatrix._create(self._allocate, rows, cols, cpu_rows, cpu_cols)

    def get_float_matrix(
        self, rows: int, cols: int, cpu_rows: int | None = None, cpu_cols: int | None = None
    ) -> GpuFloatMatrix:
        """Allocate `rows` by `cols` float32 elements. `item` is `cpu_rows` by `cpu_cols`."""
        return GpuFloatMatrix._create(self._allocate, rows, cols, cpu_rows, cpu_cols)

    def get_double_matrix(
        self, rows: int, cols: int, cpu_rows: int | None = None, cpu_cols: int | None = None
    ) -> GpuDoubleMatrix:
        """Allocate `rows` by `cols` float64 elements. `item` is `cpu_rows` by `cpu_cols`."""
        return GpuDoubleMatrix._create(self._allocate, rows, cols, cpu_rows, cpu_cols)

    def get_struct_vbl(self, type: StructType[S]) -> GpuStructVbl[S]:
        """Allocate one struct.

        Args:
            type: A structured dtype with C's padding, a list of fields, a `ctypes.Structure` or
                `Union`, or a `Struct` subclass.

        Raises:
            IllegalArgumentException: `type` is none of those.
        """
        return GpuStructVbl._create(self._allocate, struct=type)

    def get_struct_array(
        self, type: StructType[S], length: int, cpu_length: int | None = None
    ) -> GpuStructArray[S]:
        """Allocate an array of structs.

        Args:
            type: A structured dtype with C's padding, a list of fields, a `ctypes.Structure` or
                `Union`, or a `Struct` subclass.
            length: The structs on the device.
            cpu_length: The structs in `item`, or None for as many.

        Raises:
            IllegalArgumentException: `type` is none of those, or a length is out of range.
        """
        return GpuStructArray._create(self._allocate, length, cpu_length, struct=type)

    def __repr__(self) -> str:
        device, (major, minor) = self._device, self._capability
        name = f"{device.get_device_id()}: {device.get_name()}"
        return f"<Gpu {name}, compute capability {major}.{minor}>"

    deviceCount = device_count
    setDeviceNumbers = set_device_numbers
    allowedDeviceCount = allowed_device_count
    ensureComputeCapability = ensure_compute_capability
    getMultiprocessorCount = get_multiprocessor_count
    getCacheConfig = get_cache_config
    setCacheConfig = set_cache_config
    getModule = get_module
    getByteArray = get_byte_array
    getShortArray = get_short_array
    getIntArray = get_int_array
    getLongArray = get_long_array
    getFloatArray = get_float_array
    getDoubleArray = get_double_array
    getByteMatrix = get_byte_matrix
    getShortMatrix = get_short_matrix
    getIntMatrix = get_int_matrix
    getLongMatrix = get_long_matrix
    getFloatMatrix = get_float_matrix
    getDoubleMatrix = get_double_matrix
    getStructVbl = get_struct_vbl
    getStructArray = get_struct_array
