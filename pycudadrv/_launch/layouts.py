"""A C++ type as a NumPy dtype, and whether a record or a ctypes structure has its layout."""

from __future__ import annotations

import ctypes
import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..errors import IllegalArgumentException
from . import elements, narrow, types
from .types import CType, Kind, Member

DType = np.dtype[Any]

_INTEGERS = {
    elements.bit(f"{sign}int{8 * size}"): size for size in (1, 2, 4, 8) for sign in ("", "u")
}


@functools.lru_cache(maxsize=256)
def dtype_of(ctype: CType) -> DType:
    """Pointers are `uint64`, and neighbouring bit-fields share one unsigned field."""
    try:
        return _dtype_of(ctype)
    except IllegalArgumentException:
        raise
    except (ValueError, TypeError) as error:  # It has none of 2 GiB or more.
        raise IllegalArgumentException(
            f"NumPy has no dtype for {ctype.name}, of {ctype.size} bytes ({error}); use its bytes"
        ) from None


def _dtype_of(ctype: CType) -> DType:
    if ctype.item:
        item = np.dtype("S1") if ctype.item is types.CHAR else dtype_of(ctype.item)
        return np.dtype((item.base, (ctype.count, *item.shape)))
    if str(ctype.name).startswith("complex") and ctype.complex_part:
        return np.dtype(str(ctype.name))
    if ctype.has_members:
        fields = _fields(ctype)
        names, formats, offsets = ([each[at] for each in fields] for at in range(3))
        form: Any = {"names": names, "formats": formats, "offsets": offsets, "itemsize": ctype.size}
        return narrow.dtype_of(form)
    own = ctype.elements[0] if ctype.elements else ""
    if own.startswith(("float6_", "float4_")) or (ctype.smallest_floats and ctype.size > 1):
        own = f"uint{8 * ctype.size}"
    return narrow.dtype_of(own or f"V{ctype.size}")


def _fields(struct: CType) -> list[tuple[str, DType, int]]:
    found: list[tuple[str, DType, int]] = []
    for is_bits, group in itertools.groupby(flattened(struct), lambda each: bool(each.width)):
        if not is_bits:
            found += [(each.name, dtype_of(each.ctype), each.offset) for each in group]
            continue
        run = [*group]
        start = min(each.offset for each in run)
        size = max(each.offset + each.size for each in run) - start
        form = np.dtype(f"u{size}") if size in (1, 2, 4, 8) else np.dtype(("u1", (size,)))
        found.append(("|".join(f"{each.name}:{each.width}" for each in run), form, start))
    seen: set[str] = set()
    for at in reversed(range(len(found))):  # A member hides its namesake in a base.
        while found[at][0] in seen:
            found[at] = (f"base.{found[at][0]}", *found[at][1:])
        seen.add(found[at][0])
    return found


def flattened(struct: CType, start: int = 0) -> Iterator[Member]:
    """Yield the members that have names, with those of its bases and anonymous parts."""
    for each in struct.members:
        if each.name:
            yield each._replace(offset=start + each.offset)
        else:
            yield from flattened(each.ctype, start + each.offset)


