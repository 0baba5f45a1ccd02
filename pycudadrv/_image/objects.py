"""The host's binaries: objects, shared libraries, programs, and archives of objects."""

from __future__ import annotations

import struct
from collections.abc import Iterator

from ..errors import InvalidImageCudaException
from . import elf
from .reader import Reader

ARCHIVE_MAGIC, THIN_ARCHIVE_MAGIC = b"!<arch>\n", b"!<thin>\n"

_MEMBER = struct.Struct("16s32x10s2x")
_INDEXES = (b"/", b"//", b"/SYM64/")  # The archive's own tables.
#: The sections in which nvcc puts fatbins, and whether their code has yet to be linked.
_SECTIONS = {".nv_fatbin": False, "__nv_relfatbin": True}


def check_object(data: bytes, label: str) -> None:
    """Check that an object is whole, before the linker looks for code in it."""
    _require(data, label, elf.MAGIC, "OBJECT")
    elf.Elf(Reader(memoryview(data), label))


def check_library(data: bytes, label: str) -> None:
    _require(data, label, ARCHIVE_MAGIC, "LIBRARY")
    list(members(memoryview(data), label))


def members(data: memoryview, label: str) -> Iterator[memoryview]:
    """Yield the files in an archive."""
    reader, at = Reader(data, label), len(ARCHIVE_MAGIC)
    while at < len(data):
        name, digits = _MEMBER.unpack(reader.span(at, _MEMBER.size, "last member"))
        reader.require(digits.strip().isdigit(), "list of members")
        member = reader.span(at + _MEMBER.size, int(digits), "last member")
        at += _MEMBER.size + len(member) + len(member) % 2
        if name.strip() not in _INDEXES:
            yield member


def device_code(data: memoryview, label: str) -> Iterator[tuple[memoryview, bool]]:
    """Yield each run of fatbins in a host's ELF file, and whether it is relocatable."""
    reader = Reader(data, label)
    if not elf.is_64_bit(reader):
        raise InvalidImageCudaException(
            f"{label} was built for a 32-bit or big-endian host; build it again for this one"
        )
    file, room = elf.Elf(reader), len(data)
    for name, relocatable in _SECTIONS.items():
        for index in file.named(name):
            room -= len(contents := file.contents(index))
            reader.require(room >= 0, "section table")  # They overlap.
            yield contents, relocatable


def _require(data: bytes, label: str, magic: bytes, kind: str) -> None:
    if not data.startswith(magic):
        raise InvalidImageCudaException(
            f"{label} is no {kind}: it starts with {data[:8]!r}; build an OBJECT with nvcc -dc, "
            "and a LIBRARY of those with nvcc -lib"
        )
