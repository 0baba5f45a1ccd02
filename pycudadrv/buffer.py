"""`CudaBuffer`: device memory, and views of it."""

from __future__ import annotations

import contextlib
import math
import reprlib
from collections.abc import Iterator
from functools import partial
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import DTypeLike

from . import _checks, _native, ipc
from ._backend.protocol import Block
from ._bases import Unique, stream_of
from ._launch import pack
from ._launch.arguments import Argument, Packed
from ._launch.refusals import Refusal
from ._launch.signature import KernelParameter
from ._memory import (
    allocation,
    host,
    indexing,
    layout,
    mapped,
    scrambling,
    tables,
    variables,
    views,
)
from ._memory.allocation import open_memory
from ._memory.host import DOWNLOAD, UPLOAD
from ._memory.interop import addresses, arrays, dlpack, foreign, host_arrays, lending, libraries
from ._memory.transfer import blocking, initial, patterns, requests
from ._native import Region, RegionOwner
from ._runtime import callbacks, watching
from ._runtime.context import Context
from ._runtime.streams import Stream
from .device import CudaDevice
from .errors import IllegalArgumentException
from .ipc import CudaIpcHandle
from .stream import CudaStream, StreamLike

_Shape = int | tuple[int, ...]
_Stream = StreamLike | None


