"""Variables: device memory paired with a host mirror, `item`. One class for each shape."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NoReturn, Self, cast

import numpy as np
from numpy.typing import NDArray

from .. import CudaBuffer, CudaGlobal, IllegalArgumentException, IllegalStateException
from .._checks import integer
from ._elements import Values, for_struct
from ._mirror import shaped

if TYPE_CHECKING:  # The defaults let an annotation say a bare `GpuArray` or `GpuStructArray`.
    from typing_extensions import TypeVar

    T = TypeVar("T", default=Any)
    E = TypeVar("E", bound=np.generic, default=Any)
else:
    from typing import TypeVar

    T, E = TypeVar("T"), TypeVar("E")

# Provides the bytes for a shape of a dtype: by allocating them, or from a module.
Source = Callable[[tuple[int, ...], np.dtype[Any]], CudaBuffer]


class GpuVbl:
    """The base of the variables, each of which pairs device memory with a host copy, `item`.

        values = gpu.get_float_array(4)
        values.item = [1, 2, 3, 4]
        values.host_to_dev()

    Variables come only from the `get_` methods of `Gpu` and `Module`. Only `host_to_dev` and
    `dev_to_host` copy, and both are complete on return. After `free`, those two, `buffer` and
    passing the variable to a kernel raise `IllegalStateException`. `if variable:` and
    `variable == 3` raise `IllegalArgumentException`; test `item` instead.
    """

    # What a kernel receives: a pointer of this depth to these. None where a subclass decides.
    _depth: ClassVar[int | None] = None
    _pointee: ClassVar[type[np.generic] | None] = None
    _axes: ClassVar[tuple[str, ...]] = ()

    def __init__(self) -> None:
        raise IllegalArgumentException(
            f"a {type(self).__name__} comes from one of the get_ methods of Gpu or Module"
        )

    @classmethod
    def _create(cls, source: Source, *extents: Any, struct: Any = None) -> Self:
        """`extents` are the device's, then the mirror's, where None means the same."""
        self = cls.__new__(cls)
        self._set_up(source, extents, struct)
        return self

    def _set_up(self, source: Source, extents: tuple[Any, ...], struct: Any) -> None:
        axes, scalar = self._axes, self._pointee
        self._elements = for_struct(struct) if scalar is np.void else Values(np.dtype(scalar))
        self._extents = tuple(integer(n, axis, 1) for axis, n in zip(axes, extents, strict=False))
        mirror = tuple(
            most if n is None else integer(n, f"cpu_{axis}", 0, most)
            for axis, most, n in zip(axes, self._extents, extents[len(axes) :], strict=True)
        )
        self._data = self._argument = source(self._extents, self._elements.dtype)
        self._host, self._item = self._elements.allocate(mirror)
        self._freed = False

    @property
    def buffer(self) -> CudaBuffer:
        """A typed view of the elements on the device, for the rest of pycudadrv."""
        self._check()
        dtype = self._elements.dtype
        return self._data[: math.prod(self._extents) * dtype.itemsize].view(dtype, self._extents)

    def host_to_dev(self) -> None:
        """Copy `item` to the device, and wait for that."""
        self._copy(True, ())

    def dev_to_host(self) -> None:
        """Copy from the device into `item`, and wait for that."""
        self._copy(False, ())

    def free(self) -> None:
        """Release the device memory and keep `item`, without waiting for garbage collection.

        Freeing twice is harmless. A module's variable is left as it is, and stays usable.
        """
        if not isinstance(self._data, CudaGlobal):
            self._freed = True
            self._argument.close()
            self._data.close()

    hostToDev = host_to_dev
    devToHost = dev_to_host

    def _check(self) -> None:
        if self._freed:
            raise IllegalStateException(f"{self} has no device memory any more; get a new one")

    def _pointer(self) -> CudaBuffer:
        self._check()
        return self._argument

    def _assign(self, value: Any) -> None:
        self._host[...] = shaped(self._elements.convert(value), self._host.shape)

    def _copy(self, upload: bool, positional: tuple[int, ...], **keywords: int | None) -> None:
        """`keywords` are the destination's starts, the source's, then the counts."""
        self._check()
        rank, names = len(self._axes), list(keywords)
        if len(positional) not in (0, rank, 3 * rank):
            raise IllegalArgumentException(
                f"a copy takes (), ({', '.join(names[-rank:])}) or ({', '.join(names)})"
            )
        for name, value in zip(reversed(names), reversed(positional), strict=False):
            if keywords[name] is not None:
                raise IllegalArgumentException(f"{name} is given twice; drop the keyword")
            keywords[name] = value
        numbers = [n if n is None else integer(n, name) for name, n in keywords.items()]
        ranges = [self._range(axis, upload, *numbers[axis::rank]) for axis in range(rank)]
        # The ellipsis keeps a single value a view.
        parts: tuple[Any, ...] = (*(part for _, part in ranges), ...)
        host = self._host[parts]
        if not host.size:
            return
        move = self._elements.upload if upload else self._elements.download
        row, col = (0, 0, *(start for start, _ in ranges))[-2:]
        width, dtype = math.prod(self._extents[-1:]), self._elements.dtype
        # A module's variable was checked when it was found, by a rule that allows either sign.
        data = self._data.view(dtype) if isinstance(self._data, CudaGlobal) else self._data
        # Rows that are whole are also adjacent on the device.
        for index, run in enumerate(host if rank == 2 and host.shape[1] < width else [host]):
            move(data.at_offset(((row + index) * width + col) * dtype.itemsize), run)

    def _range(
        self, axis: int, upload: bool, dst: int | None, src: int | None, count: int | None
    ) -> tuple[int, slice]:
        """Return the start on the device, and the part of the mirror, along one axis."""
        on_device, on_host = (dst or 0, src or 0) if upload else (src or 0, dst or 0)
        if count is None:
            count = self._host.shape[axis] - on_host
        for start, extent, side in (
            (on_host, self._host.shape[axis], "item"),
            (on_device, self._extents[axis], "the device"),
        ):
            if not 0 <= start <= start + count <= extent:
                raise IndexError(
                    f"{self}: a count of {count} from {start} is outside the "
                    f"{self._axes[axis]} of {extent} in {side}; the destination comes first"
                )
        return on_device, slice(on_host, on_host + count)

    def _refuse_use_as_value(self, _: object = None) -> NoReturn:
        raise IllegalArgumentException(
            f"a {type(self).__name__} is no value to test or compare; use its item, after "
            "dev_to_host(), or tell variables apart with `is`"
        )

    def __eq__(self, other: object) -> bool:
        # Weak dictionaries compare a key with itself.
        return other is self or (other is not None and self._refuse_use_as_value())

    __bool__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse_use_as_value
    __hash__ = object.__hash__

    def __repr__(self) -> str:
        extents = "".join(f"[{n}]" for n in self._extents)
        return f"<{type(self).__name__}{extents} on {self._data.device}{', freed' * self._freed}>"


class Single(GpuVbl, Generic[T]):
    """One number or struct."""

    _depth = 1

    @property
    def item(self) -> T:
        """The host's value. Assigning one that does not fit raises `IllegalArgumentException`."""
        # A Python number, so that `item += 1` cannot wrap around before it is checked.
        return cast(T, self._item[()] if self._pointee is np.void else self._host.item())

    @item.setter
    def item(self, value: Any) -> None:
        self._assign(value)


