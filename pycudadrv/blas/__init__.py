"""A float32 and float64 matrix product without cuBLAS, tuned for each device.

    c = gemm(a, b)
    print(c.to_array())

`gemm` only queues work. Its kernel is generated from a `GemmParameters` and compiled at first use,
which needs NVRTC. The parameters come from the database of `pycudadrv.tuning`, which ships with
entries for an H100: `gemm_parameters` says which a product uses, and `tune_gemm` finds and stores
those for your GPU. Sizes count elements, for an `m` by `k` matrix times a `k` by `n` one.
"""

from ._choice import gemm_parameters
from ._gemm import gemm
from ._parameters import GemmParameters
from ._tune import tune_gemm

__all__ = ["GemmParameters", "gemm", "gemm_parameters", "tune_gemm"]
