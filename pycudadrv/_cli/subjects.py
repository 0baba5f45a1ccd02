"""What `inspect` is given: images as they are, or source to compile."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path
from typing import NamedTuple

from .._compiler import nvcc
from .._compiler.build import build
from .._image import contents
from .._image.files import File, read_parts
from .._image.image import Image
from .._image.sources import CUDA_SOURCE
from ..device import CudaDevice
from ..errors import CompilationException, GpuNotSupportedException, IllegalArgumentException

_FORMATS = {"host": "host binary", "archive": "archive"}


class Subject(NamedTuple):
    file: File
    format: str
    target: str
    capability: int
    images: list[Image]

    def file_for(self, device: CudaDevice) -> File:
        if self.format != "source" or not device.is_simulated:
            return self.file
        return self.file._replace(parts=(self.file.parts[0].as_ptx(),))


def read(arguments: argparse.Namespace, target: str) -> Subject:
    capability = int(target.removeprefix("sm_").rstrip("af"))
    if arguments.file != "-":
        given: Path | bytes = Path(arguments.file)
    elif sys.stdin is None:
        raise IllegalArgumentException("standard input is closed; give a path instead of -")
    else:
        given = sys.stdin.buffer.read()
    if _is_source(given):
        source = given if isinstance(given, Path) else given.decode(errors="surrogateescape")
        image = _compiled(source, arguments, target, capability).for_device(capability)
        return Subject(File(image.label, None, (image,)), "source", target, capability, [image])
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
) -> Image:
    options = [f"-arch={target}", "-Xptxas=-v", *(f"-D{macro}" for macro in arguments.D)]
    request = source, options, (), arguments.I, None, capability, True
    try:
        return build(*request)[0]
    except (CompilationException, GpuNotSupportedException):
        if not nvcc.program("nvcc"):
            raise
    return build(*request, compiler="nvcc")[0]