class _Block(GpuVbl, Generic[E]):
    @property
    def item(self) -> NDArray[E]:
        """The host's NumPy array, always the same one. Assigning copies values into it.

        Another shape, an integer out of range, a float for an integer, or a finite float that
        overflows raises `IllegalArgumentException`. Arithmetic on it is NumPy's, and can wrap.
        """
        return self._item

    @item.setter
    def item(self, value: Any) -> None:
        self._assign(value)


class GpuArray(_Block[E]):
    """The base of the arrays: `length()` elements on the device, and `cpu_length()` in `item`.

    It is a `GpuVbl`. As an annotation it takes any array that suits the kernel's parameter, and
    `GpuArray[np.float32]` only one of that type.
    """

    _depth = 1
    _axes = ("length",)

    def length(self) -> int:
        """Return the number of elements on the device."""
        return self._extents[0]

    def cpu_length(self) -> int:
        """Return the number of elements in `item`."""
        return len(self._host)

    def host_to_dev(
        self,
        *region: int,
        dst_index: int | None = None,
        src_index: int | None = None,
        length: int | None = None,
    ) -> None:
        """Copy elements of `item` to the device, and wait for that.

        Args:
            *region: Nothing, `(length)` or `(dst_index, src_index, length)`, in place of keywords.
            dst_index: The first element on the device. None for 0.
            src_index: The first element in `item`. None for 0.
            length: How many elements. None for the rest of `item`.

        Raises:
            IndexError: The range is outside either side. Nothing is copied.
        """
        self._copy(True, region, dst_index=dst_index, src_index=src_index, length=length)

    def dev_to_host(
        self,
        *region: int,
        dst_index: int | None = None,
        src_index: int | None = None,
        length: int | None = None,
    ) -> None:
        """Copy elements from the device into `item`, and wait for that.

        Args:
            *region: Nothing, `(length)` or `(dst_index, src_index, length)`, in place of keywords.
            dst_index: The first element in `item`. None for 0.
            src_index: The first element on the device. None for 0.
            length: How many elements. None for the rest of `item`.

        Raises:
            IndexError: The range is outside either side. Nothing is copied.
        """
        self._copy(False, region, dst_index=dst_index, src_index=src_index, length=length)

    cpuLength = cpu_length
    hostToDev = host_to_dev
    devToHost = dev_to_host


