"""The formats that textures and surfaces can have."""

from __future__ import annotations

import numpy as np

from .. import _checks
from .._backend.protocol import Texels
from ..errors import IllegalArgumentException
from . import host

# CUarray_format.
_FORMATS = {"u1": 1, "u2": 2, "u4": 3, "i1": 8, "i2": 9, "i4": 10, "f2": 16, "f4": 32}


def describe(dtype: host.DType | None, channels: int) -> Texels:
    """Return the format, as yet without extents."""
    if dtype is None or dtype.str[1:] not in _FORMATS:
        names = ", ".join(np.dtype(code).name for code in _FORMATS)
        what = "untyped" if dtype is None else dtype
        raise IllegalArgumentException(f"texels cannot be {what}; use one of {names}")
    channels = _checks.one_of(channels, (1, 2, 4), "channels", "1, 2 or 4")
    return Texels(_FORMATS[dtype.str[1:]], channels, ())
