"""The patterns that spread a tile's columns over the banks of shared memory."""

from __future__ import annotations

from ..ir.datatypes import Array


def swizzled(addresses: Array, span: Array | int, phase: Array | int = 0) -> Array:
    """Return where the bytes meant for these shared addresses lie, in rows of `span` bytes.

    The number of an address's 128-byte line, less `phase`, picks the order of the 16-byte pieces
    in its row. A span of 16 leaves all in place.
    """
    return addresses ^ ((addresses >> 7) - phase & (span >> 4) - 1) << 4
