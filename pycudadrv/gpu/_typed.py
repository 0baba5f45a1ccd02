"""The variables' typed names."""

from __future__ import annotations

from typing import Any, Generic

import numpy as np

from ._variables import GpuArray, GpuMatrix, Single, T


class GpuStructVbl(Single[T]):
    """One struct: `item` is a NumPy record, or a `Struct` that starts out as None."""

    _pointee = np.void


class GpuStructArray(GpuArray[Any], Generic[T]):
    """Structs: `item` is a structured array, or an array of `Struct`s that start out as None."""

    _pointee = np.void


class GpuByteVbl(Single[int]):
    _pointee = np.int8


class GpuShortVbl(Single[int]):
    _pointee = np.int16


class GpuIntVbl(Single[int]):
    _pointee = np.int32


class GpuLongVbl(Single[int]):
    _pointee = np.int64


class GpuFloatVbl(Single[float]):
    _pointee = np.float32


class GpuDoubleVbl(Single[float]):
    _pointee = np.float64


class GpuByteArray(GpuArray[np.int8]):
    _pointee = np.int8


class GpuShortArray(GpuArray[np.int16]):
    _pointee = np.int16


class GpuIntArray(GpuArray[np.int32]):
    _pointee = np.int32


class GpuLongArray(GpuArray[np.int64]):
    _pointee = np.int64


class GpuFloatArray(GpuArray[np.float32]):
    _pointee = np.float32


class GpuDoubleArray(GpuArray[np.float64]):
    _pointee = np.float64


class GpuByteMatrix(GpuMatrix[np.int8]):
    _pointee = np.int8


class GpuShortMatrix(GpuMatrix[np.int16]):
    _pointee = np.int16


class GpuIntMatrix(GpuMatrix[np.int32]):
    _pointee = np.int32


class GpuLongMatrix(GpuMatrix[np.int64]):
    _pointee = np.int64


class GpuFloatMatrix(GpuMatrix[np.float32]):
    _pointee = np.float32


class GpuDoubleMatrix(GpuMatrix[np.float64]):
    _pointee = np.float64
