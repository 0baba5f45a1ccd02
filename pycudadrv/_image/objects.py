"""Checks that host objects and libraries are whole, before the linker looks for code in them."""

from __future__ import annotations

import struct

from ..errors import InvalidImageCudaException
from .binary import ELF_MAGIC, Reader

_SECTION_TABLE = struct.Struct("<40xQ10xHH2x")
_ARCHIVE_MAGIC = b"!<arch>\n"
_MEMBER = struct.Struct("48x10s2x")


def check_object(data: bytes, label: str) -> None:
    reader = _reader(data, label, ELF_MAGIC, "OBJECT")
    # Compilers put the section table last.
    start, size, count = _SECTION_TABLE.unpack(reader.span(0, _SECTION_TABLE.size, "header"))
    reader.span(start, size * count, "section table")


def check_library(data: bytes, label: str) -> None:
    reader, at = _reader(data, label, _ARCHIVE_MAGIC, "LIBRARY"), len(_ARCHIVE_MAGIC)
    while at < len(data):
        (digits,) = _MEMBER.unpack(reader.span(at, _MEMBER.size, "last member"))
        reader.require(digits.strip().isdigit(), "list of members")
        size = len(reader.span(at + _MEMBER.size, int(digits), "last member"))
        at += _MEMBER.size + size + size % 2


def _reader(data: bytes, label: str, magic: bytes, kind: str) -> Reader:
    if not data.startswith(magic):
        raise InvalidImageCudaException(
            f"{label} is no {kind}: it starts with {data[:8]!r}; build an OBJECT with nvcc -dc, "
            "and a LIBRARY of those with nvcc -lib"
        )
    return Reader(memoryview(data), label)
