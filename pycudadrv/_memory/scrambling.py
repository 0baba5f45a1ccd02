"""Fills new memory while a function is watched.

A block that is used again may hold the right result from before, and so hide that a kernel leaves
part of it unwritten. A capture gets no fill, since its graph would keep it.
"""

from __future__ import annotations

import contextlib
import sys
from typing import Any

from .._backend.protocol import FOREVER
from .._native import Region
from .._runtime import watching
from .._runtime.streams import Stream
from .transfer import queued

#: It makes floats that are large but finite, so that a product with 0 stays 0.
_BYTE = 0x7B
_MAKERS = {
    "empty",
    "empty_like",
    "empty_permuted",
    "empty_strided",
    "new_empty",
    "new_empty_strided",
}


def after_allocation(region: Region, on: Stream | None) -> None:
    """The simulator knows what is uninitialised, and a fill would take that from it."""
    if watching.current.before_write and region.length:
        context = region.memory.context
        is_captured = context.captures or context.capturing_stream() or (on and on.graph())
        if not (is_captured or context.backend.finds_hazards):
            queued.fill(on := on or context.default_stream, region, bytes([_BYTE]), region.length)
            context.synchronize(on, FOREVER)


def after_operator(operator: Any, result: Any) -> None:
    name, _, overload = operator.__name__.partition(".")
    if watching.current.before_write and name in _MAKERS and not overload.endswith("out"):
        torch = sys.modules["torch"]
        is_plain = type(result) is torch.Tensor and result.layout == torch.strided
        if is_plain and result.is_cuda and not torch.cuda.is_current_stream_capturing():
            result.untyped_storage().fill_(_BYTE)
            torch.cuda.current_stream(result.device).synchronize()


def in_cupy() -> Any:
    """Return a `with` block in which it is done for CuPy's pool."""
    if (cuda := getattr(sys.modules.get("cupy"), "cuda", None)) is None:
        return contextlib.nullcontext()

    def fill(*, mem_ptr: int, mem_size: int, **_: object) -> None:
        stream = cuda.get_current_stream()
        if watching.current.before_write and mem_ptr and not stream.is_capturing():
            cuda.runtime.memsetAsync(mem_ptr, _BYTE, mem_size, stream.ptr)
            stream.synchronize()

    hook = cuda.MemoryHook()
    hook.name, hook.malloc_postprocess = f"pycudadrv {id(hook)}", fill
    return hook
