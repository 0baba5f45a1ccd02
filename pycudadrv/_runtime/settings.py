"""The environment variables that choose how devices run."""

from __future__ import annotations

import os

from .._backend import models
from ..errors import IllegalArgumentException

_STRICTNESS = {"": None, "gpu": None, "sim": False, "sim-strict": True}


def simulation() -> bool | None:
    """Return None for real GPUs, or whether PYCUDADRV_BACKEND asks for the strict simulator."""
    name = os.environ.get("PYCUDADRV_BACKEND", "")
    if name not in _STRICTNESS:
        raise IllegalArgumentException(
            f"PYCUDADRV_BACKEND is {name!r}; set it to gpu, sim or sim-strict, or unset it"
        )
    return _STRICTNESS[name]


def simulated_capability() -> int:
    """Return the compute capability of a simulator for which the code names none."""
    value = os.environ.get("PYCUDADRV_SIM_CAPABILITY") or str(models.DEFAULT_CAPABILITY)
    if value not in map(str, models.MODELS):
        raise IllegalArgumentException(
            f"PYCUDADRV_SIM_CAPABILITY is {value!r}; set it to {models.CHOICES}, or unset it"
        )
    return int(value)


def _switch(name: str) -> bool:
    value = os.environ.get(name, "")
    if value not in ("", "0", "1"):
        raise IllegalArgumentException(f"{name} is {value!r}; set it to 1 or 0, or unset it")
    return value == "1"


def launches_wait() -> bool:
    return _switch("PYCUDADRV_SYNC")


def checks_bounds() -> bool:
    return _switch("PYCUDADRV_CHECK_BOUNDS")
