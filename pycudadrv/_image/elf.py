"""The tables of a 64-bit ELF file, which is the form of cubins and of the host's binaries."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import Any

import numpy as np

from .reader import Reader

MAGIC = b"\x7fELF"

_IDENTITY = struct.Struct("<4xBB12xH")
_HEADER = struct.Struct("<8xB7xH6x8xQQI2xHHHHH")
_SECTION = np.dtype(
    {
        "names": ["name", "kind", "offset", "size", "link", "info"],
        "formats": ["<u4", "<u4", "<u8", "<u8", "<u4", "<u4"],
        "offsets": [0, 4, 24, 32, 40, 44],
        "itemsize": 64,
    }
)
_SEGMENT = np.dtype(
    {"names": ["offset", "size"], "formats": ["<u8", "<u8"], "offsets": [8, 32], "itemsize": 56}
)
_SYMBOL = np.dtype("<u4,u1,u1,<u2,<u8,<u8")
_EM_CUDA, _RELOCATABLE = 190, 1
_SYMBOL_TABLE, _SECTION_INDICES = 2, 18
_RESERVED_SECTIONS, _ELSEWHERE = 0xFF00, 0xFFFF
# NULL and NOBITS, then CUDA's global, local, shared and reserved shared memory.
_WITHOUT_BYTES = (0, 8, 0x70000007, 0x70000009, 0x7000000A, 0x70000015)

Column = np.ndarray[Any, Any]


def is_for_gpu(reader: Reader) -> bool:
    return bool(_IDENTITY.unpack(reader.span(0, _IDENTITY.size, "header"))[2] == _EM_CUDA)


def is_64_bit(reader: Reader) -> bool:
    """Return whether it has 64-bit, little-endian fields."""
    return _IDENTITY.unpack(reader.span(0, _IDENTITY.size, "header"))[:2] == (2, 1)


class Elf:
    """Checks every offset. Whole columns are checked at once, since there may be a million rows."""

    def __init__(self, reader: Reader) -> None:
        self.reader = reader
        fields = _HEADER.unpack(reader.span(0, _HEADER.size, "header"))
        self.abi, kind, segments_at, sections_at, self.flags = fields[:5]
        segment_size, segment_count, section_size, count, names_index = fields[5:]
        self.relocatable: bool = kind == _RELOCATABLE
        reader.require(section_size == _SECTION.itemsize, "header")
        reader.require(segment_size == _SEGMENT.itemsize or not segment_count, "header")
        #: Where the last of its parts ends.
        self.end: int = _HEADER.size
        # From some 22,000 kernels on, these two outgrow their fields and move to the first section.
        first = self._table(sections_at, 1, _SECTION, "section table")[0]
        count = count or int(first["size"])
        names_index = int(first["link"]) if names_index == _ELSEWHERE else names_index
        reader.require(names_index < count, "header")
        self.sections = self._table(sections_at, count, _SECTION, "section table")
        self._check_extents(self._table(segments_at, segment_count, _SEGMENT, "segment table"))
        self._has_bytes = ~np.isin(self.sections["kind"], _WITHOUT_BYTES)
        self._check_extents(self.sections[self._has_bytes])
        reader.require(bool(self.sections["link"].max() < count), "section table")
        self._names = self._strings(names_index, self.sections["name"], "section table")

    def contents(self, index: int) -> memoryview:
        _, _, offset, size, _, _ = self.sections[index].item()
        return self.reader.data[offset : offset + size * bool(self._has_bytes[index])]

    def name(self, index: int) -> str:
        return self.reader.name(self._names, int(self.sections["name"][index]), "section table")

    def named(self, name: str) -> list[int]:
        """Return the indices of the sections of that name."""
        wanted, starts, at = name.encode() + b"\0", [], -1
        while (at := self._names.find(wanted, at + 1)) >= 0:
            starts.append(at)
        found: list[int] = np.flatnonzero(np.isin(self.sections["name"], starts)).tolist()
        return found

    def symbol_tables(self) -> Iterator[Symbols]:
        kinds, links, part = self.sections["kind"], self.sections["link"], "symbol table"
        tables = np.flatnonzero(kinds == _SYMBOL_TABLE).tolist()
        self.reader.require(len(tables) <= 1, part)  # As ELF demands.
        for index in tables:
            table = self.contents(index)
            self.reader.require(len(table) % _SYMBOL.itemsize == 0, part)
            rows = np.frombuffer(table, _SYMBOL)
            homes = rows["f3"].astype(np.uint32)
            elsewhere = np.flatnonzero(homes == _ELSEWHERE)
            homes[homes >= max(_RESERVED_SECTIONS, len(kinds))] = 0
            if len(elsewhere):
                found = np.flatnonzero((kinds == _SECTION_INDICES) & (links == index))
                indices = self.contents(found[-1]) if len(found) else table[:0]
                self.reader.require(4 * int(elsewhere[-1]) + 4 <= len(indices), part)
                homes[elsewhere] = np.frombuffer(indices, "<u4", len(indices) // 4)[elsewhere]
            self.reader.require(bool(homes.max(initial=0) < len(kinds)), part)
            yield Symbols(self.reader, rows, homes, self._strings(links[index], rows["f0"], part))

    def _table(self, start: int, count: int, row: np.dtype[Any], part: str) -> Column:
        table = self.reader.span(start, count * row.itemsize, part)
        self.end = max(self.end, start + len(table))
        return np.frombuffer(table, row)

    def _check_extents(self, rows: Column) -> None:
        if len(rows):  # As floats, the sums cannot overflow, and are exact within any file.
            last = rows[np.argmax(rows["offset"].astype(float) + rows["size"])]
            offset, size = int(last["offset"]), int(last["size"])
            self.end = max(self.end, offset + len(self.reader.span(offset, size, "code")))

    def _strings(self, index: int, starts: Column, part: str) -> bytes:
        strings = bytes(self.contents(index))
        self.reader.require(not len(starts) or int(starts.max()) <= strings.rfind(b"\0"), part)
        return strings


class Symbols:
    """A symbol table, as columns. `homes` holds each symbol's section, or 0 if it has none."""

    def __init__(self, reader: Reader, rows: Column, homes: Column, strings: bytes) -> None:
        self._reader, self._starts, self._strings = reader, rows["f0"], strings
        self.kinds, self.bindings = rows["f1"] & 15, rows["f1"] >> 4
        self.others, self.undefined, self.sizes = rows["f2"], rows["f3"] == 0, rows["f5"]
        self.homes = homes

    def names(self, chosen: Column) -> list[str]:
        name, strings = self._reader.name, self._strings
        return [name(strings, start, "symbol table") for start in self._starts[chosen].tolist()]
