"""The only importer of NVRTC."""

from __future__ import annotations

import functools
import importlib
import os
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from ..errors import CompilationException, GpuNotSupportedException, IllegalArgumentException
from .inputs import stamp
from .request import include_option

_FILE_NAME = b"source.cu"
_ARCHITECTURE = ("-arch", "--gpu-architecture")
_INSTALL = "install pycudadrv with its extra [nvrtc], or [nvrtc12] for CUDA 12, or a CUDA toolkit"


class Output(NamedTuple):
    ptx: str
    cubin: bytes  # Empty for a virtual architecture.
    symbols: dict[str, str]


class Toolchain(NamedTuple):
    version: list[int]
    library: str
    stamp: str | None  # Tells apart the releases that share a version.
    searched: bool  # False if another library had loaded it first.
    include_folders: list[str]  # The half-precision and CUB headers, which NVRTC does not look for.


@functools.cache
def toolchain() -> Toolchain:
    """Load NVRTC, and say what it is."""
    try:
        finder = importlib.import_module("cuda.pathfinder")
        loaded = finder.load_nvidia_dynamic_lib("nvrtc")
        _, *version = _library().nvrtcVersion()
    except (ImportError, RuntimeError) as error:
        raise GpuNotSupportedException(
            f"compiling CUDA C++ needs NVRTC, which was not found; {_INSTALL}"
        ) from error
    folders = dict.fromkeys(map(finder.find_nvidia_header_directory, ("cudart", "cccl")))
    path, searched = loaded.abs_path or "", not loaded.was_already_loaded_from_elsewhere
    return Toolchain(version, path, stamp(path), searched, [each for each in folders if each])


def capabilities() -> list[int]:
    """Return the compute capabilities that NVRTC compiles for."""
    toolchain()
    return list(_check(_library().nvrtcGetSupportedArchs()))


def compile_source(
    source: str,
    options: list[str],
    names: list[str],
    capability: int,
    machine_code: bool,
    headers: Mapping[str, str] | None = None,
) -> Output:
    """Compile for that compute capability, unless `options` names an architecture."""
    options = [*options, *map(include_option, toolchain().include_folders)]
    if not any(option.startswith(_ARCHITECTURE) for option in options):
        _require_support(capability)
        options.insert(0, f"-arch={'sm' if machine_code else 'compute'}_{capability}")
    nvrtc, headers = _library(), headers or {}
    texts, labels = [*map(_bytes, headers.values())], [*map(_bytes, headers)]
    program = _check(
        nvrtc.nvrtcCreateProgram(_bytes(source), _FILE_NAME, len(texts), texts, labels)
    )
    try:
        for name in names:
            _check(nvrtc.nvrtcAddNameExpression(program, name.encode()))
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [*map(os.fsencode, options)])
        if status:
            log = _text(_fetch(nvrtc, "ProgramLog", program))
            raise CompilationException(_summary(log) or status.name, log=log)
        if not (ptx := _text(_fetch(nvrtc, "PTX", program))):
            raise IllegalArgumentException(
                "with these options NVRTC makes nothing that can be loaded; remove the one that "
                "asks for other output, such as -dlto or --optix-ir"
            )
        return Output(
            ptx,
            _fetch(nvrtc, "CUBIN", program) if machine_code else b"",
            {n: _text(_check(nvrtc.nvrtcGetLoweredName(program, n.encode()))) for n in names},
        )
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _library() -> Any:
    return importlib.import_module("cuda.bindings.nvrtc")


def _require_support(capability: int) -> None:
    if capability not in (known := capabilities()):
        major, minor = toolchain().version
        raise GpuNotSupportedException(
            f"NVRTC {major}.{minor} cannot compile for this device, which is sm_{capability}; "
            f"install {'an older' if capability < min(known) else 'a newer'} NVRTC"
        )


def _check(result: tuple[Any, ...]) -> Any:
    if result[0]:
        raise CompilationException(f"NVRTC failed with {result[0].name}; check names and options")
    return result[-1]


def _fetch(nvrtc: Any, what: str, program: Any) -> bytes:
    data = bytearray(_check(getattr(nvrtc, f"nvrtcGet{what}Size")(program)))
    if data:
        _check(getattr(nvrtc, f"nvrtcGet{what}")(program, data))
    return bytes(data)


def _text(data: bytes) -> str:
    return data.rstrip(b"\0").decode(errors="replace")


def _bytes(text: str) -> bytes:
    return text.encode(errors="replace")


def _summary(log: str) -> str:
    """Return the first error with the source line under it, skipping any warnings before it."""
    # Not just the word, which a warning may quote and a path may hold.
    kind = r"(?:\S.*?(?:\d\): |; )|nvrtc: )?(?:[\w-]+ )?(?:error|fatal)(?: #[\w-]+)? *:"
    found = re.search(rf"^{kind}.*(?:\n[ \t].*)*", log, re.MULTILINE)
    if not found:
        return log.strip()
    first, lines = found[0].partition("\n")[0], [found[0]]
    if "open source file" in first:
        lines.append(
            "Give its directory in include_paths= or its text in headers=. NVRTC has no host "
            "headers: for <cstdint>, include <cuda/std/cstdint>."
        )
        if not toolchain().include_folders:
            lines.append(f"CUDA's own headers were not found; {_INSTALL}.")
    elif first.startswith("__nv_name_map"):
        lines.append("Each of names= must be a kernel of the source, or a variable's address.")
    elif "unrecognized token" in first and (
        hidden := [c for c in found[0] if not c.isprintable() and c not in "\t\r\n"]
    ):
        lines.append(f"The line holds the invisible character {hidden[0]!a}; remove it.")
    elif "Parsing error" in first:
        lines.append(
            "Check any inline asm. With -lineinfo or -G, a double quote in the path of a header "
            "or of the working directory does this too."
        )
    return "\n".join([*lines, "The exception's .log holds all of NVRTC's output."])
