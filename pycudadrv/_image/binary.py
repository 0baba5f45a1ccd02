"""Reads and checks cubins, because the driver takes no length and trusts every offset."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import NamedTuple

from ..errors import InvalidImageCudaException

ELF_MAGIC = b"\x7fELF"
FATBIN_MAGIC = b"\x50\xed\x55\xba"

_ELF_HEADER = struct.Struct("<4xB2xBB7x2xH4x8xQQI2xHHHHH")
_SECTION = struct.Struct("<II8x8xQQI4x8x8x")
_SEGMENT = struct.Struct("<8xQ16xQ16x")
_SECTION_INDEX = struct.Struct("<I")
_SYMBOL = struct.Struct("<IBBH8xQ")
_ATTRIBUTE = struct.Struct("<BBH")
_PARAMETER = struct.Struct("<4xHHI")
_EM_CUDA = 190
_SYMBOL_TABLE, _SECTION_INDICES = 2, 18
_RESERVED_SECTIONS, _ELSEWHERE = 0xFF00, 0xFFFF
# Names and tables may overlap, and a small file could make us read each byte endlessly often.
_MOST_READINGS = 16
# NULL and NOBITS, then CUDA's global, local, shared and reserved shared memory.
_WITHOUT_BYTES = {0, 8, 0x70000007, 0x70000009, 0x7000000A, 0x70000015}
_FUNCTION, _IS_KERNEL = 2, 0x10
_OBJECTS = (1, 13)  # The second is for relocatable code.
_SPACES = {".nv.global": "global", ".nv.global.init": "global", ".nv.constant3": "const"}
_SIZED_ATTRIBUTE = 4
_REQUIRED_BLOCK, _SMALL_PARAMETER, _LARGE_PARAMETER = 0x10, 0x17, 0x45


class Cubin(NamedTuple):
    architecture: int
    kernels: dict[str, bytes]  # Each symbol's table of attributes.
    variables: dict[str, tuple[str, int]]  # Each symbol's space and size.

    def required_block(self, symbol: str) -> tuple[int, ...] | None:
        """Return the kernel's `.reqntid`, if it has one."""
        for attribute, value in self._attributes(symbol):
            if attribute == _REQUIRED_BLOCK and len(value) == 12:
                return struct.unpack("<3I", value)
        return None

    def parameter_layout(self, symbol: str) -> list[tuple[int, int]]:
        """Return the offset and size of each parameter, as the driver would."""
        found = []
        for attribute, value in self._attributes(symbol):
            if attribute in (_SMALL_PARAMETER, _LARGE_PARAMETER) and len(value) == _PARAMETER.size:
                index, offset, packed = _PARAMETER.unpack(value)
                size = packed >> 18 if attribute == _SMALL_PARAMETER else packed & 0xFFFF
                found.append((index, offset, size))
        return [(offset, size) for _, offset, size in sorted(found)]

    def _attributes(self, symbol: str) -> Iterator[tuple[int, bytes]]:
        table, at = self.kernels.get(symbol, b""), 0
        while at + _ATTRIBUTE.size <= len(table):
            form, attribute, size = _ATTRIBUTE.unpack_from(table, at)
            at += _ATTRIBUTE.size
            if form == _SIZED_ATTRIBUTE:
                yield attribute, table[at : at + size]
                at += size


class Reader:
    """Bounds-checked access to `data`, which messages call `what`."""

    def __init__(self, data: memoryview, what: str) -> None:
        self.data, self.what = data, what
        self._allowance = _MOST_READINGS * len(data)

    def span(self, offset: int, size: int, part: str) -> memoryview:
        if offset + size > len(self.data):
            raise InvalidImageCudaException(
                f"{self.what} is truncated: its {part} would end at byte {offset + size}, but it "
                f"has {len(self.data)}; copy or build it again"
            )
        return self.data[offset : offset + size]

    def require(self, condition: bool, part: str) -> None:
        if not condition:
            raise self.damaged(part)

    def damaged(self, part: str) -> InvalidImageCudaException:
        return InvalidImageCudaException(
            f"{self.what} is damaged: its {part} makes no sense; copy or build it again"
        )

    def copy(self, data: memoryview | bytes, part: str) -> bytes:
        self._allowance -= len(data)
        self.require(self._allowance >= 0, part)
        return bytes(data)

    def name(self, strings: bytes, start: int, part: str) -> str:
        end = strings.find(b"\0", start)
        self.require(end >= 0, part)
        return self.copy(strings[start:end], part).decode(errors="replace")


