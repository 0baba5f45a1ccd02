"""One launch as JAX traces it: all that is known before its arrays have addresses."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import numpy as np

from .. import _checks
from .._backend.protocol import Shape
from .._launch import elements, pack, refusals
from .._launch.arguments import Argument
from .._launch.refusals import Refusal
from .._launch.scalars import takes_pointer
from .._launch.signature import KernelParameter
from .._memory.allocation import Borrowed, region_of
from .._memory.operands import Placed
from .._native import RegionOwner
from .._runtime.context import Context
from ..errors import IllegalArgumentException
from ..grid import CudaGrid
from ..kernel import CudaKernel
from ._devices import Kernel, for_tracing


class Array(NamedTuple):
    """An array among the arguments. One that is written in place is an operand and a result."""

    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    operand: int | None
    result: int | None

    @property
    def length(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def at(self, address: int, context: Context) -> Placed:
        """Return it as an argument that can be checked and packed."""
        region = region_of(Borrowed(context, None), address, self.length)
        region.dtype, region.shape, region.element = self.dtype, self.shape, elements.of(self.dtype)
        return Placed(region, f"a {self.dtype} jax.Array")


@dataclass(frozen=True)
class Call:
    """JAX compiles equal calls only once."""

    #: As it was given, and as it was checked.
    source: Kernel
    kernel: CudaKernel
    shape: Shape
    #: The packed arguments, with 0 for each array's address.
    block: bytes
    arrays: tuple[Array, ...]
    covers_nothing: bool
    grid: CudaGrid = field(compare=False)
    #: The parameters, with structs as their members, and the value or `Array` of each.
    places: Sequence[KernelParameter] = field(compare=False)
    values: Sequence[object] = field(compare=False)

    @property
    def results(self) -> list[Array]:
        return [each for each in self.arrays if each.result is not None]

    def buffer(self, array: Array) -> int:
        """Return an array's position among XLA's operands and then its results."""
        if array.result is not None:
            return sum(each.operand is not None for each in self.arrays) + array.result
        assert array.operand is not None
        return array.operand

    def __repr__(self) -> str:
        return self.kernel.signature.name  # As a printed jaxpr shows it.


def checked(
    source: Kernel, grid: CudaGrid, args: tuple[object, ...], named: Mapping[str, object]
) -> tuple[Call, list[Any]]:
    """Return the call, and the arrays that are its operands."""
    kernel = for_tracing(source)
    signature, code = kernel.signature, kernel._cuda_function._resource
    grid = _checks.instance(grid, CudaGrid, f"{signature.name}: the grid")
    if grid.stream is not None or grid.l2_window is not None:
        raise IllegalArgumentException(
            f"{signature.name}: XLA chooses the stream and places the memory, so give the grid no "
            "stream and no l2_window"
        )
    args = kernel._bind_arguments(args, named)
    code.check()
    code.context.report_overruns()
    places, given = pack.spread(signature, args)
    values, arrays, operands, result_count = list(given), list[Array](), list[Any](), 0
    for at, (place, value) in enumerate(zip(places, given, strict=True)):
        try:
            if (array := _array(place, value)) is None:
                continue
        except Refusal as refusal:
            where = refusals.position(signature, place)
            raise IllegalArgumentException(f"{where} {refusal.fix}") from None
        is_new, is_written = isinstance(array, jax.ShapeDtypeStruct), place.writes is not False
        roles = None if is_new else len(operands), result_count if is_written else None
        shape = tuple(_checks.size(n, "an extent of an output") for n in array.shape)
        arrays.append(Array(place.offset, shape, array.dtype, *roles))
        values[at] = arrays[-1]
        operands += [] if is_new else [array]
        result_count += is_written
    unplaced = [each.at(0, code.context) if isinstance(each, Array) else each for each in values]
    block, _ = pack.pack(signature, places, unplaced, code.context, args)
    if not result_count:
        raise IllegalArgumentException(
            f"{signature} writes none of the arrays that it was given, so JAX would never run it; "
            "pass an array or a jax.ShapeDtypeStruct for its output"
        )
    values = [each if isinstance(each, Array) else pack.snapshot(each) for each in values]
    facts = grid._shape(), block, tuple(arrays), grid._covers_nothing
    return Call(source, kernel, *facts, grid, places, values), operands


def _array(place: KernelParameter, given: Any) -> Any:
    """Return an argument as JAX's array or shape, or None if it is a plain value."""
    if isinstance(given, Argument):
        fix = "launch it outside JAX, with kernel.launch"
        if isinstance(given, RegionOwner):
            fix = "pass jax.numpy.from_dlpack(buffer)"
        raise Refusal(f"is {refusals.describe(given)}, whose use XLA cannot order; {fix}")
    if isinstance(given, np.ndarray) and takes_pointer(place):
        try:
            given = jax.numpy.asarray(given)
        except TypeError:
            fix = f"got an array of {given.dtype}, which JAX lacks; pass its view(np.uint8)"
            raise Refusal(fix) from None
    if not isinstance(given, jax.Array | jax.ShapeDtypeStruct):
        return None
    is_new, dtype = isinstance(given, jax.ShapeDtypeStruct), given.dtype
    if not (takes_pointer(place) or given.shape or is_new):
        raise Refusal(
            f"is {place._spelled_type()} but got a JAX scalar, whose value is on the device; pass "
            "a Python number, which under jit must be in static_argnums, or make the parameter a "
            "pointer"
        )
    if not isinstance(dtype, np.dtype):
        raise Refusal(f"got an array of {dtype}; pass jax.random.key_data(key)")
    if dtype != np.bool_ and jax.dtypes.itemsize_bits(dtype) < 8:
        raise Refusal(f"got an array of {dtype}, whose packing is XLA's choice; pass bytes")
    if is_new and place.writes is False and takes_pointer(place):
        raise Refusal("is a new output, but the kernel never writes there; pass an array, or None")
    if is_new and (narrowed := jax.dtypes.canonicalize_dtype(dtype)) != dtype:
        raise Refusal(f"is to be {dtype}, which JAX would make {narrowed}; set jax_enable_x64")
    return given
