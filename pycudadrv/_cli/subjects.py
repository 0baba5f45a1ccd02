"""What `inspect` and `build` are given: source to compile, or for `inspect` images as they are."""

from __future__ import annotations

import argparse
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

from .._compiler import nvcc, packaging, templates
from .._compiler.build import image_of
from .._compiler.request import checked
from .._image import contents, ptx
from .._image.files import File, read_parts
from .._image.image import Image
from .._image.sources import CUDA_SOURCE
from .._launch.signature import KernelSignature, infer
from ..device import CudaDevice
from ..errors import CompilationException, GpuNotSupportedException, IllegalArgumentException

T = TypeVar("T")
_TEMPLATE = re.compile(r"\btemplate\s*<[^;{}]{0,500}?\b__global__")
_FORMATS = {"host": "host binary", "archive": "archive"}


class Subject(NamedTuple):
    file: File
    format: str
    target: str
    capability: int
    images: list[Image]
    has_templates: bool = False

    def file_for(self, device: CudaDevice) -> File:
        if self.format != "source" or not device.is_simulated:
            return self.file
        return self.file._replace(parts=(self.file.parts[0].as_ptx(),))


def add_arguments(command: argparse.ArgumentParser) -> None:
    def add(flag: str, metavar: str, summary: str) -> None:
        command.add_argument(flag, action="append", default=[], metavar=metavar, help=summary)

    add("--name", "'F<T>'", "compile this instance of a template; give it once for each")
    add("-I", "DIR", "search here for a source's headers")
    add("-D", "MACRO", "define this for a source")
    add("--option", "OPTION", "give this to the compiler, as in --option=--use_fast_math")


def options(arguments: argparse.Namespace) -> list[str]:
    return [*(f"-D{macro}" for macro in arguments.D), *arguments.option]


def architecture(text: str) -> str:
    try:
        return packaging.target_of(text)
    except IllegalArgumentException as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def by_either_compiler(work: Callable[[Literal["nvrtc", "nvcc"]], T]) -> T:
    """A file with host code needs nvcc."""
    try:
        return work("nvrtc")
    except (CompilationException, GpuNotSupportedException):
        if not nvcc.program("nvcc"):
            raise
    return work("nvcc")


def signatures(image: Image) -> Iterator[tuple[str, KernelSignature]]:
    """Yield each kernel's symbol and signature, without a device."""
    cubin = contents.cubin_to_read(image, machine_code=True)
    for symbol in contents.kernels(image, machine_code=True):
        entry = image.entry(symbol)
        if cubin:
            layout = cubin.parameter_layout(symbol)
        else:
            layout = ptx.lay_out(entry.parameters if entry else ())
        yield symbol, infer(symbol, layout, entry, image)


def read(arguments: argparse.Namespace, target: str) -> Subject:
    capability = packaging.capability_of(target)
    if arguments.file != "-":
        given: Path | bytes = Path(arguments.file)
    elif sys.stdin is None:
        raise IllegalArgumentException("standard input is closed; give a path instead of -")
    else:
        given = sys.stdin.buffer.read()
    if _is_source(given):
        source = given if isinstance(given, Path) else given.decode(errors="surrogateescape")
        return _compiled(source, arguments, target, capability)
    if arguments.name:
        raise IllegalArgumentException("--name is for source, and this is built; leave it out")
    file = read_parts(given)
    parts = [part.for_device(capability) for part in file.parts]
    images = [part for part in parts if part.data]
    # A linked library keeps its relocatable code too.
    linked = {symbol for image in images for symbol in contents.kernels(image, True)}
    unlinked = (each for part in parts for each in part.objects)
    images += [each for each in unlinked if not linked & contents.kernels(each, True).keys()]
    own = "fatbin" if images[0].entries else "cubin" if images[0].own_cubin else "ptx"
    return Subject(file, _FORMATS.get(file.container or "", own), target, capability, images)


def _is_source(given: Path | bytes) -> bool:
    if isinstance(given, Path):
        return given.suffix.lower() in (".cu", ".cuh")
    text = given.decode(errors="replace")
    return bool(CUDA_SOURCE.search(text)) and "\0" not in text and ".version" not in text


def _compiled(
    source: Path | str, arguments: argparse.Namespace, target: str, capability: int
) -> Subject:
    flags = [f"-arch={target}", "-Xptxas=-v", *options(arguments)]
    (given,) = checked(source, flags, arguments.name, arguments.I, None, capability, True)
    given = templates.with_headers(given)
    image = by_either_compiler(
        lambda compiler: image_of([given._replace(compiler=compiler)], line_numbers=False)
    ).for_device(capability)
    has_templates = bool(_TEMPLATE.search(given.source)) or not contents.kernels(image, True)
    file = File(image.label, None, (image,))
    return Subject(file, "source", target, capability, [image], has_templates)