def read_cubin(data: memoryview, label: str) -> Cubin:
    reader = Reader(data, f"the cubin in {label}")
    fields = _ELF_HEADER.unpack(reader.span(0, _ELF_HEADER.size, "header"))
    word_size, _, abi, machine, segments_at, sections_at, flags = fields[:7]
    segment_size, segment_count, section_size, section_count, names_index = fields[7:]
    if machine != _EM_CUDA or word_size != 2:
        raise InvalidImageCudaException(
            f"{label} is an ELF file but no cubin (a host program, object or library?); "
            "build one with nvcc -cubin"
        )
    reader.require(section_size == _SECTION.size, "header")
    # From some 22,000 kernels on, these two outgrow their fields and move to the first section.
    *_, size, link = _SECTION.unpack(reader.span(sections_at, section_size, "section table"))
    section_count = section_count or size
    names_index = link if names_index == _ELSEWHERE else names_index
    reader.require(names_index < section_count, "header")
    reader.require(segment_size == _SEGMENT.size or not segment_count, "header")
    table = reader.span(sections_at, section_count * section_size, "section table")
    segments = reader.span(segments_at, segment_count * segment_size, "segment table")
    for offset, size in _SEGMENT.iter_unpack(segments):
        reader.span(offset, size, "code")
    headers = list(_SECTION.iter_unpack(table))
    contents = [
        data[:0] if kind in _WITHOUT_BYTES else reader.span(offset, size, "code")
        for _, kind, offset, size, _ in headers
    ]
    strings = bytes(contents[names_index])
    names = [reader.name(strings, header[0], "section table") for header in headers]
    sections = dict(zip(names, contents, strict=True))
    # The architecture moved up a byte with version 8 of CUDA's ELF ABI.
    cubin = Cubin((flags >> 8 if abi >= 8 else flags) & 0xFF, {}, {})
    indices = {
        link: content
        for (_, kind, _, _, link), content in zip(headers, contents, strict=True)
        if kind == _SECTION_INDICES
    }
    for index, (_, kind, _, _, link) in enumerate(headers):
        reader.require(link < section_count, "section table")
        if kind != _SYMBOL_TABLE:
            continue
        tables = contents[index], contents[link], indices.get(index, data[:0])
        for symbol, info, other, section, extent in _symbols(reader, names, *tables):
            if section and info & 15 == _FUNCTION and other & _IS_KERNEL:
                attributes = sections.get(f".nv.info.{symbol}", b"")
                cubin.kernels[symbol] = reader.copy(attributes, "symbol table")
            elif section in _SPACES and info & 15 in _OBJECTS:
                cubin.variables[symbol] = _SPACES[section], extent
    return cubin


def _symbols(
    reader: Reader, sections: list[str], table: memoryview, names: memoryview, indices: memoryview
) -> Iterator[tuple[str, int, int, str, int]]:
    """Yield each symbol's name, its two bytes of flags, the name of its section, and its size."""
    part = "symbol table"
    reader.require(len(table) % _SYMBOL.size == 0, part)
    strings, rows = reader.copy(names, part), _SYMBOL.iter_unpack(reader.copy(table, part))
    for row, (name_at, info, other, home, extent) in enumerate(rows):
        if home == _ELSEWHERE:
            reader.require((row + 1) * _SECTION_INDEX.size <= len(indices), part)
            (home,) = _SECTION_INDEX.unpack_from(indices, row * _SECTION_INDEX.size)
        elif home >= max(_RESERVED_SECTIONS, len(sections)):
            home = 0  # Which has no name.
        reader.require(home < len(sections), part)
        yield reader.name(strings, name_at, part), info, other, sections[home], extent
