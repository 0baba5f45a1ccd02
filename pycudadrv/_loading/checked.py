"""Makes the code that a device is given in place of a module's own, to check its bounds."""

from __future__ import annotations

import contextlib
import hashlib
import re
from collections.abc import Callable

from .._backend.attributes import FunctionAttributes
from .._backend.protocol import Backend
from .._bounds import layout
from .._compiler import link
from .._compiler.cache import Cache
from .._image import externals, merge
from .._image.image import Image, read
from ..errors import CudaException, GpuNotSupportedException

#: A block of 1,024 threads can have this many each.
_REGISTERS_OF_ANY_BLOCK = 64
_ENTRY = re.compile(r"\.entry (__pycudadrv[\w$]+)\([^{]*")
_BOUNDED = re.compile(r"\.(?:maxntid|maxnreg|reqntid)\b")
_SPECIFIC_TARGET = re.compile(r"\.target\s+(sm_\d+[af])\b")


def has_ptx(image: Image) -> bool:
    """Return whether all that is in the image has PTX for its device."""
    if image.objects:
        return all(map(has_ptx, image.objects))
    entry = image.ptx_entry
    return entry.runs_on(image.capability) if entry else bool(image.own_text)


def _ptx_of(image: Image) -> str:
    if len(image.objects) > 1:
        return merge.merge([(each.label, each.text or "") for each in image.objects])
    return image.text or ""


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()


def _rewritten(text: str, cache: Cache) -> tuple[str, dict[str, layout.Checked]]:
    key = "bounds", _digest(text)
    if entry := cache.get(key, dict[str, layout.CHECKED_AS_JSON]):
        return entry[1].decode(), {
            symbol: layout.Checked(*each) for symbol, each in entry[0].items()
        }
    from .._bounds.rewrite import rewrite  # Only now, since most programs never ask.

    text, kernels = rewrite(read(text).data.decode())
    cache.put(key, kernels, text.encode())
    return text, kernels


def load(
    backend: Backend, image: Image, hand_over: Callable[[bytes], int]
) -> dict[str, layout.Checked]:
    """Load the PTX with its checks, and return what describes each kernel."""
    cache = Cache.from_environment()
    text, kernels = _rewritten(_ptx_of(image), cache)
    if not backend.runs_cubins:  # It counts registers too, but only when a launch depends on them.
        hand_over(
            _limited(text, {e.twin: _REGISTERS_OF_ANY_BLOCK for e in kernels.values()}).encode()
        )
        return kernels
    key = "bounds limits", _digest(text), image.capability, link.version()
    known = cache.get(key, dict[str, int])
    module = _assemble(_limited(text, known[0] if known else {}), image, cache, hand_over)
    if not known:
        if limits := _needed_limits(backend, module, kernels):
            backend.unload_module(module)
            _assemble(_limited(text, limits), image, cache, hand_over)
        cache.put(key, limits)
    return kernels


def _needed_limits(
    backend: Backend, module: int, kernels: dict[str, layout.Checked]
) -> dict[str, int]:
    """Return the most registers with which twins take the blocks that their kernels do."""

    def read(symbol: str, attribute: int) -> int:
        return backend.function_attribute(backend.function(module, symbol), attribute)

    limits, threads = {}, FunctionAttributes.ATTRIBUTE_MAX_THREADS_PER_BLOCK
    for symbol, checked in kernels.items():
        if read(checked.twin, threads) < read(symbol, threads):
            registers = read(symbol, FunctionAttributes.ATTRIBUTE_NUM_REGS)
            limits[checked.twin] = max(registers + -registers % 8, _REGISTERS_OF_ANY_BLOCK)
    return limits


def _limited(text: str, limits: dict[str, int]) -> str:
    def limit(header: re.Match[str]) -> str:
        is_free = header[1] in limits and not _BOUNDED.search(header[0])
        return f"{header[0]} .maxnreg {limits[header[1]]} " if is_free else header[0]

    return _ENTRY.sub(limit, text) if limits else text


def _assemble(text: str, image: Image, cache: Cache, hand_over: Callable[[bytes], int]) -> int:
    """PTX that came with machine code may be newer than the driver, which is then tried second."""
    outline = image.outline
    if (
        image.has_machine_code
        or image.objects
        or (outline and externals.needs_runtime(image.undefined))
    ):
        with contextlib.suppress(GpuNotSupportedException, CudaException):
            return hand_over(_cubin(text, image, cache))
    return hand_over(text.encode())


def _cubin(text: str, image: Image, cache: Cache) -> bytes:
    specific = _SPECIFIC_TARGET.search(text)
    target = specific[1] if specific else f"sm_{image.capability}"
    key = "bounds cubin", _digest(text), target, link.version()
    if entry := cache.get(key, str):
        return entry[1]
    inputs = [(image.label, "PTX", text.encode() + b"\0")]
    if externals.needs_runtime(read(text).undefined):
        inputs.append(link.device_runtime())
    cubin, log = link.link_inputs(inputs, target, image.label)
    cache.put(key, log, cubin)
    return cubin
