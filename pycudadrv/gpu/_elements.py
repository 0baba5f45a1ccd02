"""The two kinds of element, NumPy values and `Struct` objects, and how each is held and moved."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from .. import CudaBuffer, IllegalArgumentException
from .._checks import instance, integer, refusal, shown
from . import _mirror
from ._mirror import Array, DType
from ._structs import ByteBuffer, Struct


class Values:
    """Numbers or records, which have the same bytes on both sides."""

    def __init__(self, dtype: DType) -> None:
        self.dtype = dtype

    def are(self, kind: type) -> bool:
        """Return whether these suit the `kind` of an annotation such as `GpuArray[kind]`."""
        if issubclass(kind, np.generic):
            return issubclass(self.dtype.type, kind)
        return issubclass(kind, _mirror.C_STRUCTS) and self.dtype == for_struct(kind).dtype

    def allocate(self, shape: tuple[int, ...]) -> tuple[Array, Array]:
        """Return a host mirror, and the view of it that the user gets."""
        host = np.zeros(shape, self.dtype)
        return host, _mirror.guarded(host)

    def convert(self, value: Any) -> Array:
        return _mirror.convert(value, self.dtype)

    def upload(self, target: CudaBuffer, host: Array) -> None:
        target.copy_from(host)

    def download(self, source: CudaBuffer, host: Array) -> None:
        source.copy_to(host)


class Objects(Values):
    """Instances of a `Struct` subclass, which the user creates."""

    def __init__(self, kind: type[Struct]) -> None:
        try:
            size = kind.sizeof()
        except (NotImplementedError, TypeError) as error:
            raise IllegalArgumentException(
                f"{kind.__name__} has no usable sizeof(); define it as a static method", error
            ) from error
        size = integer(size, f"{kind.__name__}.sizeof()", 1, 2**31 - 1)
        super().__init__(np.dtype((np.void, size)))
        self.kind = kind

    def are(self, kind: type) -> bool:
        return issubclass(self.kind, kind)

    def allocate(self, shape: tuple[int, ...]) -> tuple[Array, Array]:
        host = np.full(shape, None, object)
        return host, host

    def convert(self, value: Any) -> Array:
        # Not np.array(), which would look inside a struct that is also a sequence.
        many = isinstance(value, list | tuple | np.ndarray) and not isinstance(value, Struct)
        objects = np.fromiter(value if many else [value], object)
        for each in objects:
            if each is not None:
                instance(each, self.kind, "each value of item")
        return objects if many else objects.reshape(())

    def upload(self, target: CudaBuffer, host: Array) -> None:
        data = bytearray(host.size * self.dtype.itemsize)
        for each, window in self._windows(host, data):
            each.to_struct(window)
        target.copy_from(data)

    def download(self, source: CudaBuffer, host: Array) -> None:
        data = bytearray(host.size * self.dtype.itemsize)
        windows = self._windows(host, data)
        if len({id(each) for each in host.flat}) < host.size:
            raise IllegalArgumentException(
                f"item holds one {self.kind.__name__} in several places, where only the last "
                "value would survive; make an object for each"
            )
        source.copy_to(data)
        for each, window in windows:
            each.from_struct(window)

    def _windows(self, host: Array, data: bytearray) -> zip[tuple[Struct, ByteBuffer]]:
        for each in host.flat:
            if not isinstance(each, self.kind):
                raise IllegalArgumentException(
                    f"item holds {shown(each)}; put a {self.kind.__name__} in each place that is "
                    "copied, in either direction"
                )
        view, size = memoryview(data), self.dtype.itemsize
        windows = (ByteBuffer(view[at : at + size]) for at in range(0, len(data), size))
        return zip(host.flat, windows, strict=True)


def for_struct(kind: Any) -> Values:
    """Return the elements for a `Struct` subclass, a ctypes structure or a structured dtype."""
    if isinstance(kind, type) and issubclass(kind, Struct):
        return Objects(kind)
    wanted = "a structured dtype, a ctypes.Structure of plain fields, or a Struct subclass"
    try:
        dtype: DType = np.dtype(kind, align=True)
    except (TypeError, ValueError, NotImplementedError) as error:
        raise refusal("a struct's type", wanted, kind) from error
    if not dtype.names or dtype.hasobject or not dtype.itemsize:
        raise refusal("a struct's type", wanted, kind)
    if isinstance(kind, type) and issubclass(kind, _mirror.C_STRUCTS):
        if ctypes.sizeof(kind) != dtype.itemsize or len(_declaring_classes(kind)) > 1:
            raise IllegalArgumentException(
                f"NumPy cannot lay out {kind.__name__} as ctypes does; list all its fields and "
                "padding in one class"
            )
    else:
        _alignment(dtype)
    return Values(dtype.newbyteorder("="))


def _declaring_classes(kind: type) -> list[type]:
    """NumPy overlooks the fields that a ctypes structure inherits."""
    return [each for each in kind.__mro__ if vars(each).get("_fields_")]


def _alignment(dtype: DType) -> int:
    """Return C's alignment of `dtype`, refusing the packed layout that is NumPy's default."""
    if dtype.fields is None:
        return dtype.alignment
    places = [(field[1], _alignment(field[0].base)) for field in dtype.fields.values()]
    most = max((alignment for _, alignment in places), default=1)
    if dtype.itemsize % most or any(offset % alignment for offset, alignment in places):
        raise IllegalArgumentException(
            f"{dtype} lacks the padding of a C struct; make it with np.dtype(..., align=True), "
            "or describe a packed struct with ctypes' _pack_"
        )
    return most
