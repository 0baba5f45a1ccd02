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


def adapt(
    signature: KernelSignature, index: int, given: Any, strided: Container[int], context: Context
) -> object:
    """Return an argument in the form that packs."""
    if isinstance(given, tuple):
        items = (adapt(signature, index, each, strided, context) for each in tuples.items(given))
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


def adapt_all(
    signature: KernelSignature, args: tuple[Any, ...], strided: Container[int], context: Context
) -> tuple[object, ...]:
    if len(args) != len(signature):  # Packing says so.
        return args
    return tuple(
        [
            each if type(each) in (int, float) else adapt(signature, index, each, strided, context)
            for index, each in enumerate(args)
        ]
    )


def uses(packed: Iterable[Packed]) -> list[Resource]:
    return [resource for each in packed if each.uses for resource in tables.uses_of(each.uses)]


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
    try:
        block, packed = pack.pack(alone, (given,), context)
    except (IllegalArgumentException, IllegalStateException):
        block = None
    if block is None:  # Again among the others, so that the refusal names its position.
        args = [each if isinstance(each, _NUMBERS) else _Unchanged() for each in others]
        pack.pack(signature, [*args[:index], given, *args[index + 1 :]], context)
        raise AssertionError("an argument was refused only once")
    found = pack.views(alone, (given,), packed) if context.backend.finds_hazards else ()
    return Operand(
        block[parameter.offset :],
        tuple(uses(packed)),
        given if isinstance(given, _NUMBERS) else packed,
        [view._replace(position=index) for view in found],
    )
