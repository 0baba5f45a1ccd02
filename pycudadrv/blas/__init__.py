"""A matrix product that is generated from parameters, tuned for each device."""

from ._choice import gemm_parameters
from ._gemm import gemm
from ._parameters import GemmParameters
from ._tune import tune_gemm

__all__ = ["GemmParameters", "gemm", "gemm_parameters", "tune_gemm"]
