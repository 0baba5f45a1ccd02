"""bfloat16 and the 8-bit floats, whose dtypes come from ml_dtypes."""

from __future__ import annotations

import importlib
from typing import Any

import numpy as np

#: In the order of DLPack's codes.
FLOAT8_NAMES = tuple(
    f"float8_{form}"
    for form in ("e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")
)
NAMES = ("bfloat16", *FLOAT8_NAMES)


def dtype_of(given: Any) -> np.dtype[Any]:
    """As `np.dtype`, which knows these names only once ml_dtypes has been imported."""
    if isinstance(given, str) and given in NAMES:
        importlib.import_module("ml_dtypes")  # Not sooner, since it takes half a second.
    dtype: np.dtype[Any] = np.dtype(given)
    return dtype


def is_narrow(dtype: np.dtype[Any]) -> bool:
    """Return whether the dtype is of ml_dtypes. Its `kind` and `str` then say little."""
    return dtype.type.__module__ == "ml_dtypes"
