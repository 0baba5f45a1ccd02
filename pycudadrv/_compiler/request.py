"""The arguments of `CudaModule.compile`, checked and in one spelling."""

from __future__ import annotations

import os
import reprlib
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from .. import _checks
from ..errors import IllegalArgumentException


class Request(NamedTuple):
    source: str
    options: list[str]  # The include paths are among them.
    names: list[str]
    headers: dict[str, str]
    capability: int
    machine_code: bool


def checked(
    source: object,
    options: object,
    names: object,
    include_paths: object,
    headers: object,
    capability: int,
    machine_code: bool,
) -> Request:
    flags = [option.strip() for option in _checks.symbols(options, "options")]
    return Request(
        _code(source, "source"),
        flags + [include_option(folder) for folder in _folders(include_paths)],
        list(dict.fromkeys(_checks.symbols(names, "names"))),
        _headers({} if headers is None else headers),
        capability,
        machine_code,
    )


def include_option(folder: str) -> str:
    # NVRTC trims an option, so a slash protects a name that ends in a space.
    return f"--include-path={folder}{os.sep * folder[-1].isspace()}"


def _code(value: object, what: str) -> str:
    if isinstance(value, os.PathLike):
        raise IllegalArgumentException(f"{what} must be text, not a path; pass path.read_text()")
    text = _checks.instance(value, str, what)
    if "\0" in text:  # NVRTC would stop reading there.
        raise IllegalArgumentException(
            f"{what} holds a NUL character; remove it, or decode the file as UTF-16 if it is that"
        )
    return as_code(text)


def as_code(text: str) -> str:
    # NVRTC refuses a byte-order mark, and takes a lone CR for part of the line.
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _headers(headers: object) -> dict[str, str]:
    if not isinstance(headers, Mapping):
        raise IllegalArgumentException(
            f'headers must map names to text, as in {{"a.h": "..."}}, not {reprlib.repr(headers)}'
        )
    if "" in headers:
        raise IllegalArgumentException("a header's name is empty; name it as #include does")
    names = sorted(_checks.symbol(name, "a header's name") for name in headers)
    return {name: _code(headers[name], f"the header {name!r}") for name in names}


def _folders(paths: object) -> list[str]:
    if isinstance(paths, str | bytes) or not isinstance(paths, Iterable):
        raise IllegalArgumentException(
            f"include_paths must be a list of directories, not {reprlib.repr(paths)}"
        )
    folders = []
    for path in paths:
        if not isinstance(path, str | os.PathLike):
            raise IllegalArgumentException(
                f"each of include_paths must be a str or a path, not {reprlib.repr(path)}"
            )
        folder = os.fsdecode(path) or os.curdir
        if not os.path.isdir(folder):
            raise IllegalArgumentException(
                f"include_paths has {folder!r}, which is not a directory; correct or remove it"
            )
        folders.append(os.path.realpath(folder))
    return folders
