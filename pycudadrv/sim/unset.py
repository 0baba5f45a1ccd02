"""Finds reads of uninitialised memory.

In global and shared memory the read itself is the fault. Local memory is different: debug
builds copy padding, empty objects and unset variables around in it. A value from there is
followed through moves and local stores, and reported once it is computed with or stored elsewhere.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from .._image.ptx_body import Instruction
from .._image.ptx_operands import Number
from ..errors import IllegalAddressCudaException
from .datatypes import Array, spread
from .faults import Fault, whereabouts
from .flow import Step
from .frame import Frame, Register

if TYPE_CHECKING:
    from .access import Access, Part

_COPIES = ("mov", "cvt", "st")


def _mixes(instruction: Instruction) -> bool:
    """Whether it may join set and unset bits, as a bit-field or a struct parameter does."""
    masks = instruction.opcode in ("and", "or") and isinstance(instruction.operands[-1], Number)
    return masks or instruction.opcode in ("bfi", "prmt") or "param" in str(instruction)


def _marks(access: Access, part: Part, written: Array) -> tuple[list[Array], Array, int]:
    """Return a view of the marks for each word of an access, its index, and a full word."""
    width = min(access.dtype.itemsize, 8)
    words = written.view(f"u{width}")
    views = [words[word:] for word in range(access.size // width)]
    return views, part.offsets // width, int.from_bytes(b"\1" * width, "little")


def _fault(frame: Frame, access: Access, space: str, lane: int, address: int) -> Fault:
    return Fault(
        IllegalAddressCudaException,
        lane,
        f"uninitialised {access} in {space} memory",
        "write it first" + ", with a barrier between" * (space == "shared"),
        whereabouts(frame.wave, lane, address, access.size),
    )


class Unset:
    """An origin has two rows: for each thread an address or 0, and which read that was."""

    def __init__(self) -> None:
        self._origins: dict[Register, Array] = {}
        self._reads: list[tuple[Step, Access]] = []
        self._numbers: dict[Step, int] = {}
        self._step: Step | None = None
        self._carried: Array | None = None  # The origin of what the present step moves.

    def run(self, frame: Frame, step: Step) -> None:
        self._step, self._carried = step, None
        for register in self._origins.keys() & step.reads if self._origins else ():
            if (origin := self._origins[register][:, frame.where])[0].any():
                instruction = step.instruction
                if instruction and _mixes(instruction):
                    break
                self._carried = origin
                if instruction and instruction.opcode not in _COPIES:
                    raise self._report(frame, origin, slice(None))
        step.run(frame)
        for register in step.writes:
            if self._carried is not None and register not in self._origins:
                self._origins[register] = np.zeros((2, frame.wave.size), np.int64)
            if register in self._origins:
                carried = 0 if self._carried is None else self._carried
                self._origins[register][:, frame.where] = carried

    def _report(self, frame: Frame, origin: Array, chosen: slice | Array) -> Exception:
        first = int((origin[0][chosen] != 0).argmax())
        address, number = origin[:, chosen][:, first].tolist()
        step, access = self._reads[number]
        fault = _fault(frame, access, "local", frame.lanes[chosen][first], address)
        return fault.report(frame, step.instruction)

    def read(self, frame: Frame, access: Access, part: Part) -> None:
        region, lanes = part.region, frame.lanes[part.chosen]
        if region.written is None:
            return
        views, index, full = _marks(access, part, region.written)
        instruction, width = self._step and self._step.instruction, views[0].itemsize
        used, unset = instruction.used_bytes if instruction else -1, []
        for word, view in enumerate(views):
            needed = full & sum(1 << 8 * i for i in range(width) if used >> word * width + i & 1)
            if needed:
                # Compilers do not mark all the padding in the memory that they lay out.
                marks = view.take(index) & needed
                unset.append(marks != needed if region.space == "global" else marks == 0)
        if not unset:
            return
        bad = spread((np.all if region.space == "local" else np.any)(unset, 0), len(lanes))
        if not bad.any():
            return
        addresses = spread(region.base + part.offsets % region.stride, len(lanes))
        if region.space != "local" or self._step is None or access.verb != "read":
            raise _fault(
                frame, access, region.space, lanes[bad.argmax()], addresses.item(bad.argmax())
            )
        if self._step not in self._numbers:
            self._numbers[self._step] = len(self._reads)
            self._reads.append((self._step, access))
        if self._carried is None:
            self._carried = np.zeros((2, len(frame.lanes)), np.int64)
        self._carried[0, part.chosen] = addresses * bad
        self._carried[1] = self._numbers[self._step]

    def write(self, frame: Frame, access: Access, part: Part) -> None:
        region, carried = part.region, self._carried
        doubtful = np.zeros(1, bool) if carried is None else carried[0][part.chosen] != 0
        # One element of a vector may be padding.
        doubtful &= access.count == 1
        if carried is not None and region.space != "local" and doubtful.any():
            raise self._report(frame, carried, part.chosen)
        if region.written is not None:
            views, index, full = _marks(access, part, region.written)
            for view in views:
                view[index] = ~doubtful * view.dtype.type(full)
