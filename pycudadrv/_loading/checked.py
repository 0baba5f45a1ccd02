"""Makes the code that a device is given in place of a module's own, to check its bounds."""

from __future__ import annotations

import contextlib
import hashlib
import re
from collections.abc import Callable

from .._backend import report
from .._backend.attributes import FunctionAttributes
from .._backend.protocol import Backend
from .._bounds import layout
from .._compiler import link
from .._compiler.cache import Cache
from .._image import externals, merge, ptx
from .._image.image import Image, read
from .._image.limits import MAX_CHECKED_BYTES
from ..errors import (
    GpuNotSupportedException,
    InvalidImageCudaException,
    InvalidPtxCudaException,
    InvalidSourceCudaException,
    UnsupportedPtxVersionCudaException,
)

# A thread's registers with which a multiprocessor is full, and with which 1,024 threads fit.
_OF_FULL_OCCUPANCY, _OF_ANY_BLOCK, _MOST_REGISTERS = 32, 64, 255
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
        described, data = entry
        return data.decode(), {name: layout.Checked(*each) for name, each in described.items()}
    from .._bounds.rewrite import rewrite  # Only now, since most programs never ask.

    text, kernels = rewrite(read(text).data.decode())
    cache.put(key, kernels, text.encode())
    return text, kernels


def load(
    backend: Backend, image: Image, load_plain: Callable[[], int], hand_over: Callable[[bytes], int]
) -> dict[str, layout.Checked]:
    """Load the PTX with its checks, and return what describes each kernel."""
    if (size := sum(each.ptx_size for each in image.objects or [image])) > MAX_CHECKED_BYTES:
        raise GpuNotSupportedException(
            f"its PTX has {size} bytes, and the limit is {MAX_CHECKED_BYTES}; split it"
        )
    cache = Cache.from_environment()
    text, kernels = _rewritten(_ptx_of(image), cache)
    twins = {symbol: each.twin for symbol, each in kernels.items()}

    if backend.runs_cubins:
        key = "bounds registers", _digest(text), image.capability, report.driver()
        if not (known := cache.get(key, dict[str, int])):
            known = _register_limits(backend, load_plain(), twins), b""
            cache.put(key, *known)
        try:
            _assemble(_limited(text, known[0]), image, cache, hand_over)
        except (InvalidPtxCudaException, InvalidSourceCudaException):
            # Some matrix instructions are refused below a limit, however few they use.
            limits = {twin: max(most, _OF_ANY_BLOCK) for twin, most in known[0].items()}
            _assemble(_limited(text, limits), image, cache, hand_over)
            cache.put(key, limits)
    else:  # It counts registers too, but only when a launch depends on them.
        hand_over(_limited(text, dict.fromkeys(twins.values(), _OF_ANY_BLOCK)).encode())
    return kernels


def _register_limits(backend: Backend, plain: int, twins: dict[str, str]) -> dict[str, int]:
    """A twin with no more registers than its kernel takes the same blocks, and as many of them."""
    limits = dict.fromkeys(twins.values(), _OF_ANY_BLOCK)
    try:
        for symbol, twin in twins.items():
            try:
                function = backend.function(plain, symbol)
            except InvalidImageCudaException:  # It is relocatable.
                continue
            count = backend.function_attribute(function, FunctionAttributes.ATTRIBUTE_NUM_REGS)
            # The hardware hands them out in eights.
            limits[twin] = min(max(count + -count % 8, _OF_FULL_OCCUPANCY), _MOST_REGISTERS)
    finally:
        backend.unload_module(plain)
    return limits


def _limited(text: str, limits: dict[str, int]) -> str:
    def limit(header: re.Match[str]) -> str:
        is_free = header[1] in limits and ".maxnreg" not in header[0]
        return f"{header[0]} .maxnreg {limits[header[1]]} " if is_free else header[0]

    return _ENTRY.sub(limit, text) if limits else text


def _assemble(text: str, image: Image, cache: Cache, hand_over: Callable[[bytes], int]) -> None:
    """The driver may be older than the PTX, takes no options, and lacks the device runtime."""
    needs_runtime = externals.needs_runtime(externals.in_ptx(ptx.parse(text)))
    if not (needs_runtime or image.assembler_options):
        with contextlib.suppress(UnsupportedPtxVersionCudaException):
            hand_over(text.encode())
            return
    hand_over(_cubin(text, image, cache, needs_runtime=needs_runtime))


def _cubin(text: str, image: Image, cache: Cache, *, needs_runtime: bool) -> bytes:
    specific = _SPECIFIC_TARGET.search(text)
    target = specific[1] if specific else f"sm_{image.capability}"
    key = "bounds cubin", _digest(text), target, image.assembler_options, report.driver()
    if entry := cache.get(key, str):
        return entry[1]
    inputs = [(image.label, "PTX", text.encode() + b"\0")]
    if needs_runtime:
        inputs.append(link.device_runtime())
    cubin, log = link.link_inputs(inputs, target, image.label, *image.assembler_options)
    cache.put(key, log, cubin)
    return cubin
