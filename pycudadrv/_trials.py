"""What `tuning.autotune` needs of the binding's insides: to try a function, and then undo it."""

from __future__ import annotations

import contextlib
import copy
import weakref
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from numbers import Integral
from typing import Any, TypeVar, cast

from ._backend.locks import locked as locked
from ._backend.protocol import FOREVER
from ._compiler.templates import dtype_name as dtype_name
from ._homes import device_of as device_of
from ._homes import leaves as leaves
from ._image import contents
from ._image.origins import Origins
from ._loading.origin import digest
from ._memory import layout, scrambling
from ._memory.allocation import region_of
from ._memory.interop import addresses, torch_writes
from ._memory.interop.arrays import is_array, is_jax_tracer
from ._memory.interop.torch_tracers import is_fake
from ._memory.transfer import queued
from ._native import Region
from ._native import Winners as Winners
from ._runtime import settings, watching
from ._runtime.context import Context
from ._runtime.streams import Stream
from .buffer import CudaBuffer
from .device import CudaDevice
from .errors import IllegalArgumentException, IllegalStateException, NotFoundCudaException
from .graph import CudaGraph
from .kernel import CudaKernel, Watched
from .module import CudaModule
from .program import CudaProgram
from .program_kernel import CudaProgramKernel
from .stream import CudaStream
from .surface import CudaSurface

T = TypeVar("T")
#: So many bytes at the start of an array of 64-bit integers are looked at for addresses.
_SAMPLE = 512
_traced: weakref.WeakKeyDictionary[Any, Origins | None] = weakref.WeakKeyDictionary()


def code_digest(thing: object) -> str | None:
    """Return a hash of the code behind a kernel, a module or a program, or else None."""
    if isinstance(thing, CudaKernel):
        thing = thing._cuda_function._module
    if isinstance(thing, CudaProgramKernel):
        thing = thing._program
    if isinstance(thing, CudaModule):
        return digest(thing._origin)
    return thing._digest if isinstance(thing, CudaProgram) else None


def is_traced(given: object) -> bool:
    """Return whether it is JAX's or PyTorch's stand-in for an array."""
    return is_jax_tracer(given) or is_fake(given)


def unwatched(function: Callable[[], T]) -> T:
    return watching.watched(None, function)


def is_watched() -> bool:
    return watching.current.before_write is not None


def writable_view(given: object, device: CudaDevice) -> CudaBuffer | None:
    """Return an array if it lies on the device. What else is wrong with it, its launch will say."""
    if isinstance(given, CudaBuffer) and given._region is None:  # Its constructor has not ended.
        return None
    try:
        buffer = CudaBuffer.wrap(given, device=device, strided=True)
    except (IllegalArgumentException, IllegalStateException):
        return None
    is_ours = buffer._region.memory.context is device._context
    return buffer if is_ours and not buffer.is_read_only else None


def is_mapped(buffer: CudaBuffer) -> bool:
    return bool(addresses.allocation_at(buffer.address, buffer.device._context))


