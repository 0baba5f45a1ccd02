"""Copies and reductions of tiles through a tensor map, and the maps that a kernel builds itself."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ..._backend.protocol import TENSOR_MAP_BYTES
from ..._image.ptx_operands import Group, Number, Operand
from ...errors import IllegalAddressCudaException, IllegalInstructionCudaException
from ..engine import access, pieces
from ..engine.faults import Fault
from ..engine.frame import Action, Frame, Reader
from ..ir.datatypes import Array, dtype_of, spread
from ..ir.operations import Access
from ..ir.refusals import Invalid
from ..memory import tensor_maps
from ..memory.regions import GLOBAL_BASE, SPACE_BASES
from ..memory.tensor_maps import FIELDS, PIECE, Pieces, TensorMap
from . import atomic
from .bulk import Route, require, require_aligned
from .op import Op
from .ordering import SPACES, memory_order
from .table import action

_U64 = np.dtype(np.uint64)
_RANKS = {f"{rank}d": rank for rank in range(1, 6)}
_MAP_PIECES = np.arange(0, TENSOR_MAP_BYTES, PIECE)
_MAP_ALIGNMENT, _TILE_ALIGNMENT = 64, 128
#: The element types that the copy engine has each reduction for.
_REDUCIBLE = {
    "add": ("u32", "s32", "u64", "f16", "bf16", "f32", "f64"),
    **dict.fromkeys(("min", "max"), ("u32", "s32", "u64", "s64", "f16", "bf16")),
    **dict.fromkeys(("inc", "dec"), ("u32",)),
    **dict.fromkeys(("and", "or", "xor"), ("u32", "s32", "u64")),
}
#: The driver's number for each of PTX's element types. Those beyond are Blackwell's.
_ELEMENT_TYPES = (0, 1, 2, 3, 4, 5, 6, 7, 10, 8, 9, 11, 12)


class _Tiles:
    """One instruction. Shared addresses are called starts, whichever way it goes."""

    def __init__(self, op: Op, reduces: bool) -> None:
        self._op, self._rank = op, _RANKS[op.required(_RANKS)]
        op.flag("tile")
        self._reduction = op.required(atomic.REDUCTIONS) if reduces else ""
        route = Route(op, "tensor", reduces)
        self._loads, self._mover = route.to == "shared", route.mover
        if route.origin == route.to or (reduces and self._loads):
            raise op.unsupported()
        shared, tensor = route.operands(2)[:: 1 if self._loads else -1]
        self._map = op.access(Access("read", "generic", _U64, 2))
        start = op.address(op.base(shared), "shared")
        self.action = route.action(start, self._place(tensor), self._move)

    def _place(self, operand: Operand) -> list[Reader]:
        """Decode `[map, {x, y}]`."""
        op = self._op
        if not (isinstance(operand, Group) and operand.bracket == "[" and len(operand.items) == 2):
            raise Invalid(f"{op.instruction} needs a tensor map and coordinates in brackets")
        coordinates = op.vector(operand.items[1], self._rank)
        address = op.address(op.base(Group("[", operand.items[:1])), "generic")
        return [address, *(op.source(each, "s32") for each in coordinates)]

    def _maps(self, frame: Frame, addresses: Array) -> Iterator[tuple[TensorMap, Array]]:
        """Yield each distinct map, with the positions of the threads that name it."""
        _require_reachable(frame, addresses)
        require_aligned(frame, addresses, _MAP_ALIGNMENT, "a tensor map")
        owners = np.arange(len(addresses)).repeat(len(_MAP_PIECES))
        readers, at = frame.select(owners), (addresses[:, None] + _MAP_PIECES).ravel()
        rows = np.stack(access.load(readers, self._map, at), 1).reshape(len(addresses), -1)
        frame.wave.observer.use_map(readers.lanes, self._map, at)
        users: dict[bytes, list[int]] = {}
        for position, row in enumerate(rows):
            users.setdefault(row.tobytes(), []).append(position)
        for data, positions in users.items():
            try:
                tensor_map = tensor_maps.read(data)
            except ValueError as error:
                raise Fault(
                    IllegalInstructionCudaException,
                    frame.lanes[positions[0]],
                    f"the tensor map has no valid {error}",
                    "pass a CudaTensorMap of this device, or set each field within its limits",
                ) from None
            yield tensor_map, np.array(positions)

    def _move(self, frame: Frame, starts: Array, values: list[Array]) -> Array:
        require_aligned(frame, starts, _TILE_ALIGNMENT, "a tile in shared memory")
        coordinates, moved = np.stack(values[1:], 1).astype(np.int64), np.zeros_like(starts)
        for tensor_map, chosen in self._maps(frame, values[0]):
            self._check(frame.select(chosen), tensor_map, coordinates[chosen])
            tiles = tensor_map.pieces(starts[chosen], coordinates[chosen])
            owners = chosen.repeat(tensor_map.tile_bytes // PIECE)
            (self._load if self._loads else self._store)(frame, tensor_map, owners, tiles)
            moved[chosen] = tensor_map.tile_bytes
        return moved

    def _check(self, frame: Frame, tensor_map: TensorMap, coordinates: Array) -> None:
        rank, unit, name = self._rank, tensor_map.unit, self._reduction
        require(
            frame,
            np.array([tensor_map.rank == rank]),
            lambda at: f"the copy has {rank} coordinates, and its map {tensor_map.rank} axes",
            f"use .{tensor_map.rank}d, or map an array of {rank} axes",
        )
        require(
            frame,
            coordinates[:, 0] * unit % PIECE == 0,
            lambda at: f"a tile starts at element {coordinates[at, 0]} of the last axis",
            f"start it at a multiple of {PIECE // unit} elements, which is {PIECE} bytes",
        )
        require(
            frame,
            (coordinates.min(1) >= 0) | self._loads,
            lambda at: f"a tile is stored at the coordinates {tuple(coordinates[at].tolist())}",
            "only a load may start before the array",
        )
        if name:
            require(
                frame,
                np.array([tensor_map.kind in _REDUCIBLE[name]]),
                lambda at: f"there is no .{name} for a tensor map of .{tensor_map.kind}",
                f"map an array of .{', .'.join(_REDUCIBLE[name])}",
            )

    def _load(self, frame: Frame, tensor_map: TensorMap, owners: Array, tiles: Pieces) -> None:
        rounding = tensor_maps.to_tensor_float if tensor_map.rounds else None
        whole, outside = tiles.inside == PIECE, tiles.inside == 0
        groups = [(PIECE, owners, tiles, whole, outside)]
        if (cut := ~(whole | outside)).any():
            threads, elements = _elements(owners, tiles, cut, tensor_map.size)
            inside = elements.inside > 0
            groups.append((tensor_map.size, threads, elements, inside, ~inside))
        for size, threads, (shared, array, _), copied, filled in groups:
            self._mover.copy(frame, threads[copied], array[copied], shared[copied], size, rounding)
            self._mover.fill(frame, threads[filled], shared[filled], size, tensor_map.fill)

    def _store(self, frame: Frame, tensor_map: TensorMap, owners: Array, tiles: Pieces) -> None:
        """A GPU writes whole pieces, so a row's last may run past the extent, into its padding."""
        whole, size = tiles.inside == PIECE, tensor_map.size
        singly = (tiles.inside > 0) & (~whole | bool(self._reduction))
        if not self._reduction:
            self._mover.copy(frame, owners[whole], tiles.shared[whole], tiles.array[whole], PIECE)
        if not singly.any():
            return
        threads, (shared, array, inside) = _elements(owners, tiles, singly, size)
        region = frame.wave.region(tensor_map.address)
        # A GPU's allocations end in padding of their own, which ours lack.
        beyond = (inside <= 0) & (array + size <= (region.base + region.size if region else 0))
        for chosen, padding in ((inside > 0, False), (beyond, True)):
            ends = threads[chosen], shared[chosen], array[chosen]
            if self._reduction:
                kind, flushes = tensor_map.kind, tensor_map.flushes
                update = atomic.update_for(self._op, self._reduction, kind, flushes=flushes)
                self._mover.reduce(frame, *ends, dtype_of(kind), update, padding=padding)
            else:
                self._mover.copy(frame, *ends, size, padding=padding)


