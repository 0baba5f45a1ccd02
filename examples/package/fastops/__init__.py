"""Kernels for buffers, tensors and CuPy's arrays, on whichever device those are."""

from typing import Any

from pycudadrv import CudaGrid, tuning

from . import kernels

__all__ = ["cross_entropy", "kernels"]


@tuning.autotune(space={"block": [64, 256, 1024]})
def cross_entropy(logits: Any, target: Any, loss: Any, *, block: int) -> None:
    """Fill `loss` with the loss of each row of `logits`, which are float32 or float16."""
    rows, width = logits.shape
    kernels.cross_entropy[logits.dtype, block](CudaGrid(rows, block), logits, target, loss, width)
