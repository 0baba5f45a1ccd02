"""Finds the images in a file, which may be several joined, a host's binary or an archive."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from ..errors import InvalidImageCudaException
from . import binary, elf, objects
from .image import Image, Linked, read_first
from .limits import MAX_PARTS, MAX_UNPACKED_BYTES
from .reader import Reader
from .sources import ImageSource, contents

_MAGICS = (binary.ELF_MAGIC, binary.FATBIN_MAGIC)
_PADDING = re.compile(rb"[\0\s]*+")
_PTX = re.compile(rb"//|\.version")


class File(NamedTuple):
    label: str
    #: "archive", "host", or None for images as they are.
    container: str | None
    #: All relocatable code of a host's binary is one part, the last, which has only `objects`.
    parts: tuple[Image, ...]


def read_parts(source: ImageSource) -> File:
    label, data = contents(source)
    if data.startswith(objects.THIN_ARCHIVE_MAGIC):
        raise InvalidImageCudaException(
            f"{label} is a thin archive, which holds only the names of its objects; load one of "
            "those, or build it with nvcc -lib"
        )
    view, container = memoryview(data), None
    if data.startswith(objects.ARCHIVE_MAGIC):
        container, found = "archive", _in_archive(view, label)
    else:
        container, found = "host" if _is_host(view, label) else None, _in_file(view, label)
    images = _within_limits(found, label)
    if len(images) > 1:  # The same image twice, as in a library linked into another, is one part.
        images = list({image.data: (image, flag) for image, flag in images}.values())
    parts = [image for image, relocatable in images if not relocatable]
    if unlinked := tuple(image for image, relocatable in images if relocatable):
        parts.append(Image(label, b"", objects=unlinked))
    if not parts:
        kind = "an archive" if container == "archive" else "a host program, object or library"
        raise InvalidImageCudaException(
            f"{label} is {kind} with no CUDA code in it; give the file that nvcc built from the "
            "kernels, or one that it was linked into"
        )
    if isinstance(source, Linked):
        text, objects_, units = source.text or None, source.objects, source.units
        parts = [replace(parts[0], own_text=text, objects=objects_, units=units)]
    if len(parts) > 1:
        parts = [replace(part, label=f"part {at} of {label}") for at, part in enumerate(parts)]
    return File(label, container, tuple(parts))


def _within_limits(found: Iterator[tuple[Image, bool]], label: str) -> list[tuple[Image, bool]]:
    images = list(itertools.islice(found, MAX_PARTS + 1))
    if len(images) > MAX_PARTS:
        raise InvalidImageCudaException(
            f"{label} holds more than {MAX_PARTS} images; load its pieces one by one"
        )
    # Listing the kernels unpacks a cubin or the PTX of each.
    largest = (max((e.full_size for e in image.entries), default=0) for image, _ in images)
    if len(images) > 1 and sum(largest) > MAX_UNPACKED_BYTES:
        raise InvalidImageCudaException(
            f"{label} would unpack to more than {MAX_UNPACKED_BYTES >> 30} GiB; unless it is "
            "damaged, load its pieces one by one"
        )
    return images


def _is_host(data: memoryview, label: str) -> bool:
    return data[:4] == elf.MAGIC and not elf.is_for_gpu(Reader(data, label))


def _in_archive(data: memoryview, label: str) -> Iterator[tuple[Image, bool]]:
    for member in objects.members(data, label):
        if bytes(member[:4]) in _MAGICS:
            yield from _in_file(member, label)


def _in_file(data: memoryview, label: str) -> Iterator[tuple[Image, bool]]:
    if not _is_host(data, label):
        yield from ((image, False) for image in _joined(data, label))
        return
    for section, relocatable in objects.device_code(data, label):
        if len(section := _unpadded(section)):
            yield from ((image, relocatable) for image in _joined(section, label))


def _joined(data: memoryview, label: str) -> Iterator[Image]:
    """Yield images that lie one after another. Whatever else follows, the driver ignores too."""
    while True:
        image, size = read_first(label, data)
        yield image
        data = _unpadded(data[size:])
        if bytes(data[:4]) not in _MAGICS and not _PTX.match(data):
            return


def _unpadded(data: memoryview) -> memoryview:
    padding = _PADDING.match(data)
    return data[padding.end() if padding else 0 :]
