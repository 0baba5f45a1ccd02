"""Makes the code that a device is given in place of a module's own, to check its bounds."""

from __future__ import annotations

import contextlib
import hashlib
import re
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from .._backend import report
from .._backend.attributes import FunctionAttributes
from .._backend.protocol import Backend
from .._bounds import layout
from .._compiler import link
from .._compiler.cache import Cache
from .._image import externals, merge
from .._image.image import Image, read
from ..errors import UnsupportedPtxVersionCudaException

# A thread's registers with which a multiprocessor is full, and with which 1,024 threads fit.
_OF_FULL_OCCUPANCY, _OF_ANY_BLOCK, _MOST_REGISTERS = 32, 64, 255
_HARMLESS_SPILL_BYTES = 64  # So few are mostly in the code that runs after a mistake.
_ENTRY = re.compile(r"\.entry (__pycudadrv[\w$]+)\([^{]*")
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
    backend: Backend, image: Image, load_plain: Callable[[], int], hand_over: Callable[[bytes], int]
) -> dict[str, layout.Checked]:
    """Load the PTX with its checks, and return what describes each kernel."""
    cache = Cache.from_environment()
    text, kernels = _rewritten(_ptx_of(image), cache)
    twins = {symbol: each.twin for symbol, each in kernels.items()}

    def assemble(limits: dict[str, int]) -> int:
        return _assemble(_limited(text, limits), image, cache, hand_over)

    if not backend.runs_cubins:  # It counts registers too, but only when a launch depends on them.
        hand_over(_limited(text, dict.fromkeys(twins.values(), _OF_ANY_BLOCK)).encode())
        return kernels
    key = "bounds registers", _digest(text), image.capability, report.driver()
    if known := cache.get(key, dict[str, int]):
        assemble(known[0])
        return kernels
    # Left to itself, the assembler gives up occupancy for the sake of the code that reports. And
    # with more registers than these, a twin might not take the blocks that its kernel does.
    plain = load_plain()
    usage = {twin: _usage(backend, plain, symbol) for symbol, twin in twins.items()}
    backend.unload_module(plain)
    limits = {twin: max(each.registers, _OF_FULL_OCCUPANCY) for twin, each in usage.items()}
    module = assemble(limits)
    if spilling := [
        twin
        for twin, own in usage.items()
        if limits[twin] < _OF_ANY_BLOCK
        and _usage(backend, module, twin).local_bytes > own.local_bytes + _HARMLESS_SPILL_BYTES
    ]:
        backend.unload_module(module)
        assemble(limits := limits | dict.fromkeys(spilling, _OF_ANY_BLOCK))
    cache.put(key, limits)
    return kernels


class _Usage(NamedTuple):
    registers: int  # As the hardware counts them, in eights.
    local_bytes: int


def _usage(backend: Backend, module: int, symbol: str) -> _Usage:
    read = partial(backend.function_attribute, backend.function(module, symbol))
    registers = read(FunctionAttributes.ATTRIBUTE_NUM_REGS)
    registers = min(registers + -registers % 8, _MOST_REGISTERS)
    return _Usage(registers, read(FunctionAttributes.ATTRIBUTE_LOCAL_SIZE_BYTES))


def _limited(text: str, limits: dict[str, int]) -> str:
    def limit(header: re.Match[str]) -> str:
        is_free = header[1] in limits and ".maxnreg" not in header[0]
        return f"{header[0]} .maxnreg {limits[header[1]]} " if is_free else header[0]

    return _ENTRY.sub(limit, text) if limits else text


def _assemble(text: str, image: Image, cache: Cache, hand_over: Callable[[bytes], int]) -> int:
    """The driver makes quicker calls than nvJitLink, but may be older than the PTX."""
    if not externals.needs_runtime(image.undefined) and not image.objects:
        with contextlib.suppress(UnsupportedPtxVersionCudaException):
            return hand_over(text.encode())
    return hand_over(_cubin(text, image, cache))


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
