"""Checked loads, stores and atomic updates in Python, for all the threads of a frame at once.

They serve the instructions that NumPy computes, and any access that the loop will not do itself.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from ..._bounds import wording
from ...errors import (
    CudaException,
    IllegalAddressCudaException,
    MisalignedAddressCudaException,
    OutOfBoundsException,
)
from ..ir.datatypes import Array, spread
from ..ir.operations import Access, Atomic, Transfer
from ..memory.regions import GLOBAL_BASE, GLOBAL_WINDOW_BITS, SPACE_BASES, WINDOW_BITS, Part, Region
from . import peers, primitives
from .faults import Fault, overrun, whereabouts
from .frame import Frame

_ALL = slice(None)

_REACHES = {
    "global": ("global", "const"),
    "const": ("const",),
    "generic": ("global", "const", *SPACE_BASES),
} | {space: (space,) for space in SPACE_BASES}

#: Changes a region at those offsets, one thread after another, and returns what each thread found.
Update = Callable[[Region, Array, Sequence[Array]], Array]


def load(frame: Frame, access: Access, addresses: Array) -> list[Array]:
    """Return an array for each element of the vector."""
    parts, loaded = locate(frame, access, spread(addresses, len(frame.lanes))), []
    for part in parts:
        frame.wave.observer.load(frame.lanes, access, part)
        cells, index = part.region.view(access.dtype), part.offsets >> access.shift

        loaded.append([cells[element:].take(index) for element in range(access.count)])
    return [_join(frame, parts, pieces) for pieces in zip(*loaded, strict=True)]


def store(frame: Frame, access: Access, addresses: Array, values: Sequence[Array]) -> None:
    wave, count = frame.wave, len(frame.lanes)
    for part in locate(frame, access, spread(addresses, count)):
        region = part.region
        own = [value if len(value) == 1 else value[part.chosen] for value in values]
        wave.observer.store(frame.lanes, access, part, own)
        cells, index = region.view(access.dtype), part.offsets >> access.shift
        for element, value in enumerate(own):
            cells[element:][index] = value
        wave.launch.clock.effects += 1
        wave.launch.clock.progress += region.space != "local"


def modify(
    frame: Frame, access: Access, addresses: Array, values: Sequence[Array], update: Update | Atomic
) -> Array:
    wave, count = frame.wave, len(frame.lanes)
    if isinstance(update, Atomic):
        update = partial(primitives.update, update, wave.launch.clock)
    parts, found = locate(frame, access, spread(addresses, count)), []
    for part in parts:
        wave.observer.before_update(frame.lanes, access, part)
        own = [spread(value, count)[part.chosen] for value in values]
        found.append(update(part.region, part.offsets, own))

        wave.observer.after_update(frame.lanes, access, part, found[-1], own)
        if (
            part.region.view(access.dtype)[part.offsets >> access.shift].tobytes()
            != found[-1].tobytes()
        ):
            wave.launch.clock.effects += 1
            wave.launch.clock.progress += 1
    return _join(frame, parts, found)


def carry_out(frame: Frame, transfer: Transfer) -> None:
    access, address, sources, results, atomic = transfer
    addresses, values = frame.address(address), [frame[each] for each in sources]
    if atomic:
        found = [modify(frame, access, addresses, values, atomic)]
    elif values:
        store(frame, access, addresses, values)
        return
    else:
        found = load(frame, access, addresses)
    for register, value in zip(results, found, strict=True):
        if register:
            frame[register] = value


def bytes_at(frame: Frame, access: Access, address: int) -> tuple[Region, int]:
    """Return the region that a frame of one thread reaches, and the place in its data."""
    (part,) = locate(frame, access, np.array([address], np.uint64).view(np.int64))
    return part.region, part.offsets.item()


def _join(frame: Frame, parts: list[Part], pieces: Sequence[Array]) -> Array:
    if len(parts) == 1:
        return pieces[0]
    whole = np.empty(len(frame.lanes), pieces[0].dtype)
    for part, piece in zip(parts, pieces, strict=True):
        whole[part.chosen] = piece
    return whole


def locate(frame: Frame, access: Access, addresses: Array) -> list[Part]:
    """Group the threads by region; raises before anything is touched if one is at fault."""
    if part := _part(frame, access, _ALL, addresses):
        return [part]
    addresses, blocks = frame.wave.launch.memory.translate(addresses), None
    if frame.wave.launch.clusters.mapped:
        addresses, blocks = peers.resolve(frame, access, addresses)
        if part := _part(frame, access, _ALL, addresses, blocks):
            return [part]
    shifts = np.where(addresses >= GLOBAL_BASE, GLOBAL_WINDOW_BITS, WINDOW_BITS)
    windows = addresses >> shifts << shifts
    if packing := frame.wave.launch.program.layout.packing:
        shared = SPACE_BASES["shared"]
        windows += packing.ranks(addresses - shared) * (windows == shared)
    order = np.argsort(windows, kind="stable")
    parts, suspects = [], []
    for chosen in np.split(order, np.flatnonzero(np.diff(windows[order])) + 1):
        if part := _part(frame, access, chosen, addresses[chosen], blocks):
            parts.append(part)
        else:
            suspects.append(chosen)
    if suspects:
        for position in np.sort(np.concatenate(suspects)).tolist():
            _check_one(frame, access, frame.lanes[position], addresses.item(position))
    return parts


def _part(
    frame: Frame,
    access: Access,
    chosen: slice | Array,
    addresses: Array,
    blocks: Array | None = None,
) -> Part | None:
    """Return None unless all the addresses are good, and in one region.

    `blocks` says whose shared memory each thread of the frame means, if not its own.
    """
    low, high, bits = (
        addresses.item(addresses.argmin()),
        addresses.item(addresses.argmax()),
        int(np.bitwise_or.reduce(addresses)),
    )
    wave = frame.wave
    region = wave.region(low)
    if (
        region is None
        or low < region.base + region.start
        or high + access.size > region.base + region.size
        or bits % access.size
        or not permits(region, access)
    ):
        return None
    offsets = addresses - region.base
    if region.space == "local":
        offsets = offsets + frame.lanes[chosen] * region.stride
    elif region.space == "shared" and wave.block_count > 1:
        owners = frame.lanes // wave.block_stride if blocks is None else blocks
        offsets = offsets + owners[chosen] * region.stride
    return Part(region, chosen, offsets)


def permits(region: Region, access: Access) -> bool:
    writable = region.space not in ("const", "param")
    return region.space in _REACHES[access.space] and (writable or access.verb == "read")


def _check_one(frame: Frame, access: Access, lane: int, address: int) -> None:
    kind: type[CudaException] = IllegalAddressCudaException
    region = frame.wave.region(address)
    space = region.space if region else access.space
    place = "" if space == "generic" else f" in {space} memory"
    inside = region is not None and region.start <= address - region.base < region.size
    if inside and address % access.size:
        detail = whereabouts(frame.wave, lane, address, access.size)
        advice = f"align the address to {access.size} bytes, or use a narrower type"
        raise Fault(
            MisalignedAddressCudaException, lane, f"misaligned {access}{place}", advice, detail
        )
    if region is None and frame.wave.launch.memory.was_freed(address):
        what, advice = f"{access} in freed memory", "keep the memory alive while kernels use it"
    elif region is None and 0 <= address < 1 << WINDOW_BITS:
        kind, what, advice = (
            OutOfBoundsException,
            f"{access} through a null pointer",
            "pass a buffer",
        )
    elif region is None or not inside or address + access.size > region.base + region.size:
        kind, advice = OutOfBoundsException, wording.ADVICE
        what = overrun(frame.wave, lane, address, access)
    elif region.space not in _REACHES[access.space]:
        what, advice = f"{access.space} {access}{place}", "use a pointer of the right space"
    elif not permits(region, access):
        what, advice = f"{access}{place}, which is read-only", "write to a copy"
    else:
        return
    raise Fault(kind, lane, what, advice, whereabouts(frame.wave, lane, address, access.size))
