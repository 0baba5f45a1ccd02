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
    torch = sys.modules.get("torch")
    unwrap = torch and isinstance(given, torch.Tensor) and getattr(torch.func, "debug_unwrap", None)
    return bool(unwrap and unwrap(given, recurse=False) is not given)


def advice(given: object) -> str | None:
    if is_transformed(given):
        return TRANSFORMED
    if type(given).__name__ in ("FakeTensor", "FunctionalTensor"):
        return (
            "it is a fake for tracing, and has no memory; import pycudadrv.torch to have launches "
            "traced, and make any other call inside a torch.library.custom_op"
        )
    return None
