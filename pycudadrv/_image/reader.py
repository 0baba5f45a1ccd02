"""Bounds-checked access to a binary file, whose offsets and sizes may all be wrong."""

from __future__ import annotations

from ..errors import InvalidImageCudaException

# Names and tables may overlap, and a small file could make us read each byte endlessly often.
_MOST_READINGS = 16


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