class _Record:
    """What a record or a ctypes structure holds."""

    def __init__(self, kind: DType | type) -> None:
        #: At each byte, the element bits of the numbers that start there. Raw bytes have them all.
        self.starts = np.zeros(_size(kind) + 1, np.uint64)
        #: Each bit-field's first bit and width, and whether it is signed.
        self.bit_fields: dict[tuple[int, int], bool] = {}
        #: The first bits of the fields of each name, and of each path of names.
        self.places: dict[str, set[int]] = defaultdict(set)
        self._add(kind, _FIRST, "")

    def _add(self, kind: Any, offsets: Any, path: str) -> None:
        """`offsets` has one for each element of the arrays that it lies in."""
        item, count, fields = _parts(kind)
        if item is not None:
            if count:
                self._add(item, _repeated(offsets, count, _size(item)), path)
        elif fields is None:
            self._add_number(_as_dtype(kind), offsets)
        for name, own, first_bit, width in fields or ():
            _note(self.places, path, name, 8 * int(offsets[0]) + first_bit)
            if width:
                is_signed = _as_dtype(own).kind == "i"
                self.bit_fields |= {
                    (8 * at + first_bit, width): is_signed for at in offsets.tolist()
                }
            else:
                self._add(own, offsets + first_bit // 8, f"{path}.{name}")

    def _add_number(self, dtype: DType, offsets: Any) -> None:
        if dtype.kind == "c":
            half = dtype.itemsize // 2
            self._add_number(np.dtype(f"f{half}"), _repeated(offsets, 2, half))
        elif dtype.kind in "SV" and not narrow.is_narrow(dtype):
            bits = types.CHAR.element_bits if dtype.kind == "S" else elements.ANY
            self.starts[_repeated(offsets, dtype.itemsize, 1)] |= np.uint64(bits)
        elif dtype.isnative:
            self.starts[offsets] |= np.uint64(elements.of(dtype))

    def has_integers_over(self, start: int, end: int) -> bool:
        """Return whether integers, or raw bytes, cover those bytes."""
        covered: set[int] = set()
        for at in range(max(start - 7, 0), end):
            bits = int(self.starts[at])
            covered.update(range(at, at + (bits == elements.ANY or _INTEGERS.get(bits, 0))))
        return covered >= {*range(start, end)}


_FIRST = np.zeros(1, np.intp)


class _Field(NamedTuple):
    name: str
    kind: Any
    first_bit: int
    width: int


def _parts(kind: Any) -> tuple[Any, int, list[_Field] | None]:
    """Return an array's item and length, or a struct's fields."""
    if isinstance(kind, np.dtype):
        if kind.shape:
            return kind.base, math.prod(kind.shape), None
        if kind.names is None or kind.fields is None:
            return None, 0, None
        return None, 0, [_Field(n, kind[n], 8 * kind.fields[n][1], 0) for n in kind.names]
    if issubclass(kind, ctypes.Array):
        return kind._type_, kind._length_, None
    if not issubclass(kind, ctypes.Structure | ctypes.Union):
        return None, 0, None
    fields = []
    for base in reversed(kind.__mro__):
        for name, own, *width in vars(base).get("_fields_", ()):
            place = getattr(base, name)
            # Before Python 3.14, a bit-field's first bit is in the low half of its size.
            shift = getattr(place, "bit_offset", place.size & 0xFFFF) if width else 0
            fields.append(_Field(name, own, 8 * place.offset + shift, sum(width)))
    return None, 0, fields


def _size(kind: Any) -> int:
    return kind.itemsize if isinstance(kind, np.dtype) else ctypes.sizeof(kind)


def _as_dtype(kind: Any) -> DType:
    if isinstance(kind, np.dtype):
        return kind
    is_number = getattr(kind, "_type_", None) in tuple("?cbBhHiIlLqQfdg")
    return np.dtype(kind) if is_number else np.dtype(f"u{ctypes.sizeof(kind)}")  # An address.


def _repeated(offsets: Any, count: int, step: int) -> Any:
    return (offsets[:, None] + step * np.arange(count)).ravel()


def _note(places: dict[str, set[int]], path: str, name: str, first_bit: int) -> None:
    places[name].add(first_bit)
    places[f"{path}.{name}"].add(first_bit)


def disagreement(ctype: CType, kind: DType | type) -> str | None:
    """Say how a record's dtype, or a ctypes class, differs from a type whose size is known.

    A record may have more fields, where the type has only padding.
    """
    if _size(kind) != ctype.size:
        return f"{ctype.name} has {ctype.size} bytes, and the record has {_size(kind)}"
    record, places = _Record(kind), defaultdict[str, set[int]](set)
    if problem := _missing(record, Member("", 0, ctype), _FIRST, "", places):
        return f"{ctype.name} has {problem}, and the record does not"
    for name in sorted(places.keys() & record.places.keys()):
        ours, theirs = places[name], record.places[name]
        if not (ours <= theirs or theirs <= ours):  # The nesting may differ, as may `x` in it.
            return (
                f"{ctype.name} has {name.lstrip('.')} at byte {min(ours - theirs) // 8}, and the "
                f"record has it at byte {min(theirs - ours) // 8}"
            )
    return None


def _missing(
    record: _Record, member: Member, offsets: Any, path: str, places: dict[str, set[int]]
) -> str | None:
    """Return a part of the member that the record lacks, and note the places of its names."""
    ctype, offsets = member.ctype, offsets + member.offset
    if member.name:
        _note(places, path, member.name, 8 * int(offsets[0]) + member.shift)
        path = f"{path}.{member.name}"
    if ctype.item:
        each = _repeated(offsets, ctype.count, ctype.item.size)
        return (
            _missing(record, Member("", 0, ctype.item), each, path, places) if len(each) else None
        )
    if ctype.has_members:
        found = [_missing(record, each, offsets, path, places) for each in ctype.members]
        return None if ctype.is_union and None in found else next(filter(None, found), None)
    if member.width:
        lacks = np.array([not _has_bits(record, member, at, path) for at in offsets.tolist()])
    else:
        lacks = record.starts[offsets] & np.uint64(ctype.element_bits or elements.ANY) == 0
    label = f"{ctype.name} {path.lstrip('.')}".rstrip()
    return f"{label} at byte {offsets[lacks][0]}" if lacks.any() else None


def _has_bits(record: _Record, member: Member, offset: int, path: str) -> bool:
    ctype = member.ctype
    if (is_signed := record.bit_fields.get((8 * offset + member.shift, member.width))) is not None:
        return len(ctype.elements) > 1 or is_signed == (ctype.low < 0)
    # NumPy has no bit-fields, so a record holds them together, as the bits of an integer.
    return path not in record.places and record.has_integers_over(offset, offset + member.size)


def is_packed(kind: DType | type, most: int = types.WIDEST_ALIGNMENT) -> bool:
    """Return whether a field would lie where C aligns none, given at most that alignment."""
    if isinstance(kind, np.dtype) and kind.names is not None:
        return any(
            math.gcd(offset, kind.itemsize) % min(part.alignment, most)
            for offset, part in _numbers(kind, 0)
        )
    return False


def _numbers(dtype: DType, start: int) -> Iterator[tuple[int, DType]]:
    """Yield the offset and dtype of each number, but only of an array's first two."""
    item, count, fields = _parts(dtype)
    for index in range(min(count, 2)):
        yield from _numbers(item, start + index * item.itemsize)
    for field in fields or ():
        yield from _numbers(field.kind, start + field.first_bit // 8)
    if item is None and fields is None:
        yield start, dtype


def advice(ctype: CType) -> str:
    """Say how to get records that agree with a type."""
    if ctype.kind is Kind.AGGREGATE and not ctype.elements and ctype.has_members:
        return f'take the dtype from module.get_dtype("{ctype.name}")'
    return f"use the dtype {dtype_of(ctype)}"
