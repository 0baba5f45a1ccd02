"""What code is made from, whatever the device: sources to compile, or a file of images."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence

from .._compiler.inputs import Inputs, is_users
from .._compiler.request import Request
from .._image.files import File

Origin = File | Sequence[Request]


def digest(origin: Origin) -> str:
    """Return a hash that changes with the code and its headers, but not with where they lie."""
    total = hashlib.sha256()
    if isinstance(origin, File):
        for part in origin.parts:
            for image in (part, *part.objects):
                total.update(image.data)
        return total.hexdigest()
    for request in origin:
        included = sorted(filter(None, filter(is_users, Inputs(request, ()).files.values())))
        options = [each for each in request.options if not each.startswith("--include-path=")]
        total.update(ascii((request.source, options, request.headers, included)).encode())
    return total.hexdigest()
