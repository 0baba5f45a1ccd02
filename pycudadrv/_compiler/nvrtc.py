"""The only importer of NVRTC."""

from __future__ import annotations

import functools
import importlib
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import CompilationException, GpuNotSupportedException, IllegalArgumentException
from .inputs import stamp
from .output import Output
from .request import as_bytes, include_option

STANDARD_HEADERS = os.path.join(os.path.dirname(__file__), "include")

_ARCHITECTURE = ("-arch", "--gpu-architecture")
_INSTALL = "install pycudadrv with its extra [nvrtc], or [nvrtc12] for CUDA 12, or a CUDA toolkit"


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
    folders = [*filter(None, map(finder.find_nvidia_header_directory, ("cudart", "cccl")))]
    # Wheels split the headers. PyTorch's lack crt/, which a toolkit beside them has.
    for package, header in (("nvcc", "crt/mma.h"), ("curand", "curand_kernel.h")):
        if not any(os.path.isfile(os.path.join(folder, header)) for folder in folders):
            other = finder.find_nvidia_header_directory(package)
            folders += [other] if other and header_version(other) // 1000 in (0, version[0]) else []
    path, searched = loaded.abs_path or "", not loaded.was_already_loaded_from_elsewhere
    return Toolchain(version, path, stamp(path), searched, [*dict.fromkeys(folders)])


def header_version(folder: str) -> int:
    """Return the CUDA version of the headers there, such as 13020, or 0 if they do not say."""
    try:
        text = Path(folder, "cuda_runtime_api.h").read_bytes()
    except OSError:
        return 0
    found = re.search(rb"#define\s+CUDART_VERSION\s+(\d+)", text)
    return int(found[1]) if found else 0


def installing(*extras: str) -> str:
    """Return the advice that installs those parts of the toolkit, to match NVRTC."""
    major, minor = toolchain().version
    # CUDA 12 has crt/ in the wheel of nvcc.
    parts = ",".join("nvcc" if (each, major) == ("crt", 12) else each for each in extras)
    return f"run pip install 'cuda-toolkit[{parts}]=={major}.{minor}.*'"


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
    file: str = "source.cu",
) -> Output:
    """Compile for that compute capability, unless `options` names an architecture."""
    options = [*options, *map(include_option, [*toolchain().include_folders, STANDARD_HEADERS])]
    # On a hit in the driver's own cache, NVRTC would have nothing to report.
    options += ["--no-cache"] * (toolchain().version >= [12, 9] and "--no-cache" not in options)
    if not any(option.startswith(_ARCHITECTURE) for option in options):
        _require_support(capability)
        options.insert(0, f"-arch={'sm' if machine_code else 'compute'}_{capability}")
    nvrtc, headers = _library(), headers or {}
    texts, labels = [*map(as_bytes, headers.values())], [*map(as_bytes, headers)]
    program = _check(
        nvrtc.nvrtcCreateProgram(as_bytes(source), as_bytes(file), len(texts), texts, labels)
    )
    try:
        for name in names:
            _check(nvrtc.nvrtcAddNameExpression(program, name.encode()))
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [*map(os.fsencode, options)])
        log = _text(_fetch(nvrtc, "ProgramLog", program))
        if status:
            raise CompilationException(status.name, log=log)
        if not (ptx := _text(_fetch(nvrtc, "PTX", program))):
            raise IllegalArgumentException(
                "with these options NVRTC makes nothing that can be loaded; remove the one that "
                "asks for other output, such as -dlto or --optix-ir"
            )
        return Output(
            ptx,
            _fetch(nvrtc, "CUBIN", program) if machine_code else b"",
            {n: _text(_check(nvrtc.nvrtcGetLoweredName(program, n.encode()))) for n in names},
            log,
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
