"""What to do about a tensor that PyTorch made to trace or transform a function."""

from __future__ import annotations

import sys
from typing import Any

TRANSFORMED = (
    "it belongs to torch.vmap or another transform of torch.func, and has no memory; "
    "launch in the forward of an autograd.Function that has setup_context and vmap "
    "methods, and apply such a function in backward too"
)


def is_transformed(given: Any) -> bool:
    torch: Any = sys.modules.get("torch")
    unwrap = getattr(getattr(torch, "func", None), "debug_unwrap", None)  # From version 2.7.
    return bool(unwrap and isinstance(given, torch.Tensor) and unwrap(given) is not given)


def is_fake(given: object) -> bool:
    return type(given).__name__ in ("FakeTensor", "FunctionalTensor")


def advice(given: object) -> str | None:
    if is_transformed(given):
        return TRANSFORMED
    if is_fake(given):
        return (
            "it is a fake for tracing, and has no memory; import pycudadrv.torch to have launches "
            "traced, and make any other call inside a torch.library.custom_op"
        )
    return None
