"""What a kernel's source and PTX tell beyond its symbol. Each is read when it is first needed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property

from .._backend.protocol import TENSOR_MAP_BYTES
from .._image.declarations import Unit, mentioning
from .._image.image import Image
from .declared import Types
from .types import CType, Kind

_NUMBERS = (Kind.INTEGER, Kind.FLOAT)


class Knowledge:
    def __init__(
        self, image: Image | None = None, symbol: str = "", layout: Sequence[tuple[int, int]] = ()
    ) -> None:
        self._image, self._symbol, self._layout = image, symbol, layout

    @cached_property
    def unit(self) -> Unit | None:
        """The kernel's source, if it was compiled here."""
        units = self._image.units if self._image else ()
        return next(iter(mentioning(units, f".entry {self._symbol}(")), None)

    @cached_property
    def types(self) -> list[CType] | None:
        """The parameters' types, if the compiler has told, and the sizes are the driver's."""
        if not self._layout:
            return []
        if not self.unit or self._symbol not in (source := self.unit.declarations).kernels:
            return None
        table = Types(source)
        found = [table[index] for _, index in source.kernels[self._symbol]]
        return found if [each.size for each in found] == [n for _, n in self._layout] else None

    @property
    def problem(self) -> str:
        """Why the compiler has not told of a kernel that it compiled, or ""."""
        if not self.unit or self.types is not None:
            return ""
        said = self.unit.declarations.problem
        return said or "its debug information omits them, or does not agree with its code"

    @cached_property
    def _names(self) -> list[str]:
        if not (self.types and self.unit):
            return []
        names = [name for name, _ in self.unit.declarations.kernels[self._symbol]]
        counts = Counter(names)  # The parameters of a pack all have its name.
        return [name if counts[name] == 1 else "" for name in names]

    def name(self, position: int) -> str | None:
        return self._names[position] or None if self._names else None

    @cached_property
    def _written(self) -> list[int] | None:
        """Where each word of the arguments starts that the address of a write may come from."""
        words = self._image.written(self._symbol) if self._image else None
        if words is None:
            return None
        return [self._layout[at][0] + offset for at, offset in words if at < len(self._layout)]

    def writes(self, ctype: CType, offset: int, size: int) -> bool | None:
        """Return whether the kernel may write through an address in those of its bytes."""
        if not (spans := [*_addresses(ctype, offset, size)]):
            return False
        if self._written is None:
            return None
        return any(start - 8 < word < end for word in self._written for start, end in spans)


def _addresses(ctype: CType, offset: int, size: int) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each part that may be an address of something not const."""
    if ctype.kind is Kind.POINTER:
        while ctype.is_const and ctype.pointee and ctype.pointee.kind is Kind.POINTER:
            ctype = ctype.pointee
        may_be = not ctype.is_const
    elif ctype.has_members and (size != TENSOR_MAP_BYTES or ctype.holds_pointers or ctype.item):
        is_numbers = ctype.item and ctype.item.kind in _NUMBERS
        for each in () if is_numbers else ctype.members:
            yield from _addresses(each.ctype, offset + each.offset, each.size)
        return
    elif ctype.has_members:  # NVRTC lacks cuda.h, so sources declare a tensor map for themselves.
        may_be = len(ctype.members) == 1
    else:
        may_be = size >= 8 and ctype.kind not in _NUMBERS
    if may_be:
        yield offset, offset + size
