"""What `tuning.autotune` needs of the binding's insides: to try a function, and then undo it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from ._backend.locks import locked as locked
from ._backend.protocol import FOREVER
from ._compiler.templates import dtype_name as dtype_name
from ._homes import device_of as device_of
from ._homes import leaves as leaves
from ._image import contents
from ._loading.origin import digest
from ._memory import layout
from ._memory.allocation import region_of
from ._memory.interop.arrays import is_jax_tracer
from ._memory.interop.torch_tracers import is_fake
from ._memory.transfer import queued
from ._native import Region
from ._native import Winners as Winners
from ._runtime import watching
from ._runtime.streams import Stream
from .buffer import CudaBuffer
from .device import CudaDevice
from .errors import IllegalArgumentException, NotFoundCudaException
from .graph import CudaGraph
from .kernel import CudaKernel, Watched
from .module import CudaModule
from .program import CudaProgram
from .program_kernel import CudaProgramKernel
from .stream import CudaStream
from .surface import CudaSurface

T = TypeVar("T")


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


class Undo:
    """Copies of memory as it was, of what is given and of all that watched launches may write.

    Restoring is no write to PyTorch, which would refuse an input that it had saved for a gradient.
    """

    def __init__(self, device: CudaDevice, given: Iterable[CudaBuffer | CudaGraph] = ()) -> None:
        self._device, self._saved = device, list[tuple[Region, Region]]()
        self._surfaces: dict[CudaSurface, Any] = {}
        self._streams: dict[Stream, None] = {}
        #: Whether a watched launch had bounds checks.
        self.is_checked = False
        for region in (region for each in given for region in _regions(each)):
            if region.memory.context is device._context and not region.memory.closed:
                self._save(region, device._context.default_stream)
        self._given = [*self._saved]

    def watch(self, function: Callable[[], T]) -> T:
        return watching.watched(self._launch, function)

    def spare_set_up(self, function: Callable[[], object]) -> None:
        """Keep what the watched run wrote and a second does not, as a table made at first use."""
        if not (written := self._saved[len(self._given) :]):
            return
        again = Undo(self._device)
        again._saved = [*self._given]
        again.finish()
        try:
            again.watch(function)
        finally:
            again.finish()
            twice = [whole for whole, _ in again._saved]
            self._saved = self._given + [
                pair for pair in written if any(_overlap(pair[0], each) for each in twice)
            ]

    def _launch(self, launch: Watched, queue: Callable[[], object]) -> None:
        self._streams[launch.on] = None
        self.is_checked |= bool(launch.function._checked)
        written = [each.owner for place, each in launch.used if place.writes is not False]
        for owner in leaves([*written, *_variables(launch)]):
            if isinstance(owner, Region):
                self._save(owner, launch.on)
        for _, each in launch.used:
            if isinstance(each.owner, CudaSurface) and each.owner not in self._surfaces:
                self._surfaces[each.owner] = each.owner.to_array()
        queue()

    def _save(self, region: Region, on: Stream) -> None:
        start, end = layout.span(region)
        if region.memory.read_only or any(
            own.address <= start and end <= own.address + own.length for own, _ in self._saved
        ):
            return
        if on.context is not self._device._context:
            raise IllegalArgumentException(
                f"autotune works on one device, and this function uses {self._device} and "
                f"{on.context}; give each its own function"
            )
        whole = region_of(region.memory, start, end - start, owner=region)
        copy = CudaBuffer(self._device, end - start)._region
        queued.copy(on, copy, whole, 0, whole.length)
        self._device.synchronize()
        self._saved.append((whole, copy))
        for entry in region.memory.table.regions if region.memory.table else ():
            self._save(entry, on)

    def streams(self) -> list[CudaStream | None]:
        """Return those of the watched launches, with None for one that has been closed since."""
        return [None if s.closed else CudaStream._shared(self._device, s) for s in self._streams]

    def restore(self, stream: CudaStream) -> None:
        """Queue the copies back. Where two overlap, the earlier has the last word."""
        for whole, copy in reversed(self._saved):
            if not whole.memory.closed:
                queued.copy(stream._resource, whole, copy, 0, copy.length)

    def finish(self) -> None:
        """Restore after all queued work, and wait."""
        self._device._context.synchronize_device(FOREVER)
        self.restore(CudaStream.default(self._device))
        for surface, texels in self._surfaces.items():
            if not surface._resource.closed:
                surface.copy_from(texels)
        self._device.synchronize()


def _overlap(a: Region, b: Region) -> bool:
    return a.address < b.address + b.length and b.address < a.address + a.length


def _regions(holder: CudaBuffer | CudaGraph) -> list[Region]:
    if isinstance(holder, CudaBuffer):
        return [holder._region]
    if not holder._state or holder._state.graph.closed:
        return []
    kept: list[Any] = holder._state.kept
    # The captured work comes first, and then each launch's arguments as they were last set.
    owners = leaves([[each.owners for each in kept[0]], kept[1:]])
    return [each for each in owners if isinstance(each, Region)]


def _variables(launch: Watched) -> Iterator[Region]:
    function: Any = launch.function
    declared = contents.sized_variables(function._image, function._backend.runs_cubins)
    for symbol, (space, _) in declared.items():
        if space == "global":
            with contextlib.suppress(NotFoundCudaException):  # The driver drops unused ones.
                yield function._module.get_global(symbol)._region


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
