"""What goes wrong in a kernel, and its report."""

from __future__ import annotations

from collections.abc import Iterator

from ..._backend.protocol import View
from ..._bounds import wording
from ..._image.ptx_body import Instruction
from ...errors import CudaException
from ..ir.operations import Access
from ..memory.regions import GLOBAL_WINDOW_BITS, SPACE_BASES
from .wave import Wave

_CALLERS_SHOWN = 8


class Fault(Exception):
    """One thread's fault. The scheduler, which knows the instruction, turns it into a report."""

    def __init__(
        self, kind: type[CudaException], lane: int, what: str, advice: str, *details: str
    ) -> None:
        self.kind, self.lane, self.what = kind, int(lane), what
        self.advice, self.details = advice, details

    def report(self, wave: Wave, instruction: Instruction | None, *more: str) -> CudaException:
        lines = [
            f"{wave.launch.program.name}: {self.what}; {self.advice}",
            *self.details,
            f"block {wave.block_index(self.lane)}, thread {wave.thread_index(self.lane)}",
        ]
        if instruction is not None:
            lines += _places(wave, self.lane, instruction)
        return self.kind("\n  ".join([*lines, *more]))


def _places(wave: Wave, lane: int, instruction: Instruction) -> Iterator[str]:
    program = wave.launch.program
    module = program.module
    yield f"PTX line {instruction.line}: {module.line(instruction.line)}"
    if source := module.source(instruction):
        yield f"source line {source}"

    routine, seen = program.routine_of(instruction), set[object]()
    # A link holds only the latest call, so the trail ends where it meets recursion.
    while routine is not program.entry and routine not in seen and len(seen) < _CALLERS_SHOWN:
        seen.add(routine)
        call = program.calls[wave.row(routine.link).item(lane)]
        source = module.source(call.instruction)
        yield f"called from PTX line {call.instruction.line}" + (source and f", {source}")
        routine = call.caller


def _nearest(wave: Wave, lane: int, address: int) -> tuple[str | None, tuple[str, int, int] | None]:
    """Return its space unless that is global, and the nearest array's label, address and size."""
    memory = wave.launch.memory
    space = next((s for s, base in SPACE_BASES.items() if abs(address - base) < 1 << 36), None)
    if space:
        known = wave.variables(space, lane)
    else:
        known = [region.extent() for region in list(memory.regions.values())]
        known += [
            (f"the freed {label.removeprefix('the ')}", base, length)
            for label, base, length in list(memory.freed)
            if base >> GLOBAL_WINDOW_BITS == address >> GLOBAL_WINDOW_BITS
        ]
    return space, min(known, key=lambda each: _distance(address, *each[1:]), default=None)


def _distance(address: int, start: int, length: int) -> int:
    return max(start - address, address - start - length)


def overrun(wave: Wave, lane: int, address: int, access: Access) -> str:
    """Word an access outside an array, as a kernel with bounds checks does."""
    if not (nearest := _nearest(wave, lane, address)[1]):
        return f"{access} outside any array"
    label, base, length = nearest
    views = [each for each in wave.launch.views if 0 <= each.address - base <= length]
    if view := min(views, key=lambda e: _distance(address, e.address, e.length), default=None):
        return f"{access} at {within(view, address - view.address)}"
    size = access.dtype.itemsize
    return f"{access} at {wording.position(address - base, length, label, size, is_typed=False)}"


def within(view: View, offset: int) -> str:
    item_size = 0 if view.dtype is None else view.dtype.itemsize
    return wording.position(offset, view.length, view.label(), item_size)


def whereabouts(wave: Wave, lane: int, address: int, size: int) -> str:
    """Say where an access lies from the nearest buffer or variable."""
    space, nearest = _nearest(wave, lane, address)
    shown = f"address {(address - SPACE_BASES.get(space or '', 0)) % (1 << 64):#x}"
    if not nearest:
        return f"{shown}, and there is no {space + ' variable' if space else 'buffer'} at all"
    label, base, length = nearest
    offset, owner = address - base, f"{label} of {length} bytes"
    if not space:
        argument = wave.launch.argument_near(base)
        owner += f" at {base:#x}" + f", passed as {argument}" * bool(argument)
    if offset < 0:
        return f"{shown} is {-offset} bytes before the start of {owner}"
    if offset >= length:
        return f"{shown} is {offset - length} bytes past the end of {owner}"
    overhang = offset + size - length
    tail = f", and the access ends {overhang} bytes past its end" if overhang > 0 else ""
    return f"{shown} is {offset} bytes into {owner}{tail}"