class CudaBuffer(Unique, Argument, RegionOwner):
    """Device memory, or a view of it. As a launch argument it is a pointer.

    The constructor gives untyped, uninitialised bytes, which suit any type. `from_array`, `empty`
    and `zeros` give a typed buffer, whose `dtype` copies and launches check.

    Copies and fills start at byte 0 of this buffer; take a view to reach other positions. They wait
    for all work that pycudadrv has queued on the device, and are complete on return. Like
    `synchronize`, they raise an earlier `FatalCudaException` or `CallbackException`. With
    `stream=`, a `CudaStream` or another library's stream, they are only queued: until it is
    done, leave alone a download's target and a pinned source.

    `if buffer:` and `buffer == 3` raise `IllegalArgumentException`; read the value with `item`
    first. A buffer hashes by identity.

    `close`, a `with` block or garbage collection frees the memory. After that, a copy, fill,
    launch or new view raises `IllegalStateException`, also through an earlier view.

    Args:
        device: The `CudaDevice` to allocate on.
        byte_count: The size in bytes, which may be 0.
        stream: Allocate from a pool in this stream's order, so that neither allocating nor `close`
            waits. Any stream may use the buffer. None allocates plain memory.

    Raises:
        OutOfMemoryCudaException: The device lacks the memory, even after garbage collection. The
            other ways to allocate raise it too.

    Example:
        with CudaBuffer.from_array(device, np.zeros((3, 2), np.int32)) as table:
            table[1:].fill(7)
            print(table.to_array())
    """

    _device: CudaDevice
    #: Whether `wrap` made it, so that a refusal describes the other library's array.
    _is_wrapped = False

    def __init__(self, device: CudaDevice, byte_count: int, stream: _Stream = None) -> None:
        context = _checks.instance(device, CudaDevice, "device")._context
        length = _checks.size(byte_count, "byte_count")
        on = None if stream is None else stream_of(stream, context)
        self._device, self._region = device, allocation.allocate(context, length, on)
        scrambling.after_allocation(self._region, on)

    @classmethod
    def _of(cls, device: CudaDevice, region: Region) -> Self:
        buffer = cls.__new__(cls)
        buffer._device, buffer._region = device, region
        return buffer

    def _on(self, stream: _Stream) -> Stream | None:
        return None if stream is None else stream_of(stream, self._region.memory.context)

    def _on_device(self, stream: _Stream) -> Stream | None:
        """As `_on`, for work that needs no host, which can join another library's capture."""
        context = self._region.memory.context
        return context.capturing_stream() if stream is None else stream_of(stream, context)

    # `CudaGlobal` overrides these four, to check by a type that its region does not have.

    _is_direct = staticmethod(_native.is_direct)

    def _typed_region(self) -> Region:
        """Return the region with its type, if it has one."""
        return self._region

    def _region_facing(self, other: Any) -> Region:
        """Return the region to check in a copy with host data, a buffer or another region."""
        return self._region

    def _part(self, region: Region) -> CudaBuffer:
        """Return a buffer for a view that gives the bytes no new type."""
        return CudaBuffer._of(self._device, region)

    def _pack(self, parameter: KernelParameter, context: Context) -> Packed:
        region = self._region
        if region.strides:
            raise Refusal("it is strided; copy it with CudaBuffer.from_array(device, view)")
        if region.memory.table is None:
            return pack.pointer(parameter, region, context)
        if tables.closed_entry(region) is not None:
            raise pack.Closed
        return tables.pointer(parameter, region, context)

    def _describe(self) -> str:
        dtype = self._region.dtype
        if self._region.memory.table:
            return "a table of buffers"
        if dtype is not None and dtype.names:
            return f"records of {reprlib.repr(dtype.names)}"
        if self._is_wrapped and (lease := self._region.memory.lease):
            return arrays.describe(lease.kept)
        return "an untyped CudaBuffer" if dtype is None else f"a {dtype} CudaBuffer"

    @staticmethod
    def empty(
        device: CudaDevice, shape: _Shape, dtype: DTypeLike, stream: _Stream = None
    ) -> CudaBuffer:
        """Allocate an uninitialised, typed buffer on `device`.

        Args:
            shape: The elements along each axis: an int or a tuple.
            dtype: A NumPy dtype without Python objects, or a name such as `"bfloat16"`.
            stream: Allocate from the pool in this stream's order. None allocates plain memory.
        """
        shape, element, length = host.layout(shape, dtype)
        buffer = CudaBuffer(device, length, stream)
        views.typed(buffer._region, element, shape)
        return buffer

    @staticmethod
    def zeros(
        device: CudaDevice, shape: _Shape, dtype: DTypeLike, stream: _Stream = None
    ) -> CudaBuffer:
        """Allocate a typed buffer on `device`, with every byte zero.

        Args:
            shape: The elements along each axis: an int or a tuple.
            dtype: A NumPy dtype without Python objects, or a name such as `"bfloat16"`.
            stream: Allocate from the pool, and queue the fill, on this stream. With None the
                memory is plain, and later work on any stream finds it filled. Neither waits.
        """
        buffer = CudaBuffer.empty(device, shape, dtype, stream)
        if buffer._on_device(stream):
            buffer.fill_byte(0, buffer._region.length, stream=stream)
        else:
            initial.zero(buffer._region)
        return buffer

    @staticmethod
    def from_array(device: CudaDevice, array: Any, stream: _Stream = None) -> CudaBuffer:
        """Return a typed copy of an array on `device`, in C order and native byte order.

        Args:
            array: Anything that NumPy converts, a buffer, or another library's array, of any
                layout. A list of contiguous buffers gives a `uint64` table of their addresses, for
                a `T* const*`, which keeps them alive.
            stream: Allocate from the pool, and queue the copy, on this stream. With None the
                memory is plain, and later work on any stream finds it filled. That waits for queued
                work only if the source is on a device, is pinned, or is a queued copy's target.

        Raises:
            IllegalArgumentException: The data makes no array, or one of Python objects.
        """
        _checks.instance(device, CudaDevice, "device")
        if type(array) is np.ndarray:  # The commonest, which the other tests would slow.
            buffer = CudaBuffer.empty(device, array.shape, array.dtype, stream)
        elif _is_table(array):
            regions = [each._typed_region() for each in array]
            tables.check_entries(regions, device._context)
            array = np.array([region.address for region in regions], np.uint64)
            buffer = CudaBuffer.empty(device, array.shape, array.dtype, stream)
            tables.mark(buffer._region, regions)
        elif (source := _source(array, device, stream)) is not None:
            array, buffer = source, CudaBuffer(device, source._region.length, stream)
            views.typed(buffer._region, array.dtype, array.shape)
            if (table := source._region.memory.table) and source._device == device:
                tables.mark(buffer._region, tables.entries(table, source._region))
        else:
            array = host_arrays.from_values(array)
            buffer = CudaBuffer.empty(device, array.shape, array.dtype, stream)
        is_host = stream is None and isinstance(array, np.ndarray)
        if not (is_host and initial.upload(buffer._region, array)):
            buffer.copy_from(array, stream=stream)
        return buffer

    @staticmethod
    def wrap(
        array: Any,
        stream: _Stream = None,
        *,
        device: CudaDevice | None = None,
        strided: bool = False,
    ) -> CudaBuffer:
        """Return a view of another library's array, without a copy, which keeps its memory alive.

        The view keeps to that memory, even if the array comes to point elsewhere. Work on it is
        ordered with the array's library as work on the array itself is.

        Args:
            array: A device array with DLPack or `__cuda_array_interface__`, such as a PyTorch
                tensor. The simulator takes DLPack arrays on the CPU, except NumPy's.
            stream: The stream that will use the view; naming it saves other streams a wait. None
                means the library's current stream, or else the default one.
            device: Where the array must be, or None for wherever it is.
            strided: Also take an array that is not C-contiguous, as a strided view.

        Raises:
            IllegalArgumentException: The array is in host memory, on another device, or strided
                without `strided`.
        """
        strided = strided is not False and _checks.flag(strided, "strided")
        if isinstance(array, CudaBuffer):
            return array._part(views.whole(array._region))
        if device is None or not arrays.is_array(array):
            device = _home_of(array, stream)
        context = _checks.instance(device, CudaDevice, "device")._context
        on = context.stream_for((array,)) if stream is None else stream_of(stream, context)
        found = foreign.read(array, on, takes_pinned=False)
        if found.dtype is None:  # Strides need one.
            arrays.require_contiguous(found)
        elif not strided:
            advice = ", or take it as it lies with CudaBuffer.wrap(..., strided=True)"
            arrays.require_contiguous(found, advice)
        region = foreign.view(found, on, hold=isinstance(stream, CudaStream))
        region.memory.producer = None  # The stream that an array names may not last.
        buffer = CudaBuffer._of(device, region)
        buffer._is_wrapped = True
        return buffer

    @staticmethod
    def from_address(
        device: CudaDevice, address: int, shape: _Shape, dtype: DTypeLike, owner: object = None
    ) -> CudaBuffer:
        """Return a typed view of memory that someone else has allocated. It frees nothing.

        Args:
            device: The `CudaDevice` that has the memory.
            address: That of the first element, as an integer.
            shape: The elements along each axis, in C order without gaps.
            dtype: Their type, as for `empty`.
            owner: What keeps the memory allocated. The view and its queued work keep that alive.
                If it is a buffer or another library's array, the view must lie within it, and is
                ordered and protected as it is. With None, free the memory only after the work.

        Raises:
            IllegalArgumentException: The elements do not lie within one allocation of `device`.
        """
        context = _checks.instance(device, CudaDevice, "device")._context
        address = _checks.size(address, "address")
        shape, element, length = host.layout(shape, dtype)
        if length and (isinstance(owner, CudaBuffer) or arrays.is_array(owner)):
            whole = CudaBuffer.wrap(owner, device=device, strided=True)._region
            context.require(whole.memory.context, "the owner")
            region = addresses.within(whole, address, length)
        else:
            array = addresses.as_array(address, length, owner, context)
            context.default_stream.allow_shortcuts()
            region = foreign.region(array, context.default_stream, hold=True)
        return CudaBuffer._of(device, views.typed(region, element, shape))

    def __dlpack_device__(self) -> tuple[int, int]:
        return lending.device_of(self._region)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """Lend the memory, which stays allocated for as long as the other library holds it.

        `torch.from_dlpack(buffer)` and its like call this. `stream`, `max_version`, `dl_device` and
        `copy` are as DLPack defines them.
        """
        if lending.wants_host_copy(self._region, dl_device, copy):
            return lending.host_capsule(self.to_array(), max_version)
        lent = CudaBuffer.from_array(self._device, self) if copy else self
        return lending.capsule(lent._region, stream, max_version, dl_device, bool(copy))

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return lending.interface(self._region)

    def get_ipc_handle(self) -> CudaIpcHandle:
        """Wait for queued work, and return a handle by which another process opens this buffer.

        Keep the buffer open until that process has closed it.

        Raises:
            IllegalArgumentException: The buffer is pooled or empty.
            GpuNotSupportedException: It is on the simulator.
        """
        data, offset = allocation.export(self._region)
        view = offset, self._region.length, self.dtype, self.shape, self._region.strides
        return CudaIpcHandle("buffer", data, view)

    @staticmethod
    def from_ipc_handle(device: CudaDevice, handle: CudaIpcHandle) -> CudaBuffer:
        """Open another process's buffer, with its dtype, shape and strides.

        Args:
            device: A GPU that has the buffer or can reach it.
            handle: What the buffer's `get_ipc_handle` returned there.

        Raises:
            CudaException: The owner has closed the buffer, or it is out of reach.
            IllegalArgumentException: The handle is an event's, or comes from this process.
            GpuNotSupportedException: `device` is the simulator.
        """
        context = _checks.instance(device, CudaDevice, "device")._context
        memory = allocation.Memory(
            context, context.backend.close_imported_memory, allocation.BUFFER_CLOSED
        )
        region, memory.blocks = allocation.region_of(memory, 0, 0), True
        memory.handle = ipc.open_handle(handle, "buffer", context.backend.import_memory)
        offset, region.length, dtype, shape, region.strides = handle._view
        region.address = memory.handle + offset
        return CudaBuffer._of(device, views.typed(region, dtype, shape))

    @property
    def device(self) -> CudaDevice:
        """The `CudaDevice` that holds the memory."""
        return self._device

    @property
    def address(self) -> int:
        """The device address of byte 0, or of a strided view's first element."""
        region = self._region
        context = open_memory(region).context
        if not callbacks.may_be_running():
            context.finish_setup()  # Whoever gets the address may read there at once.
        return region.address

    @property
    def dtype(self) -> host.DType | None:
        """The element type, or None if the buffer is untyped."""
        dtype: host.DType | None = self._region.dtype
        return dtype

    @property
    def shape(self) -> tuple[int, ...] | None:
        """The elements along each axis, or None if the buffer is untyped."""
        return self._region.shape

    @property
    def strides(self) -> tuple[int, ...] | None:
        """The bytes from one element to the next along each axis, or None if untyped."""
        return None if self._region.dtype is None else layout.strides_of(self._region)

    @property
    def size(self) -> int:
        """The number of elements, or of bytes if the buffer is untyped."""
        shape = self._region.shape
        return self._region.length if shape is None else math.prod(shape)

    @property
    def nbytes(self) -> int:
        """The bytes of all elements, without the gaps of a strided view."""
        return self._region.length

    @property
    def is_contiguous(self) -> bool:
        """Whether the elements lie in C order without gaps; if not, this is a strided view."""
        return self._region.strides is None

    @property
    def is_read_only(self) -> bool:
        """Whether this is a view of another library's array that must not be written."""
        return bool(self._region.memory.read_only)

    def get_length(self) -> int:
        """Return the size in bytes, even after `close`."""
        return self._region.length

    def to_array(self, *, stream: _Stream = None) -> host.Array:
        """Wait, and return the contents as a new NumPy array: of uint8, if the buffer is untyped.

        Args:
            stream: Follow and wait for this stream alone. None waits for all queued work.
        """
        region = self._region
        open_memory(region)
        if region.shape is None:
            array = np.empty(region.length, np.uint8)
        else:
            array = np.empty(region.shape, region.dtype)
        if on := self._on(stream):
            requests.download_and_wait(region, array, on)
        elif _native.is_direct(region, array):
            blocking.direct(DOWNLOAD, region.memory, region.address, array)
        else:
            requests.move(DOWNLOAD, region, array, None, None, None)
        return array

    def item(self) -> Any:
        """Wait for queued work, and return the only element as a Python value.

        Raises:
            IllegalArgumentException: The buffer is untyped, or its size is not 1.
        """
        if self.dtype is None and (region := self._typed_region()).dtype is not None:
            return CudaBuffer._of(self._device, region).item()
        if self.shape is None or math.prod(self.shape) != 1:
            advice = "give it a type with view(dtype)" if self.dtype is None else "use to_array()"
            raise IllegalArgumentException(
                f"item() needs a typed buffer of one element, not {self}; {advice}"
            )
        return self.to_array().item()

    def copy_from(
        self,
        source: Any,
        from_index: int | None = None,
        to_index: int | None = None,
        *,
        stream: _Stream = None,
    ) -> None:
        """Copy a host or device array, or a range of it, to the start of this buffer.

        Values are never converted. The source may be shorter than the buffer, unless either is a
        strided view. Its rows must line up with the buffer's, unless one side is flat.

        Args:
            source: A NumPy array of any layout, a bytes-like object, a buffer, or another library's
                array.
            from_index: Where the range starts in `source`: in elements of a host array, counted in
                C order, but in bytes of a device array. None means 0.
            to_index: Where it ends, exclusive, in the same units. None means the end.
            stream: Only queue the copy, on this stream. None waits for queued work and for the
                copy.

        Raises:
            IllegalArgumentException: The dtypes or the shapes disagree, the range is backwards or
                cuts an element, or this buffer is read-only.
            IndexError: The range is outside `source`, or does not fit this buffer.
        """
        region, on = self._region, self._on_device(stream)
        whole = on is None and from_index is to_index is None and not watching.current.before_write
        if whole and self._is_direct(region, source) and not region.memory.read_only:
            blocking.direct(UPLOAD, region.memory, region.address, source)
            if region.memory.on_write:
                region.memory.on_write()
            return
        requests.writable(region, "copy", on)
        if (buffer := _source(source, self._device, stream)) is not None:
            theirs = buffer._region_facing(self)
            requests.copy(self._region_facing(theirs), theirs, from_index, to_index, on)
        else:
            requests.move(UPLOAD, self._region_facing(source), source, from_index, to_index, on)
        requests.report(region.memory.on_write, on)

    def copy_to(
        self,
        array: Any,
        from_index: int | None = None,
        to_index: int | None = None,
        *,
        stream: _Stream = None,
    ) -> None:
        """Fill a host array, or a range of it, from the start of this buffer.

        Values are never converted. The range may be shorter than the buffer, unless that is a
        strided view. Its rows must line up with the buffer's, unless one side is flat.

        Args:
            array: A writable NumPy array of any layout, or a writable bytes-like object. For a
                target on a device, use its `copy_from`.
            from_index: The first element of `array` to write, counted in C order. None means 0.
            to_index: The element to stop before. None means the end.
            stream: Only queue the copy, on this stream. None waits for queued work and for the
                copy.

        Raises:
            IllegalArgumentException: The dtypes or the shapes disagree, the range is backwards, or
                `array` is read-only.
            IndexError: The range is outside `array`, or is longer than this buffer.
        """
        region, whole = self._region, stream is None and from_index is to_index is None
        if whole and self._is_direct(region, array) and array.flags.writeable:
            blocking.direct(DOWNLOAD, region.memory, region.address, array)
            return
        if isinstance(array, CudaBuffer) or _is_on_gpu(array):
            raise IllegalArgumentException(
                "copy_to takes a host array; use target.copy_from(this), after CudaBuffer.wrap if "
                "the target is another library's"
            )
        region = self._region_facing(array)
        requests.move(DOWNLOAD, region, array, from_index, to_index, self._on(stream))

    def fill(self, value: Any, *, stream: _Stream = None) -> None:
        """Set every element of a typed buffer or view.

        Args:
            value: A number that fits the dtype, or a tuple for a record. A float is rounded to
                nearest.
            stream: Only queue the fill, on this stream. None waits for queued work and for the
                fill.

        Raises:
            IllegalArgumentException: `value` does not fit, or the buffer is untyped or read-only.
        """
        requests.fill(self._typed_region(), value, self._on_device(stream))

    def fill_byte(self, value: int, count: int, *, stream: _Stream = None) -> None:
        """Set the first `count` bytes to `value`, from -128 to 255, whatever the dtype.

        Args:
            stream: Only queue the fill, on this stream. None waits for queued work and for the
                fill.

        Raises:
            IndexError: `count` is negative, or that many do not fit the buffer.
            IllegalArgumentException: `value` is out of range, or the buffer is strided or
                read-only.
        """
        on = self._on_device(stream)
        requests.fill_first(self._region, "i", patterns.integer(value, 1), count, on)

    def fill_char(self, value: int | str, count: int, *, stream: _Stream = None) -> None:
        """Set the first `count` 16-bit characters to `value`: a character, or 0 to 65535.

        `stream` and the errors are as in `fill_byte`. A buffer of another type is refused with
        `IllegalArgumentException`; use `fill` there.
        """
        self._fill_first("i", patterns.char(value), count, stream)

    def fill_short(self, value: int, count: int, *, stream: _Stream = None) -> None:
        """Set the first `count` 16-bit integers to `value`, which may be signed or unsigned.

        `stream` and the errors are as in `fill_byte`. A buffer of another type is refused with
        `IllegalArgumentException`; use `fill` there.
        """
        self._fill_first("i", patterns.integer(value, 2), count, stream)

    def fill_int(self, value: int, count: int, *, stream: _Stream = None) -> None:
        """Set the first `count` 32-bit integers to `value`, which may be signed or unsigned.

        `stream` and the errors are as in `fill_byte`. A buffer of another type is refused with
        `IllegalArgumentException`; use `fill` there.
        """
        self._fill_first("i", patterns.integer(value, 4), count, stream)

    def fill_float(self, value: float, count: int, *, stream: _Stream = None) -> None:
        """Set the first `count` 32-bit floats to `value`, rounded to nearest.

        `stream` and the errors are as in `fill_byte`. A buffer of another type is refused with
        `IllegalArgumentException`; use `fill` there.
        """
        self._fill_first("f", patterns.real(value), count, stream)

    def _fill_first(self, kind: str, pattern: bytes, count: int, stream: _Stream) -> None:
        requests.fill_first(self._typed_region(), kind, pattern, count, self._on_device(stream))

    def slice(self, from_offset: int, to_offset: int) -> CudaBuffer:
        """Return a flat view of a range of bytes. It keeps the dtype if no element is cut.

        Args:
            from_offset: The first byte.
            to_offset: The byte to stop before.

        Raises:
            IndexError: The range is outside the buffer.
            IllegalArgumentException: The range is backwards, or this is a strided view.
        """
        return self._part(views.of_bytes(self._region, from_offset, to_offset))

    def at_offset(self, from_offset: int) -> CudaBuffer:
        """Return a view from byte `from_offset` to the end, as `slice` does.

        Raises:
            IllegalArgumentException: The offset is past the end, or this is a strided view.
            IndexError: The offset is negative.
        """
        return self.slice(from_offset, self._region.length)

    def view(self, dtype: DTypeLike | None = None, shape: _Shape | None = None) -> CudaBuffer:
        """Return a view of all the same bytes as another type. No value is converted.

        Args:
            dtype: The new element type. A strided view takes only one of the same size. None means
                the buffer's own, which for a `CudaGlobal` is the declared one.
            shape: The new elements along each axis. None means flat if `dtype` is given, and else
                the buffer's own. A strided view always keeps its shape.

        Raises:
            IllegalArgumentException: The new elements do not take exactly the buffer's bytes, or
                there is no `dtype` and the buffer's type is not known.
        """
        region = self._region
        if dtype is None:
            region = self._typed_region()
            if region.dtype is None:
                raise IllegalArgumentException(
                    f"the type of {self} is not known; give one, as in view(np.float32)"
                )
            dtype, shape = region.dtype, region.shape if shape is None else shape
        return CudaBuffer._of(self._device, views.as_type(region, dtype, shape))

    def reshape(self, *shape: _Shape) -> CudaBuffer:
        """Return a view of the same elements in another shape. Nothing is copied.

        Args:
            *shape: The elements along each axis, one by one or as a tuple. One may be -1, for as
                many as are left.

        Raises:
            IllegalArgumentException: The buffer is strided or untyped, or has another number of
                elements.
        """
        return CudaBuffer._of(self._device, views.reshaped(self._typed_region(), shape))

    def __getitem__(self, key: Any) -> CudaBuffer:
        """Return a view, by NumPy's basic indexing. One element is a view too, which `item` reads.

        Args:
            key: Integers, slices with positive steps, `...` and None. An untyped buffer takes only
                `buffer[i:j]`, in bytes.

        Raises:
            IndexError: An integer, or an untyped buffer's range, is out of bounds. A typed buffer's
                slices are clipped.
            IllegalArgumentException: The key has a list, a mask or a negative step, or an untyped
                buffer's range is backwards.
        """
        return self._part(views.indexed(self._region, key))

    def __len__(self) -> int:
        shape = self._region.shape
        if shape == ():
            raise IllegalArgumentException("a buffer without axes has no len(); use size")
        return self._region.length if shape is None else shape[0]

    def __bool__(self) -> NoReturn:
        raise IllegalArgumentException(
            "a CudaBuffer is device memory, and is neither true nor false; test its item(), its "
            "to_array(), or `is not None`"
        )

    def _refuse_comparison(self, _: object) -> NoReturn:
        raise IllegalArgumentException(
            "a CudaBuffer is device memory, and has no value to compare; compare its item() or its "
            "to_array(), or tell buffers apart with `is`"
        )

    def __eq__(self, other: object) -> bool:
        # Weak dictionaries compare a key with itself.
        return other is self or (other is not None and self._refuse_comparison(other))

    __lt__ = __le__ = __gt__ = __ge__ = _refuse_comparison
    __hash__ = object.__hash__

    def __iter__(self) -> Iterator[CudaBuffer]:
        return map(self.__getitem__, range(len(self)))

    def __contains__(self, _: object) -> NoReturn:
        raise IllegalArgumentException("a CudaBuffer is device memory; search its to_array()")

    def __array__(self, *args: object, **keywords: object) -> NoReturn:
        raise IllegalArgumentException(
            "a CudaBuffer is device memory; copy it with to_array(), or one element with item()"
        )

    def close(self) -> None:
        """Wait for queued work, and free the memory. Closing twice is harmless.

        A pooled buffer does not wait, and its work still runs. A view only invalidates itself.
        Memory that is lent by DLPack stays allocated until the other library lets go. If it is lent
        by `__cuda_array_interface__`, it stays until this object is dropped by all who have it.

        Raises:
            FatalCudaException: A kernel faulted, and no earlier call has raised that.
        """
        region = self._region
        region.closed = True
        if region.owner is None:
            region.memory.close()
            region.memory.table = None

    def __enter__(self) -> Self:
        open_memory(self._region)
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        what = (
            f"{self._region.length} bytes" if self.dtype is None else f"{self.dtype} {self.shape}"
        )
        what += f" with strides {self._region.strides}" * bool(self._region.strides)
        closed = ", closed" * (self._region.closed or self._region.memory.closed)
        return f"<{type(self).__name__} of {what} on {self._device}{closed}>"

    getLength = get_length
    copyFrom = copy_from
    copyTo = copy_to
    fillByte = fill_byte
    fillChar = fill_char
    fillShort = fill_short
    fillInt = fill_int
    fillFloat = fill_float
    atOffset = at_offset


