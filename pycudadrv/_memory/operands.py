"""Launch arguments that need a look before they are packed, and what packed ones use."""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

import numpy as np

from .._backend.protocol import View
from .._launch import pack, refusals, tuples
from .._launch.arguments import Argument, Packed
from .._launch.signature import KernelParameter, KernelSignature
from .._native import MapOwner, Region, RegionOwner
from .._runtime.context import Context
from .._runtime.resources import Resource
from ..errors import IllegalArgumentException, IllegalStateException
from . import mapped, tables, views

_NUMBERS = (int, float, complex, np.number, type(None))


@dataclass(slots=True)
class Placed(Argument):
    """A pinned array, or a strided view at a position that takes one."""

    region: Region
    description: str

    @property
    def dtype(self) -> Any:
        return self.region.dtype

    def _describe(self) -> str:
        return self.description

    def _pack(self, parameter: KernelParameter, context: Context) -> Packed:
        packed = tables.pointer(parameter, self.region, context)
        if self.region.strides and context.backend.finds_hazards:
            return packed._replace(owner=views.covering(self.region))
        return packed


class _Unchanged(Argument):
    """Stands for an argument that was checked earlier."""

    def _pack(self, parameter: KernelParameter, context: Context) -> Packed:
        return Packed(bytes(parameter.size), None, None)


def are_plain(args: Iterable[object]) -> bool:
    """Return whether all are numbers or our own contiguous buffers, which need no look."""
    for given in args:
        if isinstance(given, RegionOwner):
            region = given._region
            if region.strides or region.memory.table or region.memory.library:
                return False
        elif not isinstance(given, _NUMBERS):
            return False
    return True


def adapt(
    signature: KernelSignature, strided: Container[int], context: Context, index: int, given: Any
) -> object:
    """Return an argument in the form that packs."""
    if isinstance(given, tuple):
        items = (adapt(signature, strided, context, index, each) for each in tuples.items(given))
        return tuples.rebuilt(given, items)
    try:
        if isinstance(given, RegionOwner):
            region = given._region
            if region.memory.table and (entry := tables.closed_entry(region)) is not None:
                raise IllegalStateException(
                    f"buffer {entry} of the table is closed; build a table of live ones"
                )
            if region.strides is None:
                return given
            placed = Placed(region, refusals.describe(given))
        elif isinstance(given, MapOwner):
            cast(Any, given)._require_open()
            return given
        elif isinstance(given, mapped.HOST_ARRAYS) and (found := mapped.region(given, context)):
            placed = Placed(found, f"a pinned {found.dtype or 'byte'} array")
        else:
            return given
        if index not in strided:
            advice = f", or let the kernel take any layout there with strided=[{index}]"
            views.require_contiguous(placed.region, "the kernel", advice)
        return placed
    except (IllegalArgumentException, IllegalStateException) as error:
        raise type(error)(f"{refusals.position(signature, index)}: {error}") from None


def uses(packed: Iterable[Packed]) -> list[Resource]:
    found = []
    for each in packed:
        if resource := each.uses:
            found.append(resource)
            if table := resource.table:
                found += table.uses
    return found


class Operand(NamedTuple):
    """One argument of a launch in a graph."""

    data: bytes
    uses: tuple[Resource, ...]
    #: What keeps `uses` open. For a number, the number.
    kept: object
    views: Sequence[View]


def operand(
    signature: KernelSignature,
    index: int,
    given: object,
    others: Sequence[object],
    context: Context,
) -> Operand:
    """Pack one argument. `others` are the launch's `kept`, which help to word a refusal."""
    parameter = signature[index]
    alone = replace(signature, _parameters=(parameter,))
    objections: list[object] = []
    try:
        block, packed = pack.pack(alone, (given,), context, objections.append)
    except (IllegalArgumentException, IllegalStateException) as error:
        objections.append(str(error))
    if objections:  # Again among the others, so that the refusal or warning names its position.
        args = [each if isinstance(each, _NUMBERS) else _Unchanged() for each in others]
        pack.pack(signature, [*args[:index], given, *args[index + 1 :]], context)
    found = pack.views(alone, (given,), packed) if context.backend.finds_hazards else ()
    return Operand(
        block[parameter.offset :],
        tuple(uses(packed)),
        given if isinstance(given, _NUMBERS) else packed,
        [view._replace(position=index) for view in found],
    )
