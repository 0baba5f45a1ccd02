"""The declared type of a module's variable, as the checks of copies, fills and launches see it.

The variable's own region is untyped. Those checks are given a typed view of it instead, and so
treat it as they do any typed buffer.
"""

from __future__ import annotations

from collections.abc import Callable

from .._launch import elements, layouts, pointees, types
from .._launch.refusals import Refusal
from .._launch.types import CType
from .._native import Region
from ..errors import IllegalArgumentException
from . import views
from .allocation import open_memory
from .host import CHAR, DType
from .layout import Extents

#: Returns a type of the region's size, or None if that is not known. The first call is slow.
Declared = Callable[[], CType | None]


def _element(declared: CType) -> CType:
    return _element(declared.item) if declared.item else declared


def declared_of_part(declared: Declared, start: int, length: int) -> CType | None:
    """Return the type of a range of a variable's bytes: flat, or None if it cuts an element."""
    if (whole := declared()) is None:
        return None
    element = _element(whole)
    if start % element.size or length % element.size:
        return None
    return types.array(element, length // element.size)


def as_declared(region: Region, declared: Declared) -> Region:
    """Return a view with the declared type and shape, or an untyped one if those are unknown."""
    open_memory(region)
    if (whole := declared()) is None:
        return views.whole(region)
    return views.as_type(region, (dtype := layouts.dtype_of(whole)).base, dtype.shape)


def facing(
    region: Region, declared: Declared, given: DType | None, shape: Extents | None
) -> Region:
    """Return the region to check in a copy whose other side holds `given`, or None for bytes."""
    if given is None or given == CHAR or (whole := declared()) is None:
        return region
    element, typed = _element(whole), as_declared(region, declared)
    if element is types.CHAR:
        return region
    if not element.has_members:
        is_either_sign = element.kind is types.Kind.INTEGER and element.low < 0  # As an enum is.
        suits = is_either_sign and given.name in element.elements
        return views.as_type(region, given, typed.shape) if suits else typed
    try:
        # A pointer would take these as bytes, which an array here is not.
        if given.kind in "iu" and not elements.of(given) & element.element_bits:
            raise Refusal(layouts.advice(element))
        pointees.check_elements(types.pointer_to(element), given, elements.of(given), shape)
    except Refusal as refusal:
        raise IllegalArgumentException(
            f"the variable holds {element.name} and the other side {given}: {refusal.fix}. "
            "The variable's view(dtype) takes any bits"
        ) from None
    # Several dtypes may describe one struct, and one may take it part by part.
    parts = element.size // given.itemsize
    return views.as_type(region, given, (*(typed.shape or ()), *[parts] * (parts > 1)))


def as_argument(region: Region, declared: Declared, pointer: CType) -> Region:
    """Return the region to check against a pointer."""
    if (whole := declared()) is None or _element(whole) is types.CHAR:
        region.element = elements.ANY
    else:
        region.element = whole.element_bits  # From now on the compiled launcher can tell too.
    is_settled = region.element & pointees.elements_of(pointer)
    return region if is_settled else as_declared(region, declared)