CudaBuffer._use_shortcuts(CudaDevice, CudaStream)
_native.connect(
    by_type=libraries.BY_TYPE,
    find_library=libraries.of_type,
    find_running=libraries.find_running,
    find_element=arrays.element_of,
    find_type=dlpack.type_of,
    by_form=dlpack.ELEMENTS,
    dtype_facts=host.describe_dtype,
    explain_index=indexing.refuse,
    registrations=mapped.REGISTERED,
    find_pattern=patterns.of_value,
    block_type=Block,
    tells_arrays=arrays.is_array,
    borrowed_type=allocation.Borrowed,
)


def _is_table(given: object) -> bool:
    if not (isinstance(given, list | tuple) and given and isinstance(given[0], CudaBuffer)):
        return False
    for position, each in enumerate(given):
        if not isinstance(each, CudaBuffer):
            raise IllegalArgumentException(
                f"a table holds only buffers, and entry {position} is a {type(each).__name__}; "
                "take another library's array with CudaBuffer.wrap"
            )
    return True


def _is_on_gpu(given: object) -> bool:
    return arrays.is_array(given) and foreign.ordinal_of(given) is not None


def _home_of(array: object, stream: _Stream) -> CudaDevice:
    """Return the GPU that has the array or, for a CPU array, the simulator if that is in use."""
    if (ordinal := foreign.ordinal_of(array)) is not None:
        return CudaDevice._gpu(ordinal)
    device = stream.device if isinstance(stream, CudaStream) else CudaDevice(0)
    if not device.is_simulated:
        raise foreign.in_host_memory(array)
    return device


