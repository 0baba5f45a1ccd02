"""Turns what the user gave into bytes that are safe to load, or says what it is instead."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import IO, Any

from ..errors import (
    FileNotFoundCudaException,
    IllegalArgumentException,
    InvalidImageCudaException,
    InvalidPtxCudaException,
)
from . import binary, fatbin, ptx
from .limits import MAX_IMAGE_BYTES, MAX_PTX_BYTES

ImageSource = str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes]

_CUDA_SOURCE = re.compile(r"\b__(?:global|device)__\b|^[^\S\n]*+#\s*+include\b", re.MULTILINE)
_PTX_START = re.compile(r"(?:\s++|#[^\n]*+)*+\.(?:version|target)\b")
_FOREIGN = re.compile(r"[^\x01-\x7f]")
_STRING = re.compile(ptx.STRING)
_SIMULATED_CAPABILITY = 80


@dataclass(frozen=True)
class Image:
    """A checked image. A fatbin shows the entries that best suit `capability`."""

    label: str
    data: bytes
    own_text: str | None = None
    own_cubin: binary.Cubin | None = None
    entries: tuple[fatbin.Entry, ...] = ()
    capability: int = _SIMULATED_CAPABILITY

    def for_device(self, capability: int) -> Image:
        """Return the image as a device of that compute capability sees it."""
        image = replace(self, capability=capability) if self.entries else self
        image.text  # noqa: B018 - A fatbin's PTX is checked now, rather than when a kernel is found.
        return image

    @property
    def architectures(self) -> tuple[str, ...]:
        if self.own_cubin:
            return (f"sm_{self.own_cubin.architecture}",)
        return tuple(entry.name for entry in self.entries)

    @cached_property
    def text(self) -> str | None:
        """The PTX, if known, with the lines that the user sees."""
        if entry := fatbin.choose(self.entries, fatbin.PTX, self.capability):
            label = f"the {entry.name} PTX of {self.label}"
            _check_size(label, entry.full_size, MAX_PTX_BYTES)
            return _read_ptx(label, bytes(entry.contents(self.data, self.label))).own_text
        return self.own_text

    @cached_property
    def cubin(self) -> binary.Cubin | None:
        if entry := fatbin.choose(self.entries, fatbin.CUBIN, self.capability):
            return binary.read_cubin(entry.contents(self.data, self.label), self.label)
        return self.own_cubin

    @cached_property
    def outline(self) -> ptx.Module | None:
        """The PTX's declarations. None where our parser is stricter than the driver's."""
        try:
            return None if self.text is None else ptx.parse(self.text)
        except InvalidPtxCudaException:
            return None


class Linked(bytes):
    """A linker's cubin, with the PTX that went into it."""

    text = ""


def read(source: ImageSource) -> Image:
    """Return the checked image. A fatbin suits the simulator until `for_device` is called."""
    label, data = contents(source)
    if not data.strip(b"\0 \t\r\n"):
        raise InvalidImageCudaException(
            f"{label} is empty; give PTX, a cubin or a fatbin, and rewind a file that was read"
        )
    if binary.ELF_MAGIC.startswith(data[:4]):
        cubin = binary.read_cubin(memoryview(data), label)
        text = source.text if isinstance(source, Linked) else None
        return Image(label, data, text or None, cubin)
    if binary.FATBIN_MAGIC.startswith(data[:4]):
        return Image(label, data, entries=fatbin.read_entries(data, label))
    return _read_ptx(label, data)


def _check_size(label: str, size: int, most: int) -> None:
    if size > most:
        raise InvalidImageCudaException(
            f"{label} is larger than the limit of {most >> 20} MiB; split it into several modules"
        )


def _read_ptx(label: str, data: bytes) -> Image:
    _check_size(label, len(data), MAX_PTX_BYTES)
    text = data.decode("utf-8-sig", "replace").replace("\r\n", "\n").replace("\r", "\n")
    text = text.rstrip("\0 \t\n") + "\n"
    code = ptx.without_comments(text)
    if not _PTX_START.match(code):
        raise _not_an_image(label, data, code)
    # The driver refuses non-ASCII text even where it means nothing, and stops at a NUL.
    code = _STRING.sub(lambda string: _FOREIGN.sub("?", string[0]), code)
    if stray := _FOREIGN.search(code):
        line = code.count("\n", 0, stray.start()) + 1
        raise InvalidPtxCudaException(
            f"{label}, line {line}: the character {stray[0]!a} is allowed only in comments and "
            "strings; remove it"
        )
    return Image(label, code.encode("ascii"), text)


def contents(source: Any) -> tuple[str, bytes]:
    """Return a label for messages, and the bytes."""
    label = "the given image"
    if isinstance(source, os.PathLike) or (isinstance(source, str) and _is_path(source)):
        return os.fsdecode(source), _file(source)
    if hasattr(source, "read"):
        name = getattr(source, "name", None)
        label = name if isinstance(name, str) else label
        try:
            source = source.read()
        except (OSError, ValueError) as error:
            raise IllegalArgumentException(
                f"{label} cannot be read ({error}); open it with mode 'rb'"
            ) from error
    if isinstance(source, str):
        return label, source.encode(errors="replace")
    try:
        view = memoryview(source)
    except (TypeError, ValueError):
        raise IllegalArgumentException(
            f"an image is a path, PTX text, bytes or a binary file, not {type(source).__name__}"
        ) from None
    _check_size(label, view.nbytes, MAX_IMAGE_BYTES)
    return label, bytes(view)


def _is_path(text: str) -> bool:
    return bool(text) and "\n" not in text and not _CUDA_SOURCE.search(text)


def _file(path: str | os.PathLike[str]) -> bytes:
    try:
        with open(path, "rb") as file:
            status = os.fstat(file.fileno())
            _check_size(os.fsdecode(path), status.st_size, MAX_IMAGE_BYTES)
            # A device, such as /dev/zero, has no size and perhaps no end.
            data = file.read(status.st_size or MAX_IMAGE_BYTES + 1)
    except (OSError, ValueError) as error:
        hint = " (a str without a newline is a path, not PTX text)" * isinstance(path, str)
        raise FileNotFoundCudaException(
            f"cannot read the module {os.fsdecode(path)[:200]!r}: "
            f"{getattr(error, 'strerror', error)}; check the path{hint}"
        ) from error
    _check_size(os.fsdecode(path), len(data), MAX_IMAGE_BYTES)
    return data


def _not_an_image(label: str, data: bytes, code: str) -> InvalidImageCudaException:
    if "\0" not in code and _CUDA_SOURCE.search(code):
        return InvalidImageCudaException(
            f"{label} is CUDA source, not PTX, a cubin or a fatbin; pass its text to "
            "CudaModule.compile, or build it with nvcc -ptx"
        )
    return InvalidImageCudaException(
        f"{label} is not PTX, a cubin or a fatbin: it starts with {data[:24]!r}. PTX is ASCII or "
        "UTF-8 text that starts with .version; build it with nvcc -ptx"
    )
