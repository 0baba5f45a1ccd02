"""Gets the bytes of an image from a path, a file or text."""

from __future__ import annotations

import os
import re
from typing import IO, Any

from ..errors import (
    FileNotFoundCudaException,
    IllegalArgumentException,
    InvalidImageCudaException,
)
from .limits import MAX_IMAGE_BYTES

ImageSource = str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes]

CUDA_SOURCE = re.compile(r"\b__(?:global|device)__\b|^[^\S\n]*+#\s*+include\b", re.MULTILINE)


def check_size(label: str, size: int, most: int) -> None:
    if size > most:
        raise InvalidImageCudaException(
            f"{label} is larger than the limit of {most >> 20} MiB; split it into several modules"
        )


def contents(source: Any) -> tuple[str, bytes]:
    """Return a label for messages, and the bytes."""
    label = "the given image"
    if isinstance(source, os.PathLike) or (isinstance(source, str) and _is_path(source)):
        return os.fsdecode(source), read_file(source, "module")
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
    check_size(label, view.nbytes, MAX_IMAGE_BYTES)
    return label, source if type(source) is bytes else bytes(view)


def _is_path(text: str) -> bool:
    return bool(text) and "\n" not in text and not CUDA_SOURCE.search(text)


def read_file(path: str | os.PathLike[str], what: str) -> bytes:
    try:
        with open(path, "rb") as file:
            status = os.fstat(file.fileno())
            check_size(os.fsdecode(path), status.st_size, MAX_IMAGE_BYTES)
            # A device, such as /dev/zero, has no size and perhaps no end.
            data = file.read(status.st_size or MAX_IMAGE_BYTES + 1)
    except (OSError, ValueError) as error:
        hint = " (a str without a newline is a path, not PTX text)" * isinstance(path, str)
        raise FileNotFoundCudaException(
            f"cannot read the {what} {os.fsdecode(path)[:200]!r}: "
            f"{getattr(error, 'strerror', error)}; check the path{hint}"
        ) from error
    check_size(os.fsdecode(path), len(data), MAX_IMAGE_BYTES)
    return data
