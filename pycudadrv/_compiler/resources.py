"""The registers and the stack that a GPU gives a kernel, as the assembler reports them."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import importlib
import os
import re
import subprocess
import sys
from collections.abc import Sequence
from typing import NamedTuple

from ..errors import GpuNotSupportedException
from . import assembler, link
from .cache import Cache

_FRAME = re.compile(r"Function properties for (\S+)\s[^\n]*?(\d+) bytes stack frame")
_SPILLS = re.compile(r"Function properties for (\S+)\s[^\n]*?(\d+) bytes spill stores")
_REGISTERS = re.compile(r"entry function '(\S+)' for (?s:.*?)Used (\d+) registers")
_PATIENCE = 300  # Seconds.
_UNBOUNDED = re.compile(r"\.entry\s+[\w$]+\s*\([^(){}]*\)(?![^{;]*\.(?:maxntid|maxnreg|reqntid))")


class Resources(NamedTuple):
    """By symbol: a kernel's registers, and any function's bytes of stack, and of spills in that."""

    registers: dict[str, int]
    frames: dict[str, int]
    spills: dict[str, int]


def with_limit(text: str, options: Sequence[str]) -> str:
    """Write --maxrregcount into the kernels that it applies to. The compiler's PTX lacks it."""
    limits = re.findall(r"-maxrregcount[= ]\s*([1-9]\d{0,2})\b", " ".join(options))
    return _UNBOUNDED.sub(rf"\g<0> .maxnreg {limits[-1]}", text) if limits else text


@functools.cache
def _library() -> str | None:
    try:
        found = importlib.import_module("cuda.pathfinder").load_nvidia_dynamic_lib("nvJitLink")
    except (RuntimeError, OSError):
        return None
    return found.abs_path or None


def _log(library: str, text: bytes, options: list[str]) -> str:
    runtime = link.device_runtime()[0] if b"__cudaCDP2" in text else ""
    cache, status = Cache.from_environment(), os.stat(library)
    key = "resources", library, status.st_size, options, hashlib.sha256(text).hexdigest()
    if entry := cache.get(key, str):
        return str(entry[0])
    command = [sys.executable, "-I", "-S", assembler.__file__, library, runtime, *options]
    result = subprocess.run(command, input=text, capture_output=True, timeout=_PATIENCE, check=True)
    cache.put(key, log := result.stdout.decode(errors="replace"))
    return log


def assemble(text: str, target: str, most_registers: int) -> Resources:
    """Return nothing of any symbol if nvJitLink is absent, or cannot make a program of the PTX."""
    options, log = [f"-arch={target}", "-Xptxas=-v", "-no-cache"], ""
    options += [f"-maxrregcount={most_registers}"] * bool(most_registers)
    if sys.executable and (library := _library()):
        with contextlib.suppress(OSError, subprocess.SubprocessError, GpuNotSupportedException):
            log = _log(library, text.encode(), options)
    patterns = _REGISTERS, _FRAME, _SPILLS
    return Resources(*({name: int(n) for name, n in each.findall(log)} for each in patterns))
