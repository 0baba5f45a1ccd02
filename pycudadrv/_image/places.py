"""Names the line of source that an instruction came from."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
from collections.abc import Mapping

from .ptx_body import Instruction

#: The start of the path of a header that comes with CUDA, from pip, conda or an installer.
TOOLKIT = re.compile(
    r".*/(?:nvidia/\w+|cuda[-\d.]*|targets/[\w-]+|pycudadrv/_compiler)/(?:bin/\.\./)?include/(?:cccl/)?"
    r"|.*/include/(?:cccl/)?(?=(?:cub|cuda|thrust|cooperative_groups|crt)[/._])"
    r"|(?:.*/)?(?=_*nv(?:_nvrtc|rtc)_builtin_header)"
)


def source_of(instruction: Instruction, files: Mapping[int, str]) -> str:
    """Return "file:line" and where that was inlined, or "" if the PTX does not say.

    Code from the toolkit's headers is named by the user's line that called it.
    """
    places = [f"{files.get(file, '?')}:{line}" for file, line in instruction.source if line]
    own = list(itertools.dropwhile(TOOLKIT.match, places))
    if not own or len(own) == len(places):
        return ", inlined at ".join(places)
    return f"{', inlined at '.join(own)} (inside {TOOLKIT.sub('', places[0], 1)})"


def shortened(source: str) -> str:
    """Drop the working directory, which NVRTC puts before every name."""
    with contextlib.suppress(OSError):
        return re.sub(f"(^| ){re.escape(os.getcwd())}/", r"\1", source)
    return source
