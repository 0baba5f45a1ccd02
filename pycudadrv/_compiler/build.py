"""From what `CudaModule.compile` was given to an image."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterable, Mapping

from .. import _checks
from .._image.image import Image, read
from . import nvrtc


def build(
    source: str,
    options: Iterable[str],
    names: Iterable[str],
    include_paths: Iterable[str | os.PathLike[str]],
    headers: Mapping[str, str] | None,
    capability: int,
    machine_code: bool,
) -> tuple[Image, dict[str, str]]:
    """Return the image, and the symbol of each of `names`."""
    output = nvrtc.compile_source(
        _checks.instance(source, str, "source"),
        _checks.symbols(options, "options"),
        _checks.symbols(names, "names"),
        capability,
        machine_code,
    )
    # A cubin spares the driver PTX that may be newer than itself; the PTX still gives types.
    image = read(output.cubin or output.ptx)
    return dataclasses.replace(image, label="the compiled source", text=output.ptx), output.symbols
