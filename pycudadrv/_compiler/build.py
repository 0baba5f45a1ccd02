"""From what `CudaModule.compile` was given to an image."""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
from collections.abc import Sequence
from dataclasses import replace

from .._image import externals, merge
from .._image.image import Image
from ..errors import CompilationException, CudaException
from . import link, nvcc, resources, unit
from .cache import Cache
from .output import Output
from .request import Request, as_bytes, label_of, line_directive


def image_of(requests: Sequence[Request], *, line_numbers: bool) -> Image:
    cache, first, machine_code = Cache.from_environment(), requests[0], requests[0].machine_code
    outputs = [_output(request, cache, line_numbers) for request in requests]
    if not machine_code:  # For the simulator, which assembles it later to count its registers.
        outputs = [_with_register_limit(each, first.options) for each in outputs]
    symbols = {name: symbol for output in outputs for name, symbol in output.symbols.items()}
    if absent := [name for name in first.names if name not in symbols]:
        raise CompilationException(
            f"no source has {absent[0]!r}. Each of names= must be a kernel, or a variable's address"
        )
    units = [_image(each, request.file) for each, request in zip(outputs, requests, strict=True)]
    label = label_of(requests)
    # With -rdc=true, one source may leave symbols for a CudaLinker to find.
    if first.is_linked or (units[0].cubin and externals.lacks_only_runtime(units[0].undefined)):
        image = _linked(units, first, cache, label)
    else:
        image = replace(units[0], label=label)
    texts = {} if machine_code else first.headers | {each.file: each.source for each in requests}
    for_assembler = _for_assembler(first.options)
    return replace(image, texts=texts, aliases=symbols, assembler_options=for_assembler)


def _for_assembler(options: Sequence[str]) -> tuple[str, ...]:
    """Return those that the PTX does not show, as nvJitLink takes them."""
    found = re.findall(r"(-Xptxas|--ptxas-options|-maxrregcount)[= ]\s*(\S+)", " ".join(options))
    return tuple(
        f"{name if name == '-maxrregcount' else '-Xptxas'}={value}"
        for name, values in found
        for value in values.split(",")
    )


def _output(request: Request, cache: Cache, line_numbers: bool) -> Output:
    if unit.is_debugging(request):
        return _from_files(request, cache)
    if line_numbers:
        # Some paths compile only without them, and any other failure comes again below.
        with contextlib.suppress(CompilationException):
            return unit.output_of(request._replace(options=["-lineinfo", *request.options]), cache)
    return unit.output_of(request, cache)


def _with_register_limit(output: Output, options: Sequence[str]) -> Output:
    text = resources.with_limit(output.ptx, options)
    return output if text is output.ptx else output._replace(ptx=text, checked=None)


def _from_files(request: Request, cache: Cache) -> Output:
    """Compile so that line information names files that exist, which a profiler needs."""
    shown: dict[str, str] = {}

    def placed(name: str, text: str) -> str:
        path = None if os.path.isabs(name) else cache.keep_source(name, as_bytes(text))
        if not path or '"' in path:  # The assembler fails on that.
            return text
        shown[path] = name
        return line_directive(path) + text

    def restored(text: str) -> str:
        return (
            re.sub("|".join(map(re.escape, shown)), lambda p: shown[p[0]], text) if shown else text
        )

    source = placed(request.file, request.source)
    headers = {name: placed(name, text) for name, text in request.headers.items()}
    try:
        output = unit.output_of(request._replace(source=source, headers=headers), cache)
    except CompilationException as error:
        raise CompilationException(restored(str(error)), log=restored(error.log)) from None
    return output._replace(log=restored(output.log))


def _image(output: Output, label: str) -> Image:
    image = output.image()
    return replace(image, label=label, own_text=output.ptx, log=output.log, units=output.units)


def _linked(units: list[Image], request: Request, cache: Cache, label: str) -> Image:
    digests = [hashlib.sha256(each.data + as_bytes(each.text or "")).hexdigest() for each in units]
    key = "linked", request.compiler, digests
    if entry := cache.get(key, tuple[str, str]):
        (ptx, log), cubin = entry
    else:
        ptx, log, cubin = _link(units, request, label)
        cache.put(key, (ptx, log), cubin)
    log = "".join(each.log or "" for each in units) + log
    output = Output(ptx, cubin, {}, log, tuple(own for each in units for own in each.units))
    return replace(_image(output, label), objects=tuple(units))


def _link(units: list[Image], request: Request, label: str) -> tuple[str, str, bytes]:
    try:
        ptx = merge.merge([(each.label, each.text or "") for each in units])
        merge.require_defined(ptx, label)
        if not all(each.cubin for each in units):
            return ptx, "", b""
        if request.compiler == "nvcc":
            target = link.target(units, request.capability)
            cubin, log = nvcc.link([each.data for each in units], target)
        else:
            cubin, log = link.link(units, request.capability, label)
    except CudaException as error:
        raise CompilationException(str(error), log=error.log or str(error)) from None
    except CompilationException as error:
        raise CompilationException(f"cannot link {label}:\n{error.log}", log=error.log) from None
    return ptx, log, cubin
