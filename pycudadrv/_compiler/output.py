"""What a compiler makes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple


class Output(NamedTuple):
    ptx: str
    cubin: bytes  # Empty for a virtual architecture.
    symbols: dict[str, str]  # That of each name.
    log: str = ""
    types: Mapping[str, str] = {}  # See `questions`.
    #: The files that were read, if the compiler tells.
    read: tuple[str, ...] = ()
