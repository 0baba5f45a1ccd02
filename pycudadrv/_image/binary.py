"""Checks cubins and fatbins, because the driver takes no length and trusts every offset."""

from __future__ import annotations

import struct
from typing import NamedTuple

from ..errors import InvalidImageCudaException

ELF_MAGIC = b"\x7fELF"
FATBIN_MAGIC = b"\x50\xed\x55\xba"

_ELF_HEADER = struct.Struct("<4xB2xBB7x2xH4x8xQQI2xHHHHH")
_SECTION = struct.Struct("<II8x8xQQI4x8x8x")
_SEGMENT = struct.Struct("<8xQ16xQ16x")
_SYMBOL = struct.Struct("<I2xH16x")
_FATBIN_HEADER = struct.Struct("<4x2xHQ")
_FATBIN_ENTRY = struct.Struct("<H2xIQ12xI")
_EM_CUDA = 190
_SYMBOL_TABLE = 2
_RESERVED_SECTIONS = 0xFF00
# NULL and NOBITS, then CUDA's global, local, shared and reserved shared memory.
_WITHOUT_BYTES = {0, 8, 0x70000007, 0x70000009, 0x7000000A, 0x70000015}
_SIZED_ATTRIBUTE, _REQUIRED_BLOCK = 4, 0x10


class Cubin(NamedTuple):
    architecture: int
    sections: dict[str, memoryview]

    def required_block(self, symbol: str) -> tuple[int, ...] | None:
        """Return the kernel's `.reqntid`, if it has one."""
        info, at = self.sections.get(f".nv.info.{symbol}", memoryview(b"")), 0
        while at + 4 <= len(info):
            form, attribute, size = struct.unpack_from("<BBH", info, at)
            if attribute == _REQUIRED_BLOCK and at + 16 <= len(info):
                return struct.unpack_from("<3I", info, at + 4)
            at += 4 + (size if form == _SIZED_ATTRIBUTE else 0)
        return None


class _Reader:
    def __init__(self, data: memoryview, what: str) -> None:
        self.data, self.what = data, what

    def span(self, offset: int, size: int, part: str) -> memoryview:
        if offset + size > len(self.data):
            raise InvalidImageCudaException(
                f"{self.what} is truncated: its {part} would end at byte {offset + size}, but it "
                f"has {len(self.data)}; copy or build it again"
            )
        return self.data[offset : offset + size]

    def require(self, condition: bool, part: str) -> None:
        if not condition:
            raise InvalidImageCudaException(
                f"{self.what} is damaged: its {part} makes no sense; copy or build it again"
            )


def read_cubin(data: memoryview, label: str) -> Cubin:
    reader = _Reader(data, f"the cubin in {label}")
    fields = _ELF_HEADER.unpack(reader.span(0, _ELF_HEADER.size, "header"))
    word_size, _, abi, machine, segments_at, sections_at, flags = fields[:7]
    segment_size, segment_count, section_size, section_count, names_index = fields[7:]
    if machine != _EM_CUDA or word_size != 2:
        raise InvalidImageCudaException(
            f"{label} is an ELF file but no cubin (a host program, object or library?); "
            "build one with nvcc -cubin"
        )
    reader.require(section_size == _SECTION.size and names_index < section_count, "header")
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
    names, sections = bytes(contents[names_index]), {}
    for (name_at, kind, _, size, link), content in zip(headers, contents, strict=True):
        name_end = names.find(b"\0", name_at)
        reader.require(name_end >= 0 and link < section_count, "section table")
        sections[names[name_at:name_end].decode(errors="replace")] = content
        if kind == _SYMBOL_TABLE:
            reader.require(size % _SYMBOL.size == 0, "symbol table")
            for symbol_at, home in _SYMBOL.iter_unpack(content):
                placed = home < section_count or home >= _RESERVED_SECTIONS
                reader.require(placed and symbol_at < len(contents[link]), "symbol table")
    # The architecture moved up a byte with version 8 of CUDA's ELF ABI.
    return Cubin((flags >> 8 if abi >= 8 else flags) & 0xFF, sections)


def read_fatbin(data: memoryview, label: str) -> list[str]:
    """Check a fatbin, and return the architectures that it holds."""
    reader = _Reader(data, f"the fatbin in {label}")
    at, size = _FATBIN_HEADER.unpack(reader.span(0, _FATBIN_HEADER.size, "header"))
    reader.require(at >= _FATBIN_HEADER.size and size > 0, "header")
    end = at + len(reader.span(at, size, "contents"))
    architectures = []
    while at < end:
        entry = reader.span(at, _FATBIN_ENTRY.size, "entry")
        kind, header_size, payload_size, architecture = _FATBIN_ENTRY.unpack(entry)
        reader.require(header_size >= _FATBIN_ENTRY.size, "entry")
        payload = reader.span(at + header_size, payload_size, "entry")
        if payload[:4] == ELF_MAGIC:
            read_cubin(payload, label)
        architectures.append(f"{'compute' if kind == 1 else 'sm'}_{architecture}")
        at += header_size + payload_size
    return architectures
