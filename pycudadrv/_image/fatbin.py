"""Reads and checks fatbins: containers of PTX and cubins, each perhaps compressed."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ..errors import InvalidImageCudaException
from .binary import ELF_MAGIC, Reader, read_cubin
from .limits import MAX_IMAGE_BYTES

PTX, CUBIN = 1, 2

_HEADER = struct.Struct("<4x2xHQ")
_ENTRY = struct.Struct("<H2xIQI8xI8xQQQ")
_PREFIXES = {PTX: "compute", CUBIN: "sm", 8: "lto"}
_LZ4, _ZSTD, _ONE_ARCHITECTURE, _ONE_FAMILY = 0x2000, 0x8000, 0x100000, 0x200000


class Entry(NamedTuple):
    kind: int
    architecture: int
    flags: int
    start: int
    size: int
    full_size: int  # Once decompressed; 0 if it is not compressed.
    readable: bool  # What is obfuscated, or packed in an unknown way, is left to the driver.

    @property
    def name(self) -> str:
        """The target as nvcc spells it, such as "compute_90a"."""
        suffix = "a" if self.flags & _ONE_ARCHITECTURE else "f" if self.flags & _ONE_FAMILY else ""
        return f"{_PREFIXES.get(self.kind, 'unknown')}_{self.architecture}{suffix}"

    def runs_on(self, capability: int) -> bool:
        if self.flags & _ONE_ARCHITECTURE:
            return self.architecture == capability
        portable = self.kind == PTX and not self.flags & _ONE_FAMILY
        same_family = self.architecture // 10 == capability // 10
        return self.architecture <= capability and (portable or same_family)

    def contents(self, fatbin: bytes, label: str) -> memoryview:
        stored = memoryview(fatbin)[self.start : self.start + self.size]
        if not self.flags & (_LZ4 | _ZSTD):
            return stored
        import cramjam

        reader, part = _reader(fatbin, label), f"compressed {self.name} entry"
        reader.require(self.full_size > 0, part)
        try:
            # Unlike a bytearray, this touches no memory for a size that turns out to be a lie.
            output = np.empty(self.full_size, np.uint8).data
            if self.flags & _ZSTD:
                size = cramjam.zstd.decompress_into(stored, output)
            else:
                size = cramjam.lz4.decompress_block_into(stored, output, self.full_size)
        except (cramjam.DecompressionError, MemoryError) as error:
            raise reader.damaged(part) from error
        reader.require(size == self.full_size, part)
        return output


def read_entries(data: bytes, label: str) -> tuple[Entry, ...]:
    """Check a fatbin and all that it holds, since the driver may pick any of it."""
    entries = tuple(_entries(data, label))
    readable = [entry for entry in entries if entry.readable]
    if (total := sum(entry.full_size for entry in readable)) >= MAX_IMAGE_BYTES:
        raise InvalidImageCudaException(
            f"the fatbin in {label} would unpack to {total} bytes, and the limit is "
            f"{MAX_IMAGE_BYTES >> 30} GiB; unless it is damaged, build it for fewer architectures"
        )
    for entry in readable:
        contents = entry.contents(data, label)
        is_elf = contents[: len(ELF_MAGIC)] == ELF_MAGIC
        _reader(data, label).require(is_elf == (entry.kind == CUBIN), f"{entry.name} entry")
        if is_elf:
            read_cubin(contents, label)
    return entries


def _entries(data: bytes, label: str) -> Iterator[Entry]:
    reader = _reader(data, label)
    at, size = _HEADER.unpack(reader.span(0, _HEADER.size, "header"))
    reader.require(at >= _HEADER.size and size > 0, "header")
    end = at + len(reader.span(at, size, "contents"))
    while at < end:
        fields = _ENTRY.unpack(reader.span(at, _ENTRY.size, "entry"))
        kind, header_size, padded_size, packed_size, architecture, flags, key, full_size = fields
        start = at + header_size
        at = start + len(reader.span(start, padded_size, "entry"))
        fits = header_size >= _ENTRY.size and packed_size <= padded_size and at <= end
        reader.require(fits, "entry")
        packed = bool(flags & (_LZ4 | _ZSTD))
        readable = kind in (PTX, CUBIN) and (packed or not packed_size) and not key
        size = packed_size or padded_size
        yield Entry(kind, architecture, flags, start, size, full_size * packed, readable)


def choose(entries: Iterable[Entry], kind: int, capability: int) -> Entry | None:
    """Return the newest entry of a kind that the device runs, or failing that the oldest."""
    candidates = [entry for entry in entries if entry.kind == kind and entry.readable]
    if runnable := [entry for entry in candidates if entry.runs_on(capability)]:
        # Of two for one architecture, the longer name is the more specific.
        return max(runnable, key=lambda entry: (entry.architecture, len(entry.name)))
    return min(candidates, key=lambda entry: entry.architecture, default=None)


def _reader(data: bytes, label: str) -> Reader:
    return Reader(memoryview(data), f"the fatbin in {label}")
