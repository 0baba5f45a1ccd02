"""From what `CudaModule.compile` was given to an image."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from collections.abc import Iterable, Mapping

from .._image.image import Image, read
from ..errors import CompilationException, CudaException
from . import nvrtc, toolchain
from .cache import Cache
from .inputs import Inputs, unchanged
from .request import Request, checked

# With these the output names its files by their absolute paths.
_DEBUGGING = ("-G", "--device-debug", "-lineinfo", "--generate-line-info")
# The fingerprint of each file that was read, the PTX, and the symbol of each name.
_ENTRY = tuple[dict[str, str | None], str, dict[str, str]]


def build(
    source: str,
    options: Iterable[str],
    names: Iterable[str],
    include_paths: Iterable[str | os.PathLike[str]],
    headers: Mapping[str, str] | None,
    capability: int,
    machine_code: bool,
    *,
    line_numbers: bool = False,
) -> tuple[Image, dict[str, str]]:
    """Return the image, and the symbol of each of `names`."""
    request = checked(source, options, names, include_paths, headers, capability, machine_code)
    if line_numbers and not _is_debugging(request):
        # Some paths compile only without them, and any other failure comes again below.
        with contextlib.suppress(CompilationException):
            return _build(request._replace(options=[*request.options, "-lineinfo"]))
    return _build(request)


def _is_debugging(request: Request) -> bool:
    return any(option.startswith(_DEBUGGING) for option in request.options)


def _build(request: Request) -> tuple[Image, dict[str, str]]:
    cache = Cache.from_environment()
    return (
        _cached(cache, request, toolchain.recall(cache))
        or _cached(cache, request, found := toolchain.find(cache))
        or _loadable(_compile(cache, request, found))
    )


def _loadable(output: nvrtc.Output) -> tuple[Image, dict[str, str]]:
    # A cubin spares the driver PTX that may be newer than itself; the PTX still gives types.
    image = read(output.cubin or output.ptx.encode(errors="replace"))
    image = dataclasses.replace(image, label="the compiled source", own_text=output.ptx)
    return image, output.symbols


def _key(request: Request, tools: nvrtc.Toolchain) -> object:
    compiler = tools.version, tools.library, tools.stamp, tools.include_folders
    return "output", request, compiler, os.getcwd() if _is_debugging(request) else None


def _cached(
    cache: Cache, request: Request, tools: nvrtc.Toolchain | None
) -> tuple[Image, dict[str, str]] | None:
    if not tools or not (entry := cache.get(_key(request, tools), _ENTRY)):
        return None
    (files, ptx, symbols), cubin = entry
    if list(symbols) != request.names or not unchanged(files):
        return None
    try:
        return _loadable(nvrtc.Output(ptx, cubin, symbols))
    except CudaException:
        return None


def _compile(cache: Cache, request: Request, tools: nvrtc.Toolchain) -> nvrtc.Output:
    key, inputs = _key(request, tools), Inputs(request, tools.include_folders)
    source, options, names, headers, capability, machine_code = request
    headers = inputs.unmarked() | headers
    try:
        output = nvrtc.compile_source(source, options, names, capability, machine_code, headers)
    except CompilationException as error:
        blamed = os.path.normpath(str(error).partition("(1): ")[0])
        causes = [text for path, text in inputs.advice.items() if os.path.normpath(path) == blamed]
        error.args = ("\n".join([*causes[:1], str(error)]),)
        raise
    # A header that was saved meanwhile may have been read in either state.
    if inputs.cacheable and unchanged(inputs.files):
        cache.put(key, (inputs.files, output.ptx, output.symbols), output.cubin)
    return output
