"""What copies and fills do alike on a stream and, given None for one, at once."""

from __future__ import annotations

from ..._backend.protocol import Backend, HostArray
from ..host import UPLOAD, Direction


def send(
    backend: Backend, direction: Direction, address: int, host: HostArray, stream: int | None
) -> None:
    (backend.upload if direction is UPLOAD else backend.download)(address, host, stream)


def fill(backend: Backend, address: int, pattern: bytes, count: int, stream: int | None) -> None:
    width = len(pattern)
    skew = -address % width
    if count and not skew:
        backend.fill(address, pattern, count, stream)
    elif count:
        # The driver wants alignment: fill the middle with the pattern rotated, then both ends.
        if count > 1:
            backend.fill(address + skew, pattern[skew:] + pattern[:skew], count - 1, stream)
        for index in range(width):
            element = address if index < skew else address + (count - 1) * width
            backend.fill(element + index, pattern[index : index + 1], 1, stream)


def relay(
    target: Backend,
    to: int,
    source: Backend,
    start: int,
    length: int,
    block: HostArray,
    stream: int | None,
) -> None:
    """Copy through a block on the host, in the order that suits ranges that overlap."""
    offsets = range(0, length, block.size)
    for offset in reversed(offsets) if to > start else offsets:
        part = block[: length - offset]
        source.download(start + offset, part, stream)
        target.upload(to + offset, part, stream)
