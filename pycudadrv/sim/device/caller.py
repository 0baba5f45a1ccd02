"""Calls of the functions that the simulator supplies itself, which run a thread at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ..engine import access
from ..engine.frame import Action, Frame
from ..ir.datatypes import Array
from ..ir.operations import Access
from ..ir.refusals import Invalid
from ..isa import arguments
from ..isa.op import Op
from . import printf

_BYTE = Access("read", "generic", np.dtype(np.uint8))


def _address(address: int) -> Array:
    return np.array([address % (1 << 64)], np.uint64).view(np.int64)


class Caller:
    """One thread, and its view of memory."""

    def __init__(self, op: Op, frame: Frame, position: int) -> None:
        self.wave, self.lane = frame.wave, frame.lanes.item(position)
        self.instruction, self.lanes = op.instruction, frame.lanes[position : position + 1]
        self._frame = Frame(frame.wave, self.lanes)

    def read(self, address: int, size: int) -> int:
        how = Access("read", "generic", np.dtype(f"u{size}"))
        (value,) = access.load(self._frame, how, _address(address))
        return int(value.item())

    def write(self, address: int, size: int, value: int) -> None:
        how = Access("write", "generic", np.dtype(f"u{size}"))
        word = np.array([value % (1 << 8 * size)], how.dtype)
        access.store(self._frame, how, _address(address), [word])

    def string(self, address: int, most: int | None = None) -> bytes:
        """Read up to a NUL, or `most` bytes. Running off the end is a fault like any other."""
        if most == 0:
            return b""
        region, start = access.bytes_at(self._frame, _BYTE, address)
        room = region.base + region.size - address
        text = bytes(region.data[start : start + min(room, most or room, printf.LONGEST)])
        text, nul, _ = text.partition(b"\0")
        if not nul and len(text) == room and room != most:
            self.read(address + room, 1)
        return text


def each_thread(sizes: Sequence[int], function: Callable[..., int]) -> Callable[[Op], Action]:
    """Decode a call of `function(caller, *arguments)`, whose arguments have so many bytes.

    Each comes as one unsigned integer, also if it is a struct.
    """
    widths = [-(-size // 8) for size in sizes]

    def decode(op: Op) -> Action:
        op.flag("uni")
        results, name, given = arguments.parts(op)
        inputs, outputs = (
            [arguments.words(op, each) for each in side] for side in (given, results)
        )
        if [*map(arguments.width, inputs)] != widths or [*map(arguments.width, outputs)] not in (
            [],
            [1],
        ):
            bits = ", ".join(str(64 * width) for width in widths)
            raise Invalid(f"{name.name} takes {len(sizes)} arguments, of at most {bits or 0} bits")
        targets = arguments.variables(word for each in outputs for word in each)
        op.reads |= arguments.variables(word for each in inputs for word in each)
        op.writes |= targets

        def run(frame: Frame) -> None:
            count = len(frame.lanes)
            columns = [[frame[word].tolist() for word in each] for each in inputs]
            returned = []
            for position in range(count):
                values = (
                    sum(word[position] << 64 * at for at, word in enumerate(words)) % (1 << 8 * n)
                    for words, n in zip(columns, sizes, strict=True)
                )
                returned.append(function(Caller(op, frame, position), *values))
            frame.wave.launch.clock.effects += 1
            for target in targets:
                frame[target] = np.array(returned, np.int64).astype(target.dtype)

        return run

    return decode
