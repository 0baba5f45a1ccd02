"""DLPack's C structures, inside their capsules and behind its table of functions."""

from __future__ import annotations

import ctypes
from functools import partial
from typing import Any

import numpy as np

from ..._launch import narrow
from ...errors import GpuNotSupportedException
from ..layout import c_strides

CPU, CUDA, CUDA_HOST, CUDA_MANAGED = 1, 2, 3, 13
VERSION = (1, 0)
READ_ONLY, COPIED, PADDED = 1, 2, 4  # A tensor's flags.
NO_ORDERING = -1  # In place of a stream.
#: Each type's code, bits and lanes, by the name of its dtype.
TYPES = {
    **{f"int{bits}": (0, bits, 1) for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": (1, bits, 1) for bits in (8, 16, 32, 64)},
    **{f"float{bits}": (2, bits, 1) for bits in (16, 32, 64)},
    "bfloat16": (4, 16, 1),
    **{f"complex{bits}": (5, bits, 1) for bits in (64, 128)},
    "bool": (6, 8, 1),
    **{name: (code, 8, 1) for code, name in enumerate(narrow.FLOAT8_NAMES, 7)},
}
#: The names of types that have no dtype, but that a kernel's pointer can ask for.
PACKED_TYPES = {(17, 4, 2): "float4_e2m1fn_x2"}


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
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.PYFUNCTYPE(None, ctypes.c_void_p)),
        ("flags", ctypes.c_uint64),
        ("tensor", Tensor),
    )


class Table(ctypes.Structure):
    """DLPackExchangeAPI, through which a library lends arrays without running Python."""

    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("older", ctypes.c_size_t),
        ("allocate", ctypes.c_size_t),
        ("export", ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p)),
        ("take", ctypes.c_size_t),
        ("view", ctypes.c_size_t),  # May be null.
        ("work_stream", ctypes.c_size_t),
    )

    @property
    def export_address(self) -> int:
        return ctypes.cast(self.export, ctypes.c_void_p).value or 0

    def lend(self, given: object) -> Loan:
        made = ctypes.c_void_p()
        if self.export(given, ctypes.byref(made)) or not made.value:
            raise BufferError("its library refuses to lend it")
        managed = _Versioned.from_address(made.value)
        loan = Loan(managed.tensor, managed.flags, None)
        if managed.deleter:
            loan.__del__ = partial(managed.deleter, made.value)
        return loan

    def current_stream(self, ordinal: int) -> int:
        found = ctypes.c_void_p()
        if _WORK_STREAM(self.work_stream)(CUDA, ordinal, ctypes.byref(found)):
            raise GpuNotSupportedException(
                "an array's library does not tell its current stream; pass CudaBuffer.from_array "
                "of a host copy"
            )
        return found.value or 0


_WORK_STREAM = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.c_int32, ctypes.c_void_p)


class Loan:
    """A tensor that is valid while this lives. `flags` is None before version 1."""

    # The finalizer is a C function, because Python loses a Ctrl-C that lands in one of its own.
    __slots__ = ("__del__", "capsule", "flags", "tensor")
    __del__: Any

    def __init__(self, tensor: Tensor, flags: int | None, capsule: object) -> None:
        self.tensor, self.flags, self.capsule = tensor, flags, capsule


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


def read(capsule: object) -> Loan:
    if managed := _versioned(capsule):
        return Loan(managed.tensor, managed.flags, capsule)
    return Loan(Tensor.from_address(_pointer(capsule, b"dltensor")), None, capsule)


def ask(given: Any, stream: int | None) -> Loan:
    try:
        return read(given.__dlpack__(stream=stream, max_version=VERSION))
    except TypeError:  # The standard's way to find a producer from before version 1.
        return read(given.__dlpack__(stream=stream))


def refuse_negated(given: object) -> None:
    # PyTorch lends such a view without its sign.
    if getattr(given, "is_neg", bool)():
        raise BufferError("its values are negated lazily; call resolve_neg()")


def table_of(kind: type) -> Table | None:
    """Return the table of an array type, if it has one of our major version."""
    capsule, name = getattr(kind, "__dlpack_c_exchange_api__", None), b"dlpack_exchange_api"
    address = _is_named(capsule, name) and _pointer(capsule, name)
    while address and (table := Table.from_address(address)).version[0] != VERSION[0]:
        address = table.older
    return table if address else None


class _Carrier(np.ndarray[Any, Any]):
    """A one-byte array of any shape, whose life lasts as long as its capsule's consumer needs."""

    kept: object


def write(
    address: int,
    device: tuple[int, int],
    shape: tuple[int, ...],
    element: str,
    flags: int,
    max_version: tuple[int, int] | None,
    kept: object,
    strides: tuple[int, ...] | None = None,
) -> object:
    """Return a capsule that keeps `kept` alive. `strides` count elements.

    NumPy makes it, because its deleter is C code: safe on any thread, and at exit.
    """
    carrier = _Carrier(shape, np.uint8, bytearray(1), 0, (0,) * len(shape))
    carrier.kept = kept
    capsule = carrier.__dlpack__(max_version=max_version)
    if managed := _versioned(capsule):
        managed.flags = flags
    tensor = read(capsule).tensor
    tensor.data, tensor.byte_offset = 0 if 0 in shape else address, 0
    tensor.device_type, tensor.device_id = device
    tensor.code, tensor.bits, tensor.lanes = TYPES[element]
    for axis, stride in enumerate((strides or c_strides(shape, 1)) if tensor.strides else ()):
        tensor.strides[axis] = stride
    return capsule