class Place:
    """What a piece of work may write: a surface, or a region's bytes from the first to the last."""

    def __init__(self, device: CudaDevice, target: CudaBuffer | Region | CudaSurface) -> None:
        self._device, self._copy = device, cast(CudaBuffer, None)
        self._surface = target if isinstance(target, CudaSurface) else None
        if isinstance(target, CudaSurface):  # It has no addresses, so it gets some below 0.
            start = -id(target) << 64
            end = start + target._length
            self._resource: Any = target._resource
        else:
            region = target._region if isinstance(target, CudaBuffer) else target
            start, end = layout.span(region)
            self._region = region_of(region.memory, start, end - start, owner=region)
            self._resource = region.memory
        self.span = range(start, end)

    @property
    def is_saved(self) -> bool:
        return self._copy is not None

    def covers(self, other: Place) -> bool:
        a, b = self.span, other.span
        return a.start <= b.start and b.stop <= a.stop and self.is_open

    def overlaps(self, other: Place) -> bool:
        a, b = self.span, other.span
        return a.start < b.stop and b.start < a.stop and self.is_open and other.is_open

    @property
    def is_open(self) -> bool:
        try:
            self._resource.check()  # PyTorch's resize_ frees memory whoever holds it.
        except IllegalStateException:
            return False
        return True

    def current(self) -> CudaBuffer:
        """Return the bytes. Other libraries' work on them must be done."""
        if self._surface is None:
            return CudaBuffer._of(self._device, self._region).view("u1")
        self._surface.copy_to(flat := CudaBuffer(self._device, len(self.span)))
        return flat.view("u1")

    def holds_addresses(self) -> bool:
        """Return whether it looks like a table of addresses whose entries we do not know."""
        region, context = cast(Region, self._region.owner), self._device._context
        if region.dtype not in ("i8", "u8") or region.memory.table:
            return False
        wait_for_all(self._device)
        words = self.current()[:_SAMPLE].to_array().view("u8").tolist()
        return any(addresses.allocation_at(each, context) for each in words if each >> 32)

    def save(self) -> Place:
        if self.is_open:
            wait_for_all(self._device)
            source, kept = self.current()._region, CudaBuffer(self._device, len(self.span))
            queued.copy(self._device._context.default_stream, kept._region, source, 0, kept.nbytes)
            self._device.synchronize()
            self._copy = kept
        return self

    def copy(self) -> Place:
        """Return the same place, saved as it is now."""
        return copy.copy(self).save()

    def saved(self) -> CudaBuffer:
        return self._copy.view("u1")

    def restore(self, stream: CudaStream) -> None:
        """This is no write to PyTorch, which would refuse an input that it saved for a gradient."""
        if not (self.is_saved and self.is_open):
            return
        if self._surface is not None:
            self._surface.copy_from(self._copy, stream=stream)
        else:
            queued.copy(stream._resource, self._region, self._copy._region, 0, len(self.span))


def wait_for_all(device: CudaDevice) -> None:
    """Wait for other libraries' work too."""
    device._context.synchronize_device(FOREVER)


class Watch:
    """Tells `before_write` of each place that a function's work may write, with the work's name.

    It sees launches, copies, fills and replays, and PyTorch's operators.
    """

    def __init__(self, device: CudaDevice, before_write: Callable[[str, Place], object]) -> None:
        self._device, self._before_write = device, before_write
        self._streams: dict[Stream, None] = {}
        self._is_checked = False
        #: Is called once, before a kernel that may write where no argument tells.
        self.before_blind_write: Callable[[], object] | None = None

    @property
    def is_checked(self) -> bool:
        """Whether a launch had bounds checks. JAX's are not seen, and follow the setting."""
        return self._is_checked if self._streams else settings.checks_bounds()

    def run(self, function: Callable[[], T]) -> T:
        with torch_writes.reported_to(self._operator), scrambling.in_cupy():
            return watching.watched(self._launch, function, self._write)

    def streams(self) -> list[CudaStream | None]:
        """Return those of the launches, with None for one that has been closed since."""
        return [None if s.closed else CudaStream._shared(self._device, s) for s in self._streams]

    def _launch(self, launch: Watched, queue: Callable[[], object]) -> None:
        if launch.on.context is not self._device._context:
            raise IllegalArgumentException(
                f"autotune works on one device, and this function uses {self._device} and "
                f"{launch.on.context}; give each its own function"
            )
        self._streams[launch.on] = None
        self._is_checked |= bool(launch.function._checked)
        self._report_if_blind(launch.function, launch)
        written = [*_written(launch.used), *_variables(launch.function, launch)]
        self._write(str(launch.function._launched), written, launch.on)
        queue()

    def _report_if_blind(self, function: object, launch: Watched | None) -> None:
        report, is_captured = self.before_blind_write, launch and launch.on.graph()
        if report and not is_captured and _writes_anywhere(_origins(function), launch):
            self.before_blind_write = None
            unwatched(report)

    def _operator(self, name: str, written: list[Any]) -> None:
        if watching.current.before_write == self._write:  # Not within another function's search.
            for tensor in filter(is_array, leaves(written)):
                if (
                    not is_fake(tensor)
                    and (view := writable_view(tensor, self._device)) is not None
                ):
                    self._write(name, view._region, view._region.memory.home)

    def _write(self, name: str, written: Any, on: Stream | None) -> None:
        if on and on.graph():  # It will be seen when the graph is replayed.
            return
        if isinstance(written, CudaGraph):
            for launch in written._launches:
                self._report_if_blind(launch._function, None)
            written = [*_in_graph(written)]
        for each in leaves(written):
            for target in _reached(each, self._device._context):
                unwatched(partial(self._before_write, name, Place(self._device, target)))


