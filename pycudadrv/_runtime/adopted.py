"""Other libraries' streams that work is given to without a `CudaStream` around them."""

from __future__ import annotations

import reprlib
import sys
from collections.abc import Callable
from typing import Any

from .. import _checks
from .._backend.protocol import DEFAULT_STREAM
from ..errors import IllegalArgumentException
from .streams import Stream

PER_THREAD_STREAM = 2
# Of older PyTorch, of `torch.accelerator` and of older CuPy.
_HANDLE_NAMES = ("cuda_stream", "native_handle", "ptr")


def is_stream(given: object) -> bool:
    """Return whether `given` is a stream, ours or another library's."""
    if hasattr(given, "__cuda_stream__"):
        return True
    place = getattr(getattr(given, "device", None), "type", "cuda")  # PyTorch has other kinds.
    named = "Stream" in type(given).__name__ and place == "cuda"
    return named and any(hasattr(given, name) for name in _HANDLE_NAMES)


def no_stream(given: object) -> IllegalArgumentException:
    return IllegalArgumentException(
        f"{reprlib.repr(given)} is no stream; the stream must be a CudaStream, one of PyTorch or "
        "CuPy, or an object with __cuda_stream__"
    )


def handle_of(stream: Any) -> int:
    offered = getattr(stream, "__cuda_stream__", None)
    if offered is not None:
        handle = (offered() if callable(offered) else offered)[1]
    elif is_stream(stream):
        handle = next(getattr(stream, name) for name in _HANDLE_NAMES if hasattr(stream, name))
    else:
        raise no_stream(stream)
    if type(handle) is int and PER_THREAD_STREAM < handle < 1 << 63:
        return handle
    if handle == PER_THREAD_STREAM:
        raise IllegalArgumentException(
            "the per-thread default stream is another stream in each thread; create a stream"
        )
    return _checks.size(handle, "a stream's handle") or DEFAULT_STREAM


def borrowed(context: Any, handle: int, kept: object) -> Stream:
    """Return a record of another library's stream, which is yet to be registered."""
    if not context.backend.has_stream(handle):
        raise IllegalArgumentException(f"the stream is not on {context}; give its own device")
    record = Stream(context, None)
    record.borrowed, record.kept, record.handle = True, kept, handle
    return record


def _is_pooled(stream: object, handle: int) -> bool:
    """PyTorch never destroys its own streams. It numbers an external one by its handle."""
    return getattr(stream, "stream_id", handle) != handle


def _owns_handle(stream: Any) -> bool:
    """CuPy destroys a stream with its object. One that it did not create has no device."""
    kind = type(stream)
    is_cupys = kind.__module__.partition(".")[0] == "cupy" and kind.__name__ == "Stream"
    return is_cupys and stream.device_id >= 0


class Adopted:
    """A device's records of such streams, by handle.

    One table is for work that names the stream. The other is for work without a stream, which has
    a place in the implicit order.
    """

    def __init__(self, context: Any) -> None:
        self._context = context
        self.named = context.named_streams = {DEFAULT_STREAM: context.default_stream}
        self.current = context.current_streams = dict(self.named)
        # Each owner is in a list, so that its reference count tells who else has it.
        self._owners: dict[int, list[object]] = {}

    def as_named(self, stream: object) -> Stream:
        handle = handle_of(stream)
        return self._find(self.named, handle) or self._adopt(self.named, handle, stream)

    def as_current(self, handle: int, find_object: Callable[[], object]) -> Stream:
        record = self._find(self.current, handle)
        if self._context.captures and not (record and record.capture):
            self._context.refuse_in_capture("work without a stream")
        return record or self._adopt(self.current, handle, find_object())

    def owner(self, record: Stream) -> object:
        """Return what keeps the record open for as long as the caller holds it."""
        return self._owners.get(record.handle, [None])[0]

    def _find(self, table: dict[int, Stream], handle: int) -> Stream | None:
        for capture in list(self._context.captures):
            for member in capture.members:
                if member.handle == handle:
                    return member  # type: ignore[no-any-return]
        return table.get(handle)

    def _adopt(self, table: dict[int, Stream], handle: int, stream: object) -> Stream:
        self._forget_unused()
        kept = self._owners.setdefault(handle, [stream]) if _owns_handle(stream) else None
        record = borrowed(self._context, handle, kept)
        if not (kept or _is_pooled(stream, handle)):
            streams = [each for each in list(self._context.streams) if not each.borrowed]
            ours = [each for each in streams if each.handle == handle and not each.closed]
            record.is_transient = record.may_vanish = True
            record.lingering = ours[0].lingering if ours else lambda: None
        record.register(record if table is self.current else None)
        return table.setdefault(handle, record)

    def _forget_unused(self) -> None:
        for handle, kept in self._owners.copy().items():
            if sys.getrefcount(kept[0]) == 2:  # The list's, and this call's.
                for table in (self.named, self.current):
                    if record := table.pop(handle, None):
                        record.close()
                self._owners.pop(handle, None)
