"""What is installed of the driver and the bindings, also where the two do not work together."""

from __future__ import annotations

import importlib
from typing import NamedTuple


class Found(NamedTuple):
    cuda_version: int  # 1000 * major + 10 * minor
    path: str | None


def bindings() -> Found | None:
    try:
        cu = importlib.import_module("cuda.bindings.driver")
    except ImportError:
        return None
    return Found(int(cu.CUDA_VERSION), cu.__file__)


def driver() -> Found | None:
    try:
        # Unlike the other calls, this one works where cuInit fails.
        status, version = importlib.import_module("cuda.bindings.driver").cuDriverGetVersion()
        if status:
            return None
        loaded = importlib.import_module("cuda.pathfinder").load_nvidia_dynamic_lib("cuda")
    except (ImportError, RuntimeError):
        return None
    return Found(int(version), loaded.abs_path)
