"""DLPack's C structures, inside their capsules."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

CPU, CUDA, CUDA_HOST, CUDA_MANAGED = 1, 2, 3, 13
VERSION = (1, 0)
READ_ONLY, COPIED, PADDED = 1, 2, 4  # A tensor's flags.
#: Each type's code and bits, by NumPy's name for it.
TYPES = {
    **{f"int{bits}": (0, bits) for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": (1, bits) for bits in (8, 16, 32, 64)},
    **{f"float{bits}": (2, bits) for bits in (16, 32, 64)},
    "bfloat16": (4, 16),
    **{f"complex{bits}": (5, bits) for bits in (64, 128)},
    "bool": (6, 8),
}


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p * 2),
        ("flags", ctypes.c_uint64),
        ("tensor", Tensor),
    )


def _python_api(name: str, result: Any) -> Any:
    # A prototype of our own, since other libraries set their own types on `pythonapi`'s.
    return ctypes.PYFUNCTYPE(result, ctypes.py_object, ctypes.c_char_p)((name, ctypes.pythonapi))


_is_named = _python_api("PyCapsule_IsValid", ctypes.c_int)
_pointer = _python_api("PyCapsule_GetPointer", ctypes.c_void_p)


def _versioned(capsule: object) -> _Versioned | None:
    if _is_named(capsule, b"dltensor"):
        return None
    managed = _Versioned.from_address(_pointer(capsule, b"dltensor_versioned"))
    if managed.version[0] != VERSION[0]:
        raise BufferError(f"it speaks DLPack {managed.version[0]}, not {VERSION[0]}")
    return managed


def read(capsule: object) -> tuple[Tensor, int]:
    """Return the tensor and its flags. The capsule still owns it."""
    if managed := _versioned(capsule):
        return managed.tensor, managed.flags
    return Tensor.from_address(_pointer(capsule, b"dltensor")), 0


class _Carrier(np.ndarray[Any, Any]):
    """A one-byte array of any shape, whose life lasts as long as its capsule's consumer needs."""

    kept: object


def write(
    address: int,
    ordinal: int,
    shape: tuple[int, ...],
    element: str,
    flags: int,
    max_version: tuple[int, int] | None,
    kept: object,
) -> object:
    """Return a capsule that keeps `kept` alive.

    NumPy makes it, because its deleter is C code: safe on any thread, and at exit.
    """
    carrier = _Carrier(shape, np.uint8, bytearray(1), 0, (0,) * len(shape))
    carrier.kept = kept
    capsule = carrier.__dlpack__(max_version=max_version)
    if managed := _versioned(capsule):
        managed.flags = flags
    tensor = read(capsule)[0]
    tensor.data, tensor.byte_offset = 0 if 0 in shape else address, 0
    tensor.device_type, tensor.device_id = CUDA, ordinal
    tensor.code, tensor.bits = TYPES[element]
    stride = 1
    for axis in reversed(range(len(shape) if tensor.strides else 0)):
        tensor.strides[axis] = stride
        stride *= max(shape[axis], 1)
    return capsule
