"""`Struct` and `ByteBuffer`: structs that lay themselves out, as in Java."""

from __future__ import annotations

import ctypes
import struct
from typing import TYPE_CHECKING, Any, Self, TypeAlias, TypeVar, overload

import numpy as np

from .. import IllegalArgumentException
from .._checks import integer, refusal


class ByteBuffer:
    """The little-endian bytes of one struct, with the accessors of `java.nio.ByteBuffer`.

        buf.put_int(count).position(8).put_double(mean)
        count, mean = buf.get_int(0), buf.get_double(8)

    A `Struct` is given one. Indices count bytes from the start of the struct. Without an index, an
    accessor works at the position and advances it; with one, it leaves the position alone. The
    `put` methods return the buffer, so they chain.

    An access outside the bytes raises `IndexError`, and putting a value that the type cannot hold
    raises `IllegalArgumentException`.

    Args:
        data: The bytes to read and write, in place.
    """

    def __init__(self, data: bytearray | memoryview) -> None:
        self._bytes, self._at = data, 0

    @overload
    def position(self) -> int: ...
    @overload
    def position(self, index: int) -> Self: ...
    def position(self, index: int | None = None) -> int | Self:
        """Return the position in bytes; or move it to byte `index`, and return the buffer."""
        if index is None:
            return self._at
        self._at = self._claim(index, 0)
        return self

    def _claim(self, index: int | None, size: int) -> int:
        start = self._at if index is None else integer(index, "index")
        if not 0 <= start <= len(self._bytes) - size:
            raise IndexError(
                f"bytes {start} to {start + size} are outside the struct's {len(self._bytes)}; "
                "make sizeof() agree with to_struct and from_struct"
            )
        if index is None:
            self._at += size
        return start

    def _get(self, code: str, index: int | None) -> Any:
        start = self._claim(index, struct.calcsize(code))
        return struct.unpack_from(code, self._bytes, start)[0]

    def _put(self, code: str, wanted: str, arguments: tuple[Any, ...]) -> Self:
        if len(arguments) not in (1, 2):
            raise IllegalArgumentException("put takes (value) or (index, value)")
        index, value = (None, *arguments)[-2:]
        try:
            data = struct.pack(code, value)
        except (struct.error, OverflowError, TypeError):
            raise refusal("the value to put", wanted, value) from None
        start = self._claim(index, len(data))
        self._bytes[start : start + len(data)] = data
        return self

    def get(self, index: int | None = None) -> int:
        """Read a signed byte at byte `index`, or for None at the position."""
        return int(self._get("<b", index))

    def get_char(self, index: int | None = None) -> int:
        """Read an unsigned 16-bit integer at byte `index`, or for None at the position."""
        return int(self._get("<H", index))

    def get_short(self, index: int | None = None) -> int:
        """Read a signed 16-bit integer at byte `index`, or for None at the position."""
        return int(self._get("<h", index))

    def get_int(self, index: int | None = None) -> int:
        """Read a signed 32-bit integer at byte `index`, or for None at the position."""
        return int(self._get("<i", index))

    def get_long(self, index: int | None = None) -> int:
        """Read a signed 64-bit integer at byte `index`, or for None at the position."""
        return int(self._get("<q", index))

    def get_float(self, index: int | None = None) -> float:
        """Read a float32 at byte `index`, or for None at the position."""
        return float(self._get("<f", index))

    def get_double(self, index: int | None = None) -> float:
        """Read a float64 at byte `index`, or for None at the position."""
        return float(self._get("<d", index))

    def put(self, *arguments: int) -> Self:
        """Write a signed byte. The `arguments` are `(value)` or `(index, value)`."""
        return self._put("<b", "a signed 8-bit integer", arguments)

    def put_char(self, *arguments: int) -> Self:
        """Write an unsigned 16-bit integer. The `arguments` are `(value)` or `(index, value)`."""
        return self._put("<H", "an unsigned 16-bit integer", arguments)

    def put_short(self, *arguments: int) -> Self:
        """Write a signed 16-bit integer. The `arguments` are `(value)` or `(index, value)`."""
        return self._put("<h", "a signed 16-bit integer", arguments)

    def put_int(self, *arguments: int) -> Self:
        """Write a signed 32-bit integer. The `arguments` are `(value)` or `(index, value)`."""
        return self._put("<i", "a signed 32-bit integer", arguments)

    def put_long(self, *arguments: int) -> Self:
        """Write a signed 64-bit integer. The `arguments` are `(value)` or `(index, value)`."""
        return self._put("<q", "a signed 64-bit integer", arguments)

    def put_float(self, *arguments: float) -> Self:
        """Write a float32. The `arguments` are `(value)` or `(index, value)`."""
        return self._put("<f", "a real number within float32's range", arguments)

    def put_double(self, *arguments: float) -> Self:
        """Write a float64. The `arguments` are `(value)` or `(index, value)`."""
        return self._put("<d", "a real number within float64's range", arguments)

    getChar = get_char
    getShort = get_short
    getInt = get_int
    getLong = get_long
    getFloat = get_float
    getDouble = get_double
    putChar = put_char
    putShort = put_short
    putInt = put_int
    putLong = put_long
    putFloat = put_float
    putDouble = put_double


class Struct:
    """The base of Python objects that stand for a C struct, and lay out its bytes themselves.

    Override `sizeof`, `to_struct` and `from_struct`, the last two in either spelling, and give the
    class to `get_struct_vbl` or `get_struct_array`. Nothing checks the layout against the kernel's.
    For plain fields, a structured dtype or a `ctypes.Structure` does the same with no methods.
    """

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        # An inherited alias would still name the base's method.
        for spellings in (("to_struct", "toStruct"), ("from_struct", "fromStruct")):
            nearest = next(vars(c) for c in cls.__mro__ if vars(c).keys() & set(spellings))
            for name, other in (spellings, spellings[::-1]):
                if name not in nearest:
                    setattr(cls, name, nearest[other])

    @staticmethod
    def sizeof() -> int:
        """Return the C struct's size in bytes, with its inner and trailing padding."""
        raise NotImplementedError("define a static sizeof() in the Struct subclass")

    def to_struct(self, buf: ByteBuffer) -> None:
        """Write this object's fields to `buf`, which starts out as zeros."""
        raise NotImplementedError(f"define to_struct(self, buf) in {type(self).__name__}")

    def from_struct(self, buf: ByteBuffer) -> None:
        """Set this object's fields from `buf`."""
        raise NotImplementedError(f"define from_struct(self, buf) in {type(self).__name__}")

    toStruct = to_struct
    fromStruct = from_struct


if TYPE_CHECKING:  # Any other type than a Struct gives a variable of Any.
    import typing_extensions

    S = typing_extensions.TypeVar("S", bound=Struct, default=Any)
else:
    S = TypeVar("S", bound=Struct)
StructType: TypeAlias = type[S] | type[ctypes.Structure | ctypes.Union] | np.dtype[Any] | list[Any]
