"""From a compiler's log to the first error, and what to do about it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from .._image.diagnose import specific_target
from .._image.names import demangle
from . import nvrtc
from .request import Request

# Not just the word, which a warning may quote and a path may hold.
_ERROR = (
    r"(?m)^(?:\S.*?(?:\d\): |:\d+: |; )|nvrtc: |<command-line>: )?"
    r"(?:[\w-]+ )?(?:error|fatal)(?: #[\w-]+)? *:.*(?:\n[ \t].*)*"
)
_WITH_NVCC = 'pass compiler="nvcc"'
_HOST_HEADERS = (
    r"(?:[io]o?|f|s|str)stream|io(?:manip|sfwd|s)|vector|string(?:_view)?|list|deque|queue|stack"
    r"|(?:unordered_)?(?:map|set)|memory|chrono|random|thread|mutex|atomic|future|regex|filesystem"
    r"|condition_variable|exception|stdexcept|typeinfo|variant|any|bitset|valarray|ratio|locale"
    r"|c?(?:ctype|errno|signal|setjmp|wchar|fenv)(?:\.h)?|(?:sys|bits|linux|GL)/.*"
    r"|(?:unistd|pthread|fcntl|getopt|omp|malloc|memory|strings|dirent|dlfcn|complex|locale)\.h"
)
#: The start of a header's name, and the extra of cuda-toolkit that has it.
_PACKAGES = {
    "crt/": "crt",
    "curand": "curand",
    "cublas": "cublas",
    "cufft": "cufft",
    "cusparse": "cusparse",
    "cusolver": "cusolver",
    "nvtx3/": "nvtx",
    "cuda/|cub/|thrust/|nv/target": "cccl",
    r"cuda\.h|cuda_(?:[fbt][fp]\d|runtime|pipeline|awbarrier)|cooperative_groups|mma\.h|cuComplex"
    "|vector_(?:types|functions)|device_(?:launch|functions)|math_constants|driver_types": "cudart",
}
_OTHER_PACKAGES = {"cutlass/|cute/": "nvidia-cutlass", "cublasdx|cufftdx|curanddx": "nvidia-mathdx"}
_DECLARED_IN = {
    r"u?int(?:8|16|32|64|ptr)_t|U?INT\d+_M(?:AX|IN)|SIZE_MAX": "stdint.h",
    r"M_[A-Z0-9_]+|INFINITY|NAN|HUGE_VALF?": "math.h",
    r"(?:FLT|DBL)_(?:M[AI][XN]|EPSILON)": "float.h",
    r"U?(?:INT|CHAR|SHRT|L?LONG)_M(?:AX|IN)|CHAR_BIT": "limits.h",
    r"u(?:int|short|long)|ssize_t": "stdlib.h",
    r"offsetof": "stddef.h",
    r"(?:__)?half2?": "cuda_fp16.h",
    r"(?:__)?nv_bfloat162?": "cuda_bf16.h",
    r"CUtensorMap": "cuda.h",
}


def summary(log: str, request: Request) -> str:
    """Return the first error with the source line under it, skipping any warnings before it."""
    if not (found := re.search(_ERROR, log)):
        return log.strip()
    compiler = "nvcc" if request.compiler == "nvcc" else "NVRTC"
    ending = f"The exception's .log holds all of {compiler}'s output."
    return "\n".join([found[0], *_advice(found[0], log, request), ending])


def _advice(error: str, log: str, request: Request) -> Iterator[str]:
    first, by_nvrtc = error.partition("\n")[0], request.compiler == "nvrtc"
    if re.fullmatch(r".{1,4096}\.(?:cu|cuh|cpp|h)\s*", request.source):
        yield f"A str is source text. For a file, pass pathlib.Path({request.source.strip()!r})."
    elif re.search(r"(?m)^\.version \d", request.source):
        yield "This is PTX; load it with CudaModule(device, ptx)."
    elif missing := re.search(r'open source file "(.*?)"|error: (.*): No such file', first):
        yield _for_header(missing[1] or missing[2], first, request)
    elif first.startswith("__nv_name_map"):
        yield (
            "The source must have such a kernel, or a template that takes those arguments. "
            "Each of names= may also be a variable's address."
        )
    elif "unrecognized token" in first and (
        hidden := [c for c in error if not c.isprintable() and c not in "\t\r\n"]
    ):
        yield f"The line holds the invisible character {hidden[0]!a}; remove it."
    elif "Parsing error" in first:
        yield (
            "Check any inline asm. With -lineinfo or -G, a double quote in the path of a header "
            "or of the working directory does this too."
        )
    elif target := specific_target(log, request.capability):
        yield f'That instruction needs options=["-arch={target}"], and a GPU of just that kind.'
    elif symbol := re.search("Unresolved extern function '(.*)'", first):
        yield (
            f"Nothing defines {demangle(symbol[1])}. Give the source that does as well, as in "
            "CudaModule.compile(device, [this, that])."
        )
    elif "Unsupported gpu architecture" in first:
        yield "This nvcc does not know that architecture; put another first in PATH."
    elif by_nvrtc:
        yield from _for_nvrtc(first, log, request)


def _for_nvrtc(first: str, log: str, request: Request) -> Iterator[str]:
    name = re.search(r'identifier "(\w+)" is undefined', first)
    if name and (header := _find(_DECLARED_IN, name[1], whole=True)):
        yield f"nvcc includes some headers unasked, and NVRTC none; add #include <{header}>."
    elif call := re.search(r'"(cuda[A-Z]\w*)\(.*" was referenced but not defined', first):
        cast = (
            "its address to (void**)" if call[1] == "cudaMalloc" else "the kernel to (const void*)"
        )
        yield f"NVRTC lacks the template {call[1]}; cast {cast}."
    elif _is_in_thrust(first):
        yield _for_thrust(log)
    elif re.search(r"not allowed in JIT mode|host (?:function|variable)", log):
        yield f"NVRTC compiles device code alone. For a file with host code, {_WITH_NVCC}."
    elif member := re.search(r'namespace "std" has no member "(\w+)"', first):
        yield (
            f"Include its header. NVRTC has only part of std: try cuda::std::{member[1]} from "
            f"<cuda/std/...>, or {_WITH_NVCC}."
        )
    elif "unrecognized option" in first:
        yield f"Remove it, or if it is an option of nvcc, {_WITH_NVCC}."
    elif os.path.isabs(request.file) or os.path.isabs(first):
        yield f"If this was written for nvcc, {_WITH_NVCC}."


def _for_header(name: str, first: str, request: Request) -> str:
    elsewhere = "its directory in include_paths= or its text in headers="
    if request.compiler == "nvrtc":
        if _is_in_thrust(first):
            return _for_thrust(first)
        if re.fullmatch(_HOST_HEADERS, name):
            return f"NVRTC has no headers for host code; {_WITH_NVCC}, or remove the #include."
        if package := _find(_PACKAGES, name):
            return f"It is one of NVIDIA's headers; {nvrtc.installing(package)}."
    elif package := _find(_PACKAGES, name):
        return f"Install cuda-toolkit[{package}] with pip, and give {elsewhere}."
    if package := _find(_OTHER_PACKAGES, name):
        return f"Install {package} with pip, and give {elsewhere}."
    host = f" If it is a header for host code, {_WITH_NVCC}." * (request.compiler == "nvrtc")
    return f"Give {elsewhere}.{host}"


def _is_in_thrust(first: str) -> bool:
    return f"{os.sep}thrust{os.sep}" in first.partition("): ")[0]


def _for_thrust(log: str) -> str:
    other = "cuda::std::complex from <cuda/std/complex>" if "complex" in log else "CUB or libcu++"
    return f"This part of Thrust needs a host compiler; use {other}, or {_WITH_NVCC}."


def _find(table: dict[str, str], name: str, *, whole: bool = False) -> str | None:
    fits = re.fullmatch if whole else re.match
    return next((value for pattern, value in table.items() if fits(pattern, name)), None)