def _elements(owners: Array, tiles: Pieces, chosen: Array, size: int) -> tuple[Array, Pieces]:
    """Cut some pieces into elements. Those within the array have `inside` above 0."""
    places = np.arange(0, PIECE, size)
    shared, array, inside = (each[chosen, None] for each in tiles)
    elements = Pieces(
        (shared + places).ravel(), (array + places).ravel(), (inside - places).ravel()
    )
    return owners[chosen].repeat(len(places)), elements


def _require_reachable(frame: Frame, addresses: Array) -> None:
    for space in ("shared", "local") if addresses.min() < GLOBAL_BASE else ():
        if (inside := addresses >> 32 == SPACE_BASES[space] >> 32).any():
            raise Fault(
                IllegalAddressCudaException,
                frame.lanes[inside.argmax()],
                f"the tensor map is in {space} memory, which the copy engine cannot read",
                "declare the parameter `const __grid_constant__` and pass on its address, or keep "
                "the map in global or constant memory",
            )


def copy(op: Op, reduces: bool) -> Action:
    return _Tiles(op, reduces).action


@action("tensormap")
def _tensor_map(op: Op) -> Action:
    return _replace(op) if op.required(("replace", "cp_fenceproxy")) == "replace" else _publish(op)


def _replace(op: Op) -> Action:
    field, space = op.required(FIELDS), SPACES.get(op.choice(SPACES), "generic")
    op.required(("tile",))
    op.required(("b1024",))
    (offset, size, count), kind = FIELDS[field], op.required(("b32", "b64"))
    place, *ordinal, given = op.operands(2 + (count > 1))
    for number in ordinal:
        if not isinstance(number, Number) or number.value not in range(count):
            raise Invalid(f"{op.instruction} takes an axis from 0 to {count - 1}")
        offset += size * int(number.value)
    if field == "elemtype":
        if not isinstance(given, Number) or given.value not in range(len(_ELEMENT_TYPES)):
            raise op.unsupported()
        given = Number(_ELEMENT_TYPES[int(given.value)])
    address, value = op.address(op.base(place), space), op.source(given, kind)
    # A whole word, since observers keep records as fine as a variable's narrowest access.
    read, write = (op.access(Access(verb, space, _U64)) for verb in ("read", "write"))
    shift = offset % 8 * 8
    mask = np.uint64((1 << 8 * size) - 1 << shift)

    def run(frame: Frame) -> None:
        at = address(frame) + offset // 8 * 8
        new = value(frame).astype(_U64) + (field == "rank")  # PTX counts the axes from 0.
        (old,) = access.load(frame, read, at)
        access.store(frame, write, at, [old & ~mask | new << shift & mask])

    return run


