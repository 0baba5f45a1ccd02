"""Launches as JAX operations, which work under `jit`, `vmap`, `scan` and `shard_map`.

It needs JAX 0.10 or later.
"""

from __future__ import annotations

from typing import Any

from ..grid import CudaGrid
from ..kernel import CudaKernel
from ..program_kernel import CudaProgramKernel
from . import _call, _primitive

__all__ = ["launch"]


def launch(
    kernel: CudaKernel | CudaProgramKernel,
    grid: CudaGrid,
    /,
    *arguments: object,
    **keywords: object,
) -> Any:
    """Run a kernel on JAX's arrays, or add it to the function that JAX is tracing.

    The arguments are checked at once, as by `CudaKernel.launch`. Arrays on the CPU run on the
    simulator. For a gradient, use `jax.custom_vjp`.

    Args:
        kernel: A `CudaProgramKernel`, which runs on any device, or a `CudaKernel` on the arrays'.
        grid: A `CudaGrid` without a stream. The kernel runs on XLA's.
        *arguments: One value for each parameter, as for `CudaKernel.launch`. A pointer, also in a
            struct, takes a JAX or NumPy array, None, or a `jax.ShapeDtypeStruct` for a new output,
            which starts with any contents. All other values become constants of the compiled code.
        **keywords: The rest of the values, by their parameters' names.

    Returns:
        The new outputs, and the new value of each array that the kernel may write, which itself is
        left as it was. They are a tuple in the order of the parameters, unless there is only one.

    Raises:
        IllegalArgumentException: An argument does not suit the signature, a number is traced, the
            kernel has no output, or the arrays are not on its device.
        InvalidValueCudaException: The grid is empty, or breaks a limit of the kernel or the device.

    Example:
        y = launch(saxpy, CudaGrid.covering(x.size), x.size, 2.0, x, y)
    """
    call, operands = _call.checked(kernel, grid, arguments, keywords)
    results = _primitive.LAUNCH.bind(*operands, call=call)
    return results[0] if len(results) == 1 else tuple(results)
