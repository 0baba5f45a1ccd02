"""The types in a built fatbin. Users keep these files; docs/shipping.md has the format."""

from __future__ import annotations

import base64
import graphlib
import json
import math
import re
import zlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from .._checks import has_form
from ..errors import InvalidImageCudaException
from .declarations import VOID, Declarations, Type
from .limits import MAX_NAME_LENGTH, MAX_TYPE_BYTES, MAX_TYPE_NESTING, MAX_TYPE_PARTS

VERSION = 1
#: They are a PTX entry of their own, for a GPU that does not exist, so that no driver chooses it.
ARCHITECTURE, IDENTIFIER = 999, b"pycudadrv-types"

_TEXT = re.compile(rb'\.pragma "pycudadrv types (\d{1,9}) ([^"]*)"')
_TYPE = tuple[str, str, int, int, int, list[int], list[tuple[str, int, int, int]]]
_SOURCE = tuple[list[_TYPE], dict[str, list[tuple[str, int]]], dict[str, int], str]
_DOCUMENT = dict[str, tuple[dict[str, str], list[_SOURCE]]]
_WRAPPERS = ("const", "typedef", "array")
_KINDS = (*_WRAPPERS, "number", "enum", "struct", "union", "pointer", "function")
_MOST_SIZE, _MOST_AXES = 1 << 48, 32


class Stored(NamedTuple):
    """What is known of the code for one architecture."""

    aliases: dict[str, str]  # The symbol of each of `names=`.
    sources: list[Declarations]


def write(by_entry: Mapping[str, Stored]) -> bytes:
    """Return the PTX that holds them. The keys are the code's entries, such as "compute_90a"."""
    packed = base64.b64encode(zlib.compress(json.dumps(by_entry).encode(), 9)).decode()
    pragma = f'.pragma "pycudadrv types {VERSION} {packed}";'
    return f".version 8.0\n.target sm_{ARCHITECTURE}\n{pragma}\n".encode()


def read(text: memoryview, label: str) -> dict[str, Stored]:
    try:
        if not (found := _TEXT.search(text)) or not int(found[1]):
            raise ValueError("they lack their version")
        if int(found[1]) > VERSION:
            raise InvalidImageCudaException(
                f"the types in {label} have version {int(found[1])}, and this release reads up to "
                f"{VERSION}; upgrade pycudadrv, or build the file with this release"
            )
        unpacker = zlib.decompressobj()
        data = unpacker.decompress(base64.b64decode(found[2], validate=True), MAX_TYPE_BYTES)
        if not unpacker.eof:
            raise ValueError(f"they are cut short, or exceed {MAX_TYPE_BYTES >> 20} MiB")
        if not has_form(document := json.loads(data), _DOCUMENT):
            raise ValueError("they lack the form of their version")
        return {
            entry: Stored(aliases, [_checked(Declarations.from_json(each)) for each in sources])
            for entry, (aliases, sources) in document.items()
        }
    except (ValueError, zlib.error, RecursionError) as error:
        raise damaged(label, str(error)) from None


def damaged(label: str, cause: str) -> InvalidImageCudaException:
    return InvalidImageCudaException(
        f"the types in {label} are damaged ({cause}); copy or build the file again"
    )


def _checked(source: Declarations) -> Declarations:
    """Refuse what no compiler writes, so that whoever follows the types comes to an end."""
    table = source.types
    used = [index for each in source.kernels.values() for _, index in each]
    used += [*source.variables.values(), *(each[1] for own in table for each in own.members)]
    if not all(0 <= index < len(table) for index in used):
        raise ValueError("one is missing")
    if not all(VOID <= own.of < len(table) and _is_sound(own) for own in table):
        raise ValueError("one makes no sense")
    # Only a struct leads back to itself, and only through a pointer.
    [*_inside_out({at: [own.of] for at, own in enumerate(table)})]
    sizes, counts = {VOID: 0}, {VOID: 0}
    for at in _inside_out({at: _parts(own) for at, own in enumerate(table)}):
        own = table[at]
        if own.kind in _WRAPPERS:
            sizes[at] = math.prod(own.extents) * sizes[own.of]
        else:
            sizes[at] = 8 if own.kind == "pointer" else own.size
        counts[at] = 1 + sum(counts[part] for part in _parts(own))
        ends = [first + (width or 8 * sizes[index]) for _, index, first, width in own.members]
        if max(ends, default=0) > 8 * own.size or sizes[at] > _MOST_SIZE:
            raise ValueError(f"{own.name[:80] or 'one'} does not fit its size")
        if counts[at] > MAX_TYPE_PARTS:
            raise ValueError(f"{own.name[:80] or 'one'} has over {MAX_TYPE_PARTS} parts")
    return source


def _is_sound(own: Type) -> bool:
    numbers = own.size, own.align, *own.extents, *(n for each in own.members for n in each[2:])
    return (
        own.kind in _KINDS
        and len(own.name) <= MAX_NAME_LENGTH
        and all(0 <= number <= _MOST_SIZE for number in numbers)
        and own.align.bit_count() <= 1
        and len(own.extents) <= _MOST_AXES * (own.kind == "array")
        and (own.kind in ("struct", "union") or not own.members)
        and all(width <= 128 for *_, width in own.members)
        and (own.kind != "enum" or own.size in (1, 2, 4, 8, 16))
        and (own.kind != "array" or own.of != VOID)
    )


def _parts(own: Type) -> list[int]:
    return [own.of] if own.kind in _WRAPPERS else [each[1] for each in own.members]


def _inside_out(parts: dict[int, list[int]]) -> Iterator[int]:
    """Yield each type after its parts."""
    depths: dict[Any, int] = {}
    try:
        for at in graphlib.TopologicalSorter(parts).static_order():
            depths[at] = 1 + max((depths[part] for part in parts.get(at, ())), default=0)
            if depths[at] > MAX_TYPE_NESTING:
                raise ValueError(f"they are nested over {MAX_TYPE_NESTING} deep")
            if at != VOID:
                yield at
    except graphlib.CycleError:
        raise ValueError("one holds itself") from None
