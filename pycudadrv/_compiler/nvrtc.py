"""The only importer of NVRTC."""

from __future__ import annotations

import functools
import importlib
import re
from typing import Any, NamedTuple

from ..errors import CompilationException, GpuNotSupportedException, IllegalArgumentException

_FILE_NAME = "source.cu"
_ARCHITECTURE = ("-arch", "--gpu-architecture")


class Output(NamedTuple):
    ptx: str
    cubin: bytes  # Empty for a virtual architecture.
    symbols: dict[str, str]


def compile_source(
    source: str, options: list[str], names: list[str], capability: int, machine_code: bool
) -> Output:
    """Compile for that compute capability, unless `options` names an architecture."""
    if "\0" in source:  # NVRTC would stop reading there.
        raise IllegalArgumentException("the source holds a NUL character; remove it")
    if not any(option.startswith(_ARCHITECTURE) for option in options):
        options = [f"-arch={'sm' if machine_code else 'compute'}_{capability}", *options]
    nvrtc = _library()
    text = source.removeprefix("\ufeff").encode(errors="replace")
    program = _check(nvrtc.nvrtcCreateProgram(text, _FILE_NAME.encode(), 0, [], []))
    try:
        for name in names:
            _check(nvrtc.nvrtcAddNameExpression(program, name.encode()))
        flags = [option.encode() for option in (*options, *_include_options())]
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), flags)
        if status:
            log = _text(_fetch(nvrtc, "ProgramLog", program))
            raise CompilationException(_first_diagnostic(log) or status.name, log=log)
        return Output(
            _text(_fetch(nvrtc, "PTX", program)),
            _fetch(nvrtc, "CUBIN", program) if machine_code else b"",
            {n: _text(_check(nvrtc.nvrtcGetLoweredName(program, n.encode()))) for n in names},
        )
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _library() -> Any:
    try:
        nvrtc = importlib.import_module("cuda.bindings.nvrtc")
        nvrtc.nvrtcVersion()
    except (ImportError, RuntimeError) as error:
        raise GpuNotSupportedException(
            "compiling CUDA C++ needs NVRTC, which was not found; install pycudadrv with its "
            "extra [nvrtc], or a CUDA toolkit"
        ) from error
    return nvrtc


@functools.cache
def _include_options() -> list[str]:
    """Point at the half-precision and CUB headers, which NVRTC does not look for."""
    find = importlib.import_module("cuda.pathfinder").find_nvidia_header_directory
    return [f"-I{folder}" for folder in map(find, ("cudart", "cccl")) if folder]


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


def _first_diagnostic(log: str) -> str:
    """Return the first error with the source line under it, skipping any warnings before it."""
    found = re.search(r"^\S.*\berror\b.*(?:\n[ \t].*)*", log, re.MULTILINE)
    return f"{found[0]}\nThe exception's .log holds all of NVRTC's output." if found else log