class GpuMatrix(_Block[E]):
    """The base of the matrices, which a kernel receives as a pointer to row pointers.

    It is a `GpuVbl` whose `item` has two dimensions. Whole rows are copied in one transfer, and
    parts of rows in one each.
    """

    _depth = 2
    _axes = ("rows", "cols")

    def _set_up(self, source: Source, extents: tuple[Any, ...], struct: Any) -> None:
        super()._set_up(source, extents, struct)
        data, rows = self._data, self.rows()
        offsets = np.arange(rows, dtype=np.uint64) * np.uint64(data.get_length() // rows)
        self._argument = CudaBuffer.from_array(data.device, offsets + np.uint64(data.address))

    def rows(self) -> int:
        """Return the number of rows on the device."""
        return self._extents[0]

    def cols(self) -> int:
        """Return the number of columns on the device."""
        return self._extents[1]

    def cpu_rows(self) -> int:
        """Return the number of rows in `item`."""
        return len(self._host)

    def cpu_cols(self) -> int:
        """Return the number of columns in `item`."""
        return int(self._host.shape[1])

    def host_to_dev(
        self,
        *region: int,
        dst_row: int | None = None,
        dst_col: int | None = None,
        src_row: int | None = None,
        src_col: int | None = None,
        rows: int | None = None,
        cols: int | None = None,
    ) -> None:
        """Copy a block of `item` to the device, and wait for that.

        Args:
            *region: Nothing, `(rows, cols)` or all six of the following, in place of keywords.
            dst_row: The first row on the device. None for 0.
            dst_col: The first column on the device. None for 0.
            src_row: The first row in `item`. None for 0.
            src_col: The first column in `item`. None for 0.
            rows: How many rows. None for the rest of those in `item`.
            cols: How many columns. None for the rest of those in `item`.

        Raises:
            IndexError: The block is outside either side. Nothing is copied.
        """
        starts = {"dst_row": dst_row, "dst_col": dst_col, "src_row": src_row, "src_col": src_col}
        self._copy(True, region, **starts, rows=rows, cols=cols)

    def dev_to_host(
        self,
        *region: int,
        dst_row: int | None = None,
        dst_col: int | None = None,
        src_row: int | None = None,
        src_col: int | None = None,
        rows: int | None = None,
        cols: int | None = None,
    ) -> None:
        """Copy a block from the device into `item`, and wait for that.

        Args:
            *region: Nothing, `(rows, cols)` or all six of the following, in place of keywords.
            dst_row: The first row in `item`. None for 0.
            dst_col: The first column in `item`. None for 0.
            src_row: The first row on the device. None for 0.
            src_col: The first column on the device. None for 0.
            rows: How many rows. None for the rest of those in `item`.
            cols: How many columns. None for the rest of those in `item`.

        Raises:
            IndexError: The block is outside either side. Nothing is copied.
        """
        starts = {"dst_row": dst_row, "dst_col": dst_col, "src_row": src_row, "src_col": src_col}
        self._copy(False, region, **starts, rows=rows, cols=cols)

    cpuRows = cpu_rows
    cpuCols = cpu_cols
    hostToDev = host_to_dev
    devToHost = dev_to_host