def _publish(op: Op) -> Action:
    """A warp copies a map from shared to global memory, once all its threads are there."""
    scope = memory_order(op)["scope"]
    for modifiers in ("global",), ("shared", "shared::cta"), ("tensormap::generic",):
        op.required(modifiers)
    op.flag("sync")
    op.flag("aligned")
    to, origin, size = op.operands(3)
    if size != Number(TENSOR_MAP_BYTES):
        raise Invalid(f"{op.instruction} copies {TENSOR_MAP_BYTES} bytes")
    target, source = op.address(op.base(to), "global"), op.address(op.base(origin), "shared")
    read, write = Access("read", "shared", _U64, 2), Access("write", "global", _U64, 2)
    mover = pieces.Mover(op.access(read), op.access(write))

    def run(frame: Frame) -> None:
        leaders = np.flatnonzero(np.diff(frame.lanes >> 5, prepend=-1))
        sources, targets = (
            (spread(each(frame), len(frame.lanes))[leaders, None] + _MAP_PIECES).ravel()
            for each in (source, target)
        )
        observer = frame.wave.observer
        observer.sync_warps(frame.lanes)
        mover.copy(frame, leaders.repeat(len(_MAP_PIECES)), sources, targets, PIECE)
        observer.sync_warps(frame.lanes)
        observer.fence(frame.lanes, "release", scope)

    return run