def _reached(owner: object, context: Context) -> list[Any]:
    """Return it, and for a table all its entries, if a kernel on the device can write them."""
    owner = owner._region if isinstance(owner, CudaBuffer) else owner
    if not isinstance(owner, Region):
        return [owner] * isinstance(owner, CudaSurface)
    found, tables = [owner], set()
    for region in found:
        if (table := region.memory.table) and table not in tables:
            tables.add(table)
            found += table.regions
    return [r for r in found if r.length and context.reaches(r.memory) and not r.memory.read_only]


def _written(used: Iterable[tuple[Any, Any]]) -> list[object]:
    return [
        each.owner
        for place, each in used
        if place.writes is not False or isinstance(each.owner, CudaSurface)
    ]


def _in_graph(graph: CudaGraph) -> Iterator[object]:
    if not graph._state or graph._state.graph.closed:
        return
    captured, *arguments = cast(list[Any], graph._state.kept)  # Those are as they were last set.
    yield from leaves([work.owners for work in captured])
    for each in arguments:
        yield from leaves(_written(each) if isinstance(each, list) else each)
    for function in {launch._function: None for launch in graph._launches}:
        yield from _variables(function)


def _origins(function: Any) -> Origins | None:
    if function not in _traced:
        _traced[function] = function._image.origins(function.symbol)
    return _traced[function]


def _variables(function: Any, launch: Watched | None = None) -> Iterator[Region]:
    """Yield those that a kernel may write. Another thread may be writing the others."""
    symbols = contents.changeable_globals(function._image, function._backend.runs_cubins)
    origins = _origins(function) if symbols else None
    if origins and not (origins.writes_indirectly or _writes_anywhere(origins, launch)):
        symbols = [each for each in symbols if each in origins.written_variables]
    for symbol in symbols:
        with contextlib.suppress(NotFoundCudaException):  # The driver drops unused ones.
            yield function._module.get_global(symbol)._region


def _writes_anywhere(origins: Origins | None, launch: Watched | None) -> bool:
    """Return whether a kernel may write through a raw or stored address of no known array."""
    given = launch.given if launch else []
    raw = {
        a._position for a, value in given if isinstance(value, Integral) and int(value) >> 32 > 0
    }
    if origins is None:
        return bool(raw)
    regions = [each.owner for _, each in launch.used] if launch else []
    has_table = any(isinstance(each, Region) and each.memory.table for each in regions)
    return (origins.writes_indirectly and not has_table) or any(
        n in raw for n, _ in origins.written
    )


class Capturing:
    """Tells whether a call has added to the graph that is being captured, which has no undoing."""

    def __init__(self, stream: Stream) -> None:
        self._stream, self._launches, self._before = stream, 0, self._last_node(stream)

    @classmethod
    def find(cls, device: CudaDevice, arguments: tuple[Any, ...]) -> Capturing | None:
        context = device._context
        stream = context.stream_for(arguments)
        is_captured = stream is not context.default_stream and stream.graph()
        return cls(stream) if is_captured or context.captures else None

    def watch(self, function: Callable[[], T]) -> T:
        return watching.watched(self._launch, function)

    def _launch(self, launch: Watched, queue: Callable[[], object]) -> None:
        launch.function._require_fit(launch.grid._shape())  # The driver would end the capture.
        queue()
        self._launches += 1

    @property
    def has_grown(self) -> bool:
        return bool(self._launches) or self._last_node(self._stream) != self._before

    @staticmethod
    def _last_node(stream: Stream) -> int | None:
        """Another library's own work shows only there."""
        if stream is not stream.context.default_stream and stream.graph() and not stream.capture:
            with contextlib.suppress(IndexError):  # It has none yet.
                return int(stream.backend.last_node(stream.handle))
        return None
