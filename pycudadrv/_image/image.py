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

ImageSource = str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes]

_CUDA_SOURCE = re.compile(r"\b__(?:global|device)__\b|^\s*#\s*include\b", re.MULTILINE)
_PTX_START = re.compile(r"(?:\s|#[^\n]*+)*+\.(?:version|target)\b")
_FOREIGN = re.compile(r"[^\x01-\x7f]")
_STRING = re.compile(ptx.STRING)
_SIMULATED_CAPABILITY = 80


@dataclass(frozen=True)
class Image:
    """A checked image. `text` is its PTX, if known, with the lines that the user sees."""

    label: str
    data: bytes
    text: str | None = None
    cubin: binary.Cubin | None = None
    architectures: tuple[str, ...] = ()
    entries: tuple[fatbin.Entry, ...] = ()

    def for_device(self, capability: int) -> Image:
        """Return a fatbin with the `text` and `cubin` that best suit that compute capability."""
        if not self.entries:
            return self
        text = cubin = None
        if entry := fatbin.choose(self.entries, fatbin.PTX, capability):
            label = f"the {entry.name} PTX of {self.label}"
            text = _read_ptx(label, entry.contents(self.data, self.label)).text
        if entry := fatbin.choose(self.entries, fatbin.CUBIN, capability):
            cubin = binary.read_cubin(memoryview(entry.contents(self.data, self.label)), self.label)
        return replace(self, text=text, cubin=cubin)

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
        return Image(label, data, text or None, cubin, (f"sm_{cubin.architecture}",))
    if binary.FATBIN_MAGIC.startswith(data[:4]):
        entries = fatbin.read_entries(data, label)
        image = Image(label, data, architectures=tuple(e.name for e in entries), entries=entries)
        return image.for_device(_SIMULATED_CAPABILITY)
    return _read_ptx(label, data)


def _read_ptx(label: str, data: bytes) -> Image:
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
        return label, bytes(memoryview(source))
    except TypeError:
        raise IllegalArgumentException(
            f"an image is a path, PTX text, bytes or a binary file, not {type(source).__name__}"
        ) from None


def _is_path(text: str) -> bool:
    return bool(text) and "\n" not in text and not _CUDA_SOURCE.search(text)


def _file(path: str | os.PathLike[str]) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except (OSError, ValueError) as error:
        hint = " (a str without a newline is a path, not PTX text)" * isinstance(path, str)
        raise FileNotFoundCudaException(
            f"cannot read the module {os.fsdecode(path)[:200]!r}: "
            f"{getattr(error, 'strerror', error)}; check the path{hint}"
        ) from error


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
