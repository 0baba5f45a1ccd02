"""The variables' typed names."""

from __future__ import annotations

from typing import Any, Generic

import numpy as np

from ._variables import GpuArray, GpuMatrix, Single, T


class GpuStructVbl(Single[T]):
    """One struct, from `get_struct_vbl`. A kernel receives a pointer to it.

    `item` is a NumPy record or, for a `Struct` subclass, None at first. Assign an object to it
    before a copy in either direction, which otherwise raises `IllegalArgumentException`.
    """

    _pointee = np.void


class GpuStructArray(GpuArray[Any], Generic[T]):
    """A `GpuArray` of structs, from `get_struct_array`. A kernel receives a pointer to the first.

    `item` is a structured array or, for a `Struct` subclass, an array that is all None at first.
    Put a separate object in each place before a copy in either direction, which otherwise raises
    `IllegalArgumentException`. `dev_to_host` updates the objects in place.
    """

    _pointee = np.void


class GpuByteVbl(Single[int]):
    """One int8, from `Module.get_byte_vbl`. `item` is a Python int."""

    _pointee = np.int8


class GpuShortVbl(Single[int]):
    """One int16, from `Module.get_short_vbl`. `item` is a Python int."""

    _pointee = np.int16


class GpuIntVbl(Single[int]):
    """One int32, from `Module.get_int_vbl`. `item` is a Python int."""

    _pointee = np.int32


class GpuLongVbl(Single[int]):
    """One int64, from `Module.get_long_vbl`. `item` is a Python int."""

    _pointee = np.int64


class GpuFloatVbl(Single[float]):
    """One float32, from `Module.get_float_vbl`. `item` is a Python float."""

    _pointee = np.float32


class GpuDoubleVbl(Single[float]):
    """One float64, from `Module.get_double_vbl`. `item` is a Python float."""

    _pointee = np.float64


class GpuByteArray(GpuArray[np.int8]):
    """A `GpuArray` of int8, from `get_byte_array`. A kernel gets a `char*`."""

    _pointee = np.int8


class GpuShortArray(GpuArray[np.int16]):
    """A `GpuArray` of int16, from `get_short_array`. A kernel gets a `short*`."""

    _pointee = np.int16


class GpuIntArray(GpuArray[np.int32]):
    """A `GpuArray` of int32, from `get_int_array`. A kernel gets a `int*`."""

    _pointee = np.int32


class GpuLongArray(GpuArray[np.int64]):
    """A `GpuArray` of int64, from `get_long_array`. A kernel gets a `long long*`."""

    _pointee = np.int64


class GpuFloatArray(GpuArray[np.float32]):
    """A `GpuArray` of float32, from `get_float_array`. A kernel gets a `float*`."""

    _pointee = np.float32


class GpuDoubleArray(GpuArray[np.float64]):
    """A `GpuArray` of float64, from `get_double_array`. A kernel gets a `double*`."""

    _pointee = np.float64


class GpuByteMatrix(GpuMatrix[np.int8]):
    """A `GpuMatrix` of int8, from `Gpu.get_byte_matrix`. A kernel gets a `char**`."""

    _pointee = np.int8


class GpuShortMatrix(GpuMatrix[np.int16]):
    """A `GpuMatrix` of int16, from `Gpu.get_short_matrix`. A kernel gets a `short**`."""

    _pointee = np.int16


class GpuIntMatrix(GpuMatrix[np.int32]):
    """A `GpuMatrix` of int32, from `Gpu.get_int_matrix`. A kernel gets a `int**`."""

    _pointee = np.int32


class GpuLongMatrix(GpuMatrix[np.int64]):
    """A `GpuMatrix` of int64, from `Gpu.get_long_matrix`. A kernel gets a `long long**`."""

    _pointee = np.int64


class GpuFloatMatrix(GpuMatrix[np.float32]):
    """A `GpuMatrix` of float32, from `Gpu.get_float_matrix`. A kernel gets a `float**`."""

    _pointee = np.float32


class GpuDoubleMatrix(GpuMatrix[np.float64]):
    """A `GpuMatrix` of float64, from `Gpu.get_double_matrix`. A kernel gets a `double**`."""

    _pointee = np.float64
