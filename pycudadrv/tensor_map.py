"""`CudaTensorMap`: how a kernel's bulk copies cut an array into tiles."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from ._bases import Unique
from ._launch import pack, types
from ._launch.arguments import Argument, Packed
from ._launch.refusals import Refusal
from ._launch.scalars import STRUCTS
from ._launch.signature import KernelParameter
from ._memory import tiles
from ._memory.allocation import open_memory
from ._memory.interop import arrays, dlpack, foreign
from ._native import MapOwner, Region
from ._runtime.context import Context
from .buffer import CudaBuffer
from .device import CudaDevice
from .errors import IllegalArgumentException, IllegalStateException

_Extents = int | tuple[int, ...]


class CudaTensorMap(Unique, Argument, MapOwner):
    """How a kernel's bulk copies cut an array into tiles: a `CUtensorMap` launch argument.

    It keeps the array alive, and there is nothing to close. A kernel takes it by value, as
    `const __grid_constant__ CUtensorMap`.

    Args:
        array: A typed buffer, a strided view or another library's array, of 1 to 5 axes. The last
            axis is contiguous, and the address and the other strides are multiples of 16 bytes.
        box: A tile's elements along each axis, from 1 to 256, in the order of the array's shape.
            The last axis takes a multiple of 16 bytes. The kernel's coordinates run the other way.
        swizzle: 32, 64 or 128 bytes, or 0 for none.
        steps: For each axis, the tile takes every n-th element of the box, with n from 1 to 8. None
            takes them all.
        interleave: 16 or 32 bytes, or 0 for none. The last axis then counts units of that size.
        l2_promotion: 64, 128 or 256 bytes, or 0 for none.
        fill_nan: Read NaN in place of zero outside the array. For floats of 16 bits or more.
        tf32: Round float32 to TensorFloat-32 as it is loaded.

    Raises:
        IllegalArgumentException: The map breaks a rule of the driver's. The message has the
            numbers.
        GpuNotSupportedException: The array is on a GPU below compute capability 9.0.

    Example:
        matrix = CudaBuffer.empty(device, (64, 64), np.float32)
        tiles = CudaTensorMap(matrix, (32, 32), swizzle=128)
    """

    def __init__(
        self,
        array: Any,
        box: _Extents,
        swizzle: int = 0,
        *,
        steps: _Extents | None = None,
        interleave: int = 0,
        l2_promotion: int = 0,
        fill_nan: bool = False,
        tf32: bool = False,
    ) -> None:
        found: Any = foreign.peek(array)
        if found and found.device_type == dlpack.CUDA:  # A launch asks its library for the stream.
            # With its memory held, no other array can come to have the same address.
            self._device, self._owner = CudaDevice._gpu(found.ordinal), found.owner
        else:
            array = array if isinstance(array, CudaBuffer) else CudaBuffer.wrap(array, strided=True)
            found, self._device = array._region, array._device
            open_memory(found)
        context, address, dtype = self._device._context, found.address, found.dtype
        if dtype is None:
            raise IllegalArgumentException(
                "a tensor map needs a dtype and a shape; give them with view(dtype, shape)"
            )
        options = swizzle, steps, interleave, l2_promotion, fill_nan, tf32
        tiling, alignment = tiles.tiling(context, dtype, found.shape, found.strides, box, options)
        if address % alignment:
            raise tiles.misaligned(address, alignment)
        self._data = context.backend.encode_tensor_map(tiling, address)
        self._array, self._address = array, address

    @property
    def device(self) -> CudaDevice:
        """The `CudaDevice` that holds the array."""
        return self._device

    def __bytes__(self) -> bytes:
        """Return the driver's 128 bytes, for a kernel that reads its maps from memory.

        Keeping the array alive is then your job.

        Raises:
            IllegalStateException: The buffer has been closed.
        """
        self._require_open()
        return self._data

    def _require_open(self) -> None:
        region = self._array._region if isinstance(self._array, CudaBuffer) else None
        if region and (region.closed or region.memory.lease is None):
            raise IllegalStateException("the tensor map's buffer is closed; map a live one")

    def _over(self, array: Region) -> CudaTensorMap:
        twin = CudaTensorMap.__new__(CudaTensorMap)
        twin._array, twin._address, twin._data = array, self._address, self._data
        return twin

    def _pack(self, parameter: KernelParameter, context: Context) -> Packed:
        if parameter.size != len(self._data) or parameter._ctype.kind not in STRUCTS:
            raise Refusal(
                "a kernel takes it by value, as `const __grid_constant__ CUtensorMap`; for a "
                "pointer to one, pass CudaBuffer.from_array(device, bytes(map))"
            )
        array, anything = self._array, replace(parameter, size=8, _ctype=types.POINTER)
        packed = pack.pointer(anything, getattr(array, "_region", array), context)
        if int.from_bytes(packed.data, "little") != self._address:
            raise Refusal("its array has moved to other memory since; build the map again")
        # In a list, so that the simulator does not take it for a pointer argument's view.
        return packed._replace(data=self._data, owner=[packed.owner])

    def __repr__(self) -> str:
        array = self._array
        shown = array if isinstance(array, CudaBuffer) else f"a {arrays.name_of(array)}"
        return f"<CudaTensorMap of {shown}>"
