"""`pycudadrv build SOURCE -o FATBIN`."""

from __future__ import annotations

import argparse
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from .._compiler import packaging
from .._image.files import read_parts
from .._image.sources import place_to_write, write_file
from ..errors import IllegalArgumentException
from ..program import CudaProgram
from . import stubs, subjects


def add_arguments(command: argparse.ArgumentParser) -> None:
    add, usual = command.add_argument, " ".join(map(str, packaging.DEFAULT_ARCHITECTURES))
    add("sources", nargs="+", type=Path, metavar="SOURCE", help="CUDA C++; several are linked")
    add("-o", required=True, type=Path, metavar="FATBIN", help="write this file")
    several: Any = {"nargs": "+", "action": "extend", "type": subjects.architecture}
    add("--arch", **several, metavar="NN", help=f"compile for these GPUs (default: {usual})")
    add("--stubs", type=Path, metavar="FILE.py", help="also write a module of typed functions")
    subjects.add_arguments(command)


def report(arguments: argparse.Namespace) -> dict[str, Any]:
    sources, output = arguments.sources, arguments.o
    module = arguments.stubs and _place_of_stubs(arguments.stubs, [*sources, output])

    def save(compiler: Literal["nvrtc", "nvcc"]) -> str:
        given = sources if sources[1:] else sources[0], subjects.options(arguments), arguments.name
        program = CudaProgram.compile(*given, include_paths=arguments.I, compiler=compiler)
        program.save(output, arguments.arch)
        return compiler

    compiler = subjects.by_either_compiler(save)
    (image,) = read_parts(output).parts
    capabilities = dict.fromkeys(entry.architecture for entry in image.entries)
    views = [*map(image.for_device, capabilities)]
    kernels = {symbol: known for each in views for symbol, known in subjects.signatures(each)}
    if module:
        beside = os.path.relpath(os.path.realpath(output.parent), module.parent)
        text = stubs.module(os.path.normpath(os.path.join(beside, output.name)), kernels, views)
        write_file(module, text.encode())
    return {
        "file": str(output),
        "size": len(image.data),
        "compiler": compiler,
        "targets": list(image.architectures),
        "kernels": sorted(map(str, kernels.values())),
        "stubs": module and str(arguments.stubs),
    }


def _place_of_stubs(path: Path, others: list[Path]) -> Path:
    found = place_to_write(path, map(os.path.abspath, others))
    if path.suffix != ".py":
        raise IllegalArgumentException(f"--stubs {path} must name a Python file, which ends in .py")
    try:
        text = found.read_bytes() if found.exists() else b""
    except OSError as error:
        raise IllegalArgumentException(f"cannot read {path}: {error.strerror}") from error
    if text.strip() and stubs.MARK.encode() not in text:
        raise IllegalArgumentException(
            f"{path} is not a module that this command wrote; give --stubs another file, or "
            "remove that one"
        )
    return found


def lines(report: dict[str, Any]) -> Iterator[str]:
    targets = ", ".join(report["targets"])
    yield f"{report['file']}: {report['size']} bytes, by {report['compiler']}, for {targets}"
    yield from (f"  {each}" for each in report["kernels"])
    if report["stubs"]:
        yield f"{report['stubs']}: its typed functions"