def _source(array: Any, device: CudaDevice, stream: _Stream) -> CudaBuffer | None:
    """Return a copy's source if it is a device array, taken on the copy's stream if possible."""
    if isinstance(array, CudaBuffer):
        return array
    if not arrays.is_array(array):
        return None
    if (ordinal := foreign.ordinal_of(array)) is not None:
        home = CudaDevice._gpu(ordinal)
        view = CudaBuffer.wrap(array, stream if home == device else None, device=home, strided=True)
        view._region.memory.producer = view._region.memory.lease.kept.stream
        return view
    if foreign.has_only_address(array) and not hasattr(array, "__array__"):
        return CudaBuffer.wrap(array, stream, device=device, strided=True)
    if device.is_simulated and not host.is_bytes_like(array):
        with contextlib.suppress(IllegalArgumentException):  # It may still do as host data.
            return CudaBuffer.wrap(array, stream, device=device, strided=True)
    return None


class CudaGlobal(CudaBuffer):
    """An untyped view of a module's `__device__` or `__constant__` variable, of its real size.

    It comes from `CudaModule.get_global`, and keeps the module alive. Use it as any `CudaBuffer`.

    Where the declared type is known, copies, fills and launches are checked against it, `fill` and
    `item` go by it, and `view()` gives a buffer of that type and shape. Ranges of bytes keep the
    check if they cut no element. Plain bytes suit any variable, a plain `char` array takes
    anything, and `view(dtype)` reinterprets.
    """

    _declared: variables.Declared

    def __init__(self) -> None:
        raise IllegalArgumentException("a CudaGlobal comes from CudaModule.get_global(name)")

    @classmethod
    def _of_variable(cls, device: CudaDevice, region: Region, declared: variables.Declared) -> Self:
        variable = cls._of(device, region)
        variable._declared, region.element = declared, 0  # A launch must ask for its type.
        return variable

    @staticmethod
    def _is_direct(region: Region, data: Any) -> bool:
        return False

    def _typed_region(self) -> Region:
        return variables.as_declared(self._region, self._declared)

    def _region_facing(self, other: Any) -> Region:
        if isinstance(other, CudaBuffer):
            other = other._typed_region()
        if isinstance(other, Region):
            return variables.facing(self._region, self._declared, other.dtype, other.shape)
        array = host.as_array(other)
        given = host.dtype_of(other, array)
        return variables.facing(self._region, self._declared, given, array.shape)

    def _pack(self, parameter: KernelParameter, context: Context) -> Packed:
        region = self._region
        if not (region.closed or region.memory.closed):
            region = variables.as_argument(region, self._declared, parameter._ctype)
        return pack.pointer(parameter, region, context)

    def _describe(self) -> str:
        declared = self._declared()
        return f"a variable of {declared.name}" if declared else "an untyped variable"

    def _part(self, region: Region) -> CudaBuffer:
        start, declared = region.address - self._region.address, self._declared
        if region.length < self._region.length:
            declared = partial(variables.declared_of_part, declared, start, region.length)
        return CudaGlobal._of_variable(self._device, region, declared)
