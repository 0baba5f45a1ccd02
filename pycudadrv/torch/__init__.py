"""Importing this lets `torch.compile` and `torch.export` keep a plain launch in their graphs.

There is nothing to call, and no operator to declare: a kernel's signature tells which tensors it
writes. It needs PyTorch 2.11 or later.

Example:
    import pycudadrv.torch

    @torch.compile(fullgraph=True)
    def twice(x):
        y = torch.empty_like(x)
        kernel.launch(CudaGrid.covering(x.numel()), x, y, x.numel())
        return y
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from .. import CudaKernel, GpuNotSupportedException, _tracing
from . import _internals, _operators

_LAUNCH = vars(CudaKernel)["_launch_checked"].__wrapped__


def _stand_in_for(function: Callable[..., Any]) -> Callable[..., Any] | None:
    if not _internals.runs_on_fakes():
        return None
    return _operators.record if function is _LAUNCH else partial(_refuse, function.__name__)


def _refuse(name: str, /, *_: object, **__: object) -> None:
    raise GpuNotSupportedException(
        f"{name} cannot be traced, as a launch can; call it inside a torch.library.custom_op"
    )


_tracing.stand_in_for = _stand_in_for
_internals.install(_operators.record)
