"""DLPack's C structures in ctypes, so that tests read and write capsules without the package."""

import ctypes

import numpy as np

from pycudadrv._memory.interop.dlpack import TYPES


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


class Versioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.PYFUNCTYPE(None, ctypes.c_void_p)),
        ("flags", ctypes.c_uint64),
        ("tensor", Tensor),
    )


def _python_api(name, result):
    return ctypes.PYFUNCTYPE(result, ctypes.py_object, ctypes.c_char_p)((name, ctypes.pythonapi))


_is_named = _python_api("PyCapsule_IsValid", ctypes.c_int)
_pointer = _python_api("PyCapsule_GetPointer", ctypes.c_void_p)


class Unversioned(ctypes.Structure):
    _fields_ = (("tensor", Tensor),)


def read(capsule):
    """Return what a capsule holds, which has a `tensor` and, from version 1, `flags`."""
    if _is_named(capsule, b"dltensor"):
        found = Unversioned.from_address(_pointer(capsule, b"dltensor"))
    else:
        found = Versioned.from_address(_pointer(capsule, b"dltensor_versioned"))
    found.capsule = capsule
    return found


class _Carrier(np.ndarray):
    pass


def write(address, device, shape, element, flags, max_version, kept):
    """Return a capsule of a contiguous array, which keeps `kept` alive."""
    carrier = np.empty(shape, np.uint8).view(_Carrier)
    carrier.kept = kept
    held = read(capsule := carrier.__dlpack__(max_version=max_version))
    held.flags, tensor = flags, held.tensor
    tensor.data, tensor.byte_offset = address, 0
    tensor.device_type, tensor.device_id = device
    tensor.code, tensor.bits, tensor.lanes = TYPES[element]
    return capsule
