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

import torch

if torch.__version__ < "2.11":  # PyTorch's class of strings compares versions.
    raise ImportError(f"pycudadrv.torch needs PyTorch 2.11, not {torch.__version__}; upgrade it")

from .. import GpuNotSupportedException, _tracing
from . import _internals, _operators, _tuned


def _stand_in_for(function: Any) -> Callable[..., Any] | None:
    is_compiling = torch.compiler.is_dynamo_compiling()
    if not (is_compiling or _internals.runs_on_fakes()):
        return None
    if hasattr(function, "tuner"):
        return partial(_tuned.call, function)
    if is_compiling or function.__name__ == "_instance":
        return None
    if function.__name__ == "_launch_checked":
        return _tuned.check_launch if _tuned.is_trying() else _operators.record
    return partial(_refuse, function.__name__)


def _refuse(name: str, /, *_: object, **__: object) -> None:
    raise GpuNotSupportedException(
        f"{name} cannot be traced, as a launch can; call it inside a torch.library.custom_op"
    )


_tracing.stand_in_for = _stand_in_for
_internals.install(_operators.record)
_internals.call_while_tracing(_tuned.candidate)
