"""What a compiler makes."""

from __future__ import annotations

from typing import NamedTuple

from .._image.declarations import Unit


class Output(NamedTuple):
    ptx: str
    cubin: bytes  # Empty for a virtual architecture.
    symbols: dict[str, str]  # That of each name.
    log: str = ""
    units: tuple[Unit, ...] = ()
    #: The files that were read, if the compiler tells.
    read: tuple[str, ...] = ()
